"""What the text after `->` names, and whether a repeated key lies on the way there.

Text is a path if it is `$`, or starts with `$.` or `$[`. Any other is a key. One that starts with `/`, and that the
object lacks, is a JSON pointer.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from transform_core.expressions.expression import Expr, in_template
from transform_core.expressions.notes import Change, Note
from transform_core.types import Kind

_PATH = r"^\$($|[.\[])"
_STEP = re.compile(r'\."(?P<quoted>(?:[^"\\]|\\.)*)"|\.(?P<key>[^.\[]*)|\[[^\]]*\]', re.DOTALL)
# Each of these is about the document {0}.
_OWN_REPEATS = "list_unique(json_keys({0})) < len(json_keys({0}))"
ANY_REPEATS = (
    f"({_OWN_REPEATS} OR "
    "list_bool_or(list_transform(json_keys({0}, '$..*'), lambda names: list_unique(names) < len(names))))"
)
# The path to the key {1}. Only a pointer can name the empty one.
_KEY_PATH = r"""CASE WHEN {1} = '' THEN '/' ELSE '$."' || replace(replace({1}, '\', '\\'), '"', '\"') || '"' END"""


@dataclass(frozen=True)
class Route:
    """Templates over the document {0} and what the user wrote {1}."""

    # As DuckDB reads it.
    path: str
    # Whether the document has a repeated key that matters. DuckDB would take its first value.
    repeats: str | None = None
    notes: tuple[Note, ...] = ()

    @property
    def document(self) -> str:
        """The document, with only the last value of such a key."""
        return f"CASE WHEN {self.repeats} THEN weir_last_values({{0}}) ELSE {{0}} END" if self.repeats else "{0}"


def is_path(text: str) -> bool:
    return bool(re.match(_PATH, text))


def has_wildcard(path: Expr) -> bool:
    return isinstance(path.literal, str) and is_path(path.literal) and "*" in re.sub(r'"[^"]*"', "", path.literal)


def route(path: Expr) -> Route:
    """For a key, a path or a position."""
    if path.kind != Kind.VARCHAR:
        return Route("{1}")
    changes = (Change.REPEATED_KEYS, Change.KEYS_LIKE_PATHS)
    if not isinstance(path.literal, str):
        is_pointer = f"starts_with({{1}}, '/') AND NOT json_exists({{0}}, {_KEY_PATH})"
        return Route(
            f"CASE WHEN regexp_matches({{1}}, '{_PATH}') OR ({is_pointer}) THEN {{1}} ELSE {_KEY_PATH} END",
            f"CASE WHEN regexp_matches({{1}}, '^[$/]') THEN {ANY_REPEATS} ELSE {_repeats('{1}')} END",
            changes,
        )
    written = path.literal
    if is_path(written):
        repeats = _repeats_along(written)
        return Route("{1}", repeats, changes[:1] if repeats else ())
    key = in_template('$."' + written.replace("\\", "\\\\").replace('"', '\\"') + '"' if written else "/")
    if written.startswith("/"):
        return Route(f"CASE WHEN json_exists({{0}}, {key}) THEN {key} ELSE {{1}} END", ANY_REPEATS, changes)
    was_missed = not written or {'"', "/"} <= set(written)
    return Route(key, _repeats(in_template(written)), changes if was_missed else changes[:1])


def member(name: str) -> Route:
    """To the field of this name, whatever characters that has, or to the array's element of this number."""
    pointer = "/" + name.replace("~", "~0").replace("/", "~1")
    return Route(in_template(pointer), _repeats(in_template(name)), (Change.REPEATED_KEYS,))


def whole_object() -> Route:
    """To the document itself, for what looks at all of its own keys."""
    return Route("'$'", _OWN_REPEATS, (Change.REPEATED_KEYS,))


def _repeats(key: str, of: str = "json_keys({0})") -> str:
    return f"len(list_filter({of}, lambda found_key: found_key = {key})) > 1"


def _repeats_along(path: str) -> str | None:
    tests = []
    for step in _STEP.finditer(path, 1):
        if step[0].startswith("["):
            continue
        before = path[: step.start()]
        if step["key"] in ("", "*", "**") or "*" in before.replace("[*]", ""):
            return ANY_REPEATS
        key = in_template(step["key"] or re.sub(r"\\(.)", r"\1", step["quoted"]))
        keys = f"json_keys({{0}}, {in_template(before)})"
        each = f"list_bool_or(list_transform({keys}, lambda names: {_repeats(key, 'names')}))"
        tests.append(each if "*" in before else _repeats(key, keys))
    return f"({' OR '.join(tests)})" if tests else None
