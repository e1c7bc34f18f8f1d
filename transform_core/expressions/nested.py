"""Building arrays and structs, and taking them apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from transform_core import types
from transform_core.errors import Refused, nearest
from transform_core.expressions.expression import Expr, combine, derive, variable
from transform_core.types import Column, quote_name, quote_text


def pack(fields: Sequence[tuple[str, Expr]]) -> Expr:
    names = [name.lower() for name, _ in fields]
    if not fields or "" in names or len(set(names)) < len(names):
        raise Refused("a struct needs at least one field, each with a name of its own.")
    sql = ", ".join(f"{quote_name(name)} := {value.sql}" for name, value in fields)
    type_ = types.struct(tuple(Column(name=name, type=value.type) for name, value in fields))
    return combine(f"struct_pack({sql})", type_, [value for _, value in fields])


def field(struct: Expr, name: str) -> Expr:
    names = [column.name for column in struct.type.fields]
    for column in struct.type.fields:
        if column.name.lower() == name.lower():
            return combine(f"struct_extract({struct.sql}, {quote_text(column.name)})", column.type, [struct])
    raise Refused(f"the struct has no field {name}.", nearest(name, names, f"It has {', '.join(names)}."))


def each(array: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """The array with every element changed."""
    element = Expr(variable(array.sql), array.type.item)
    changed = change(element)
    sql = f"list_transform({array.sql}, lambda {element.sql}: {changed.sql})"
    return combine(sql, types.array(changed.type), [array, changed])


def unless_null(value: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """NULL for NULL, and otherwise the change, which may mention the value many times."""

    def guarded(name: Expr) -> Expr:
        changed = change(name)
        return combine(f"CASE WHEN {name.sql} IS NOT NULL THEN {changed.sql} END", changed.type, [changed])

    return derive(value, guarded)
