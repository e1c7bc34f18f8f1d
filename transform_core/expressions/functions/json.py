"""JSON. `json_paths` says what a path can be."""

from __future__ import annotations

from collections.abc import Callable

from transform_core import types
from transform_core.errors import Refused
from transform_core.expressions import json_paths, json_sql, nested, text_casts
from transform_core.expressions.casts import cast
from transform_core.expressions.coercion import widen
from transform_core.expressions.expression import FAIL, Expr, apply, placeholders, splice
from transform_core.expressions.functions.signature import Function
from transform_core.expressions.json_paths import ANY_REPEATS, has_wildcard
from transform_core.expressions.notes import Change


def _extract(document: Expr, path: Expr) -> Expr:
    return json_sql.extract_all(document, path) if has_wildcard(path) else json_sql.extract(document, path)


def _extract_text(document: Expr, path: Expr) -> Expr:
    if has_wildcard(path):
        return nested.each(json_sql.extract_all(document, path), json_sql.as_text)
    return json_sql.extract_text(document, path)


def _at(document: Expr, path: Expr | None) -> Expr:
    if path and has_wildcard(path):
        raise Refused("this function takes a path to one value.", "Use JSON_EXTRACT and LIST_TRANSFORM for several.")
    return json_sql.extract(document, path) if path else document


def _about(template: str, type_: types.Type) -> Callable[..., Expr]:
    return lambda document, path=None: apply(template, [_at(document, path)], type_, json_sql.NOT_JSON)


def _keys(document: Expr, path: Expr | None = None) -> Expr:
    whole = json_paths.whole_object()
    return _about(f"json_keys({whole.document})", types.array(types.VARCHAR))(document, path).noting(*whole.notes)


def _contains(document: Expr, part: Expr) -> Expr:
    """DuckDB compares fractions as doubles, which is right up to 15 digits, and sees a repeated key's first value."""
    doubtful = " OR ".join(
        rf"regexp_matches({each}, '[\d.]{{{{16}}}}|\d[eE]') OR {ANY_REPEATS.replace('{0}', each)}"
        for each in ("{0}", "{1}")
    )
    exact = "json_contains(weir_comparable_json({0}), weir_comparable_json({1}))"
    template = f"CASE WHEN {doubtful} THEN {exact} ELSE json_contains({{0}}, {{1}}) END"
    return apply(template, [document, part], types.BOOLEAN).noting(Change.JSON_CONTAINS, Change.REPEATED_KEYS)


def _valid(text: Expr) -> Expr:
    return apply("json_valid({0})", [text_casts.respelled(text, types.JSON)], types.BOOLEAN)


def _array(*values: Expr) -> Expr:
    parts = [json_sql.or_null(value) for value in values]
    return splice(f"('[' || concat_ws(',', {placeholders(len(parts))}) || ']')", parts, types.JSON)


def _object(*values: Expr) -> Expr:
    names = [widen(name, types.VARCHAR) for name in values[::2]]
    if len(values) % 2 or None in names:
        raise Refused("JSON_OBJECT takes pairs of a name, which is text, and a value.")
    template = f"(coalesce({{0}}, {FAIL.format('VARCHAR')}) || ':' || {{1}})"
    members = [
        apply(
            template,
            [json_sql.to_json(name), json_sql.or_null(value)],
            types.JSON,
            "" if name.literal else "a name is NULL",
        )
        for name, value in zip(filter(None, names), values[1::2], strict=True)
    ]
    return splice("('{{' || concat_ws(',', " + placeholders(len(members)) + ") || '}}')", members, types.JSON)


_DOCUMENT = """'{"a": [1.50, "x"]}'"""

# fmt: off
FUNCTIONS = [
    Function("JSON_EXTRACT(json JSON, path PATH) JSON",
             "The value at a [key or path](sql.md#json), as `json -> path`. A path with `*` gives an array. Numbers keep every digit.",
             f"JSON_EXTRACT({_DOCUMENT}, '$.a') → [1.50,\"x\"]", _extract),
    Function("JSON_EXTRACT(json JSON, position BIGINT) JSON", "An array's element, counting from 0.",
             "JSON_EXTRACT('[4, 5]', 1) → 5", _extract),
    Function("JSON_EXTRACT_STRING|JSON_VALUE|EXTRACTJSONFIELD(json JSON, path PATH) VARCHAR",
             "The value at a path as text, as `json ->> path`.",
             f"JSON_EXTRACT_STRING({_DOCUMENT}, '$.a[0]') → \"1.50\"", _extract_text),
    Function("JSON_EXTRACT_STRING(json JSON, position BIGINT) VARCHAR", "An array's element as text, counting from 0.",
             "JSON_EXTRACT_STRING('[4, 5]', 1) → \"5\"", _extract_text),
    Function("JSON_EXISTS(json JSON, path PATH) BOOLEAN", "Whether the path leads to a value.",
             f"JSON_EXISTS({_DOCUMENT}, '$.b') → false", json_sql.exists),
    Function("JSON_TYPE(json JSON, path PATH?) VARCHAR",
             "OBJECT, ARRAY, VARCHAR, BIGINT, UBIGINT, DOUBLE, BOOLEAN or NULL.",
             f"JSON_TYPE({_DOCUMENT}, '$.a') → \"ARRAY\"", _about("json_type({0})", types.VARCHAR)),
    Function("JSON_ARRAY_LENGTH(json JSON, path PATH?) BIGINT", "An array's length, or 0 for another value.",
             f"JSON_ARRAY_LENGTH({_DOCUMENT}, '$.a') → 2", _about("CAST(json_array_length({0}) AS BIGINT)", types.BIGINT)),
    Function("JSON_KEYS(json JSON, path PATH?) VARCHAR[]", "An object's field names.", f"JSON_KEYS({_DOCUMENT}) → [\"a\"]",
             _keys),
    Function("JSON_CONTAINS(json JSON, part JSON) BOOLEAN", "Whether the part occurs anywhere in it.",
             f"JSON_CONTAINS({_DOCUMENT}, '\"x\"') → true", _contains),
    Function("JSON_VALID|IS_JSON_STRING(text TEXT) BOOLEAN", "Whether the text is JSON.", "JSON_VALID('{') → false", _valid),
    Function("JSON|PARSE_JSON(text JSON) JSON", "Text as JSON, as `CAST(text AS JSON)`.", "JSON('[1]') → [1]", "{0}"),
    Function("TO_JSON(value ANY) JSON", "Any value as JSON, written as in an output record.",
             "TO_JSON({'day': DATE '2031-03-05'}) → {\"day\":\"2031-03-05\"}", json_sql.to_json),
    Function("TO_JSON_STRING(value ANY) VARCHAR", "TO_JSON, as text.", "TO_JSON_STRING([1, NULL]) → \"[1,null]\"",
             lambda value: cast(json_sql.to_json(value), types.VARCHAR)),
    Function("JSON_ARRAY(value ANY...) JSON", "A JSON array.", "JSON_ARRAY(1, 'a') → [1,\"a\"]", _array),
    Function("JSON_OBJECT(name_or_value ANY...) JSON", "A JSON object from names and values in turn.",
             "JSON_OBJECT('a', 1, 'b', NULL) → {\"a\":1,\"b\":null}", _object),
]
# fmt: on
