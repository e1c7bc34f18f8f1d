"""Fits a query's columns to the object that it writes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from transform_core.errors import Refused, nearest
from transform_core.expressions.coercion import assign
from transform_core.expressions.expression import NULL
from transform_core.objects import DataObject
from transform_core.plan.binding.expression import ExpressionBinder
from transform_core.plan.binding.scope import Scope
from transform_core.plan.binding.select_list import Item, check_names_differ
from transform_core.syntax.source import Source, placed
from transform_core.syntax.statements import Statement
from transform_core.syntax.type_names import check_distinct
from transform_core.types import Column, Kind


def infer_columns(items: Sequence[Item], source: Source) -> tuple[Column, ...]:
    """The columns of an object that is created from its SELECT."""
    check_names_differ(items, source)
    for item in items:
        if item.value.type.holds(Kind.NULL):
            raise source.refuse(item.node, f"the type of {item.name} is unknown.", "Write CAST(NULL AS VARCHAR), say.")
        if item.value.type.holds(Kind.INTERVAL):
            raise source.refuse(item.node, "a column can't hold an interval.", "Use DATE_DIFF or EPOCH for a number.")
    return tuple(Column(name=item.name, type=item.value.type.in_a_column) for item in items)


def fit_to_target(items: Sequence[Item], statement: Statement, target: DataObject) -> tuple[Item, ...]:
    """An item for each of the target's columns, in its order and of its type."""
    source = statement.source
    filled = filled_columns(items, statement, target)
    given = {column.name: item for column, item in zip(filled, items, strict=True)}
    fitted = []
    for column in target.columns:
        item = given.get(column.name)
        if item is None and (column.not_null or column.name in target.key):
            raise source.refuse(
                statement.name, f"{column.name} can't be NULL, and gets no value.", "Select one for it."
            )
        fitted.append(fit_item(item or Item(column.name, NULL, statement.name), column, target, source))
    return tuple(fitted)


def fit_item(item: Item, column: Column, target: DataObject, source: Source) -> Item:
    with placed(source, item.node):
        value = assign(item.value, column.type)
        if value is None:
            cause = f"{target.name}.{column.name} is {column.type}, and this is {item.value.type}."
            raise Refused(cause, f"Write CAST(… AS {column.type}).")
    return replace(item, name=column.name, value=ExpressionBinder(source, Scope()).attribute(value, item.node))


def filled_columns(items: Sequence[Item], statement: Statement, target: DataObject) -> Sequence[Column]:
    source, by_name = statement.source, {column.name.lower(): column for column in target.columns}
    listed = [column.name for column in statement.columns] if statement.inserts else []
    check_distinct(listed, source)
    for name in listed:
        if name.name.lower() not in by_name:
            hint = nearest(name.name, [column.name for column in target.columns])
            raise source.refuse(name, f"{target.name} has no column {name.name}.", hint)
    columns = [by_name[name.name.lower()] for name in listed] or target.columns
    way_out = f"List the columns: INSERT INTO {target.name} (a, b) SELECT …." if statement.inserts else ""
    if len(items) != len(columns):
        cause = f"the SELECT gives {len(items)} columns, and {target.name} takes {len(columns)}."
        raise source.refuse(statement.name, cause, way_out)
    for item, column in zip(items, columns, strict=True):
        if not listed and item.name.lower() in by_name and item.name.lower() != column.name.lower():
            cause = f"columns match by position, so {item.name} would be written to {column.name}."
            raise source.refuse(item.node, cause, f"Select them in the target's order. {way_out}".strip())
    return columns
