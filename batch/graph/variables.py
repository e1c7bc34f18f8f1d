"""Typed variables. A value is a typed constant in the plan, and never part of the SQL's text."""

from __future__ import annotations

from collections.abc import Mapping

from batch.graph.document import Entry
from transform_core.errors import BadInput, Refused, collecting, nearest
from transform_core.expressions.casts import cast
from transform_core.expressions.expression import NULL, Constant, Expr
from transform_core.expressions.notes import Doubt
from transform_core.plan.binding.expression import literal_text
from transform_core.syntax.source import placed
from transform_core.types import Type


def bind_variables(declared: Entry | None, given: Mapping[str, str] | None, errors: list[Refused]) -> dict[str, Expr]:
    """By name in lower case. With nothing `given`, as in a check, one without a default is NULL."""
    pairs = declared.pairs() if declared else []
    values, unused = {}, {name.lower(): name for name in given or {}}
    for name, entry in pairs:
        fields = entry.fields("a variable", "type", "default description") if entry.is_mapping else {"type": entry}
        type_, default = fields["type"].type(), fields.get("default")
        value = _constant(None, type_)
        with collecting(errors), placed(entry.source, (default or entry).span):
            value = _constant(None if default is None or default.is_null else default.text, type_)
            value = value.written_at(entry.source.place((default or entry).span))
        if given and name.text.lower() in unused:
            try:
                value = _given(given[unused.pop(name.text.lower())], type_)
            except Refused as error:
                raise BadInput(f"the variable {name.text} can't be set: {error.cause}") from None
        elif given is not None and default is None:
            raise BadInput(f"the variable {name.text} has no default.", f"Pass --set {name.text}=VALUE.")
        values[name.text.lower()] = value
    for name_given in unused.values():
        names = [name.text for name, _ in pairs]
        hint = nearest(name_given, names, f"There are {', '.join(names)}." if names else "This transform has none.")
        raise BadInput(f"there is no variable {name_given}.", hint)
    return values


def _constant(value: str | None, type_: Type) -> Expr:
    # Not a literal, so that what a check accepts doesn't depend on the value.
    typed = cast(NULL if value is None else literal_text(value), type_)
    return Constant(typed.sql, type=type_).noting(*typed.notes)


def _given(value: str, type_: Type) -> Expr:
    typed = _constant(value, type_)
    for doubt in (note for note in typed.notes if isinstance(note, Doubt) and not note.variable):
        raise Refused(doubt.cause)
    return typed
