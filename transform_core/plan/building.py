"""The steps and calls that binders and passes make up."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from transform_core import types
from transform_core.expressions.coercion import number
from transform_core.expressions.conditions import all_of, between
from transform_core.expressions.expression import TRUE, Expr, Slot, read
from transform_core.plan.relations import Call, Filter, Join, Lookback, OverWindow, Project, Relation, SortKey
from transform_core.types import Type

# From a name and a type.
NewSlot = Callable[[str, Type], Slot]

LAST_PLACE = 2**63 - 1


def where(rows: Relation, condition: Expr, text: str = "") -> Relation:
    return Filter(rows.slots, (rows,), condition, text)


def only(rows: Relation, slots: Sequence[Slot]) -> Relation:
    """These columns, in this order."""
    return Project(tuple(slots), (rows,), tuple(map(read, slots)))


def extended(rows: Relation, values: Mapping[Slot, Expr]) -> Relation:
    return Project((*rows.slots, *values), (rows,), (*map(read, rows.slots), *values.values()))


def joined(left: Relation, right: Relation, keys: Iterable[tuple[Expr, Expr]] = (), keeps_left: bool = False) -> Join:
    return Join((*left.slots, *right.slots), (left, right), tuple(keys), (keeps_left, False), None, None)


def all_or_none(terms: Sequence[Expr]) -> Expr | None:
    return all_of(terms) if terms else None


def plain_call(function: str, value: Expr = TRUE, type_: Type | None = None) -> Call:
    """An aggregate. By default, its result has its value's type."""
    return Call(f"{function}({{0}})", (value,), type_ or value.type, function=function)


def order_list(order: Sequence[SortKey], first: int) -> list[str]:
    """The terms of an ORDER BY, over operands that are numbered from `first`."""
    return [f"{{{first + index}}} {key.direction}" for index, key in enumerate(order)]


def ordered_window(
    function: str, arguments: Sequence[Expr], type_: Type, partition: Sequence[Expr], order: Sequence[SortKey]
) -> Call:
    """A function that goes by a row's place in its partition."""
    listed = ", ".join(f"{{{index}}}" for index in range(len(arguments)))
    keys = ", ".join([*order_list(order, len(arguments)), "{ties}"])
    return Call(
        f"{function}({listed}) OVER ({{partition}} ORDER BY {keys})",
        (*arguments, *(key.value for key in order), *partition),
        type_,
        numbers_within=tuple(partition) if function == "row_number" else None,
        partition=tuple(partition),
        function=function,
        order=tuple(order),
        lookback=Lookback(running=function) if function == "row_number" else None,
    )


def first_rows(
    rows: Relation,
    partition: Sequence[Expr],
    order: Sequence[SortKey],
    ties: Sequence[Slot],
    places: tuple[int, int | None],
    new_slot: NewSlot,
) -> Relation:
    """Each partition's rows from one place to another, both included. The first is 1, and None is the last."""
    rank, call = new_slot("", types.BIGINT), ordered_window("row_number", (), types.BIGINT, partition, order)
    numbered = OverWindow((*rows.slots, rank), (rows,), (call,), tuple(ties))
    first, last = (number(str(min(LAST_PLACE if place is None else place, LAST_PLACE))) for place in places)
    return only(where(numbered, between(read(rank), first, last)), rows.slots)
