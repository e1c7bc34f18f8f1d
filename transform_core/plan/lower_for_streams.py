"""Rewrites a plan in the few kinds of step that have a streaming operator: joins, aggregates, windows and top-N."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from transform_core import types
from transform_core.expressions.casts import cast
from transform_core.expressions.conditions import comparable, compare
from transform_core.expressions.expression import NULL, TRUE, Expr, Slot, apply, read
from transform_core.expressions.rewrite import substitute
from transform_core.plan.building import NewSlot, all_or_none, extended, first_rows, only, plain_call, where
from transform_core.plan.derive_keys import is_unique
from transform_core.plan.find_top_n import find_top_n
from transform_core.plan.prune_columns import live_calls, prune_columns
from transform_core.plan.relations import (
    Aggregate,
    ChangeLog,
    Join,
    Limit,
    OverWindow,
    Project,
    Relation,
    SemiJoin,
    SetOperation,
    Union,
    Unnest,
    transformed,
)
from transform_core.plan.slice_hops import slice_hops
from transform_core.types import Kind

# How many copies of a row there are, from how many each side has.
_COPIES = {
    "EXCEPT": "CAST({0} IS NOT NULL AND {1} IS NULL AS INT)",
    "INTERSECT": "CAST({0} IS NOT NULL AND {1} IS NOT NULL AS INT)",
    "EXCEPT ALL": "({0} - {1})",
    "INTERSECT ALL": "least({0}, {1})",
}


def lower_for_streams(plan: Relation, is_union_per_record: bool, new_slot: NewSlot) -> Relation:
    lowered = transformed(_without_unread_windows(plan), partial(_lowered, is_union_per_record, new_slot))
    return slice_hops(find_top_n(lowered), new_slot)


def _without_unread_windows(plan: Relation) -> Relation:
    live = prune_columns([plan])
    unread = {
        step.slots[-1]
        for step in live
        if isinstance(step, OverWindow) and not isinstance(step, ChangeLog) and not live_calls(step, live[step])
    }

    def change(step: Relation) -> Relation:
        if not isinstance(step, OverWindow) or step.slots[-1] not in unread:
            return step
        return extended(step.inputs[0], {slot: cast(NULL, slot.type) for slot in step.slots[-len(step.calls) :]})

    return transformed(plan, change)


def _lowered(is_union_per_record: bool, new_slot: NewSlot, step: Relation) -> Relation:
    match step:
        case Union(distinct=True) if not is_union_per_record:
            rows = (
                step.inputs[0] if len(step.inputs) == 1 else Union(_like(step, new_slot), step.inputs, distinct=False)
            )
            return Aggregate(step.slots, (rows,), tuple(map(read, rows.slots)), ())
        case SetOperation():
            return _counted(step, new_slot)
        case Limit():
            places = step.offset + 1, None if step.count is None else step.offset + step.count
            return first_rows(step.inputs[0], (), step.order.order, step.ties, places, new_slot)
        case SemiJoin(condition=None):
            return _on_bytes(_with_distinct_right(step, new_slot))
        case Join():
            return _on_bytes(step)
    return step


def _counted(step: SetOperation, new_slot: NewSlot) -> Relation:
    """Each distinct row is a group, which knows what each side has of it."""
    marks = [new_slot("", types.BOOLEAN) for _ in step.inputs]
    absent = cast(NULL, types.BOOLEAN)
    sides = tuple(
        Project(
            (*_like(step, new_slot), *(new_slot("", types.BOOLEAN) for _ in marks)),
            (inner,),
            (*map(read, inner.slots), *(TRUE if other is mark else absent for other in marks)),
        )
        for inner, mark in zip(step.inputs, marks, strict=True)
    )
    columns, counts_copies = _like(step, new_slot), step.operator.endswith("ALL")
    calls = tuple(
        plain_call("count", read(m), types.BIGINT) if counts_copies else plain_call("bool_or", read(m)) for m in marks
    )
    results = [new_slot("", call.type) for call in calls]
    stacked = Union((*columns, *marks), sides, distinct=False)
    rows: Relation = Aggregate((*step.slots, *results), (stacked,), tuple(map(read, columns)), calls)
    copies = _COPIES[step.operator]
    rows = where(rows, apply(f"({copies} > 0)", list(map(read, results)), types.BOOLEAN))
    if counts_copies:
        numbers = apply(f"range({copies})", list(map(read, results)), types.array(types.BIGINT))
        rows = Unnest((*rows.slots, new_slot("", types.BIGINT), new_slot("", types.BIGINT)), (rows,), (numbers,), False)
    return only(rows, step.slots)


def _with_distinct_right(join: SemiJoin, new_slot: NewSlot) -> SemiJoin:
    """Then a left row meets one right row, however many have its key."""
    left, right = join.inputs
    old = list(dict.fromkeys(slot for _, theirs in join.keys for slot in theirs.reads))
    if is_unique(right, list(map(read, old))) or any(slot.type.holds(Kind.INTERVAL) for slot in old):
        return join
    values = list(map(read, old)) or [TRUE]
    slots = tuple(new_slot(value.slot.name if value.slot else "", value.type) for value in values)
    new = dict(zip(old, map(read, slots), strict=False))
    keys = tuple((ours, substitute(theirs, new)) for ours, theirs in join.keys)
    return replace(join, inputs=(left, Aggregate(slots, (right,), tuple(values), ())), keys=keys)


def _on_bytes(join: Join) -> Join:
    """The operator compares keys as bytes, so it needs at least one, with the same type on both sides."""
    keys: list[tuple[Expr, Expr]] = []
    late: list[Expr] = []
    for pair in join.keys:
        left, right = pair if pair[0].type == pair[1].type else comparable(pair)
        # A semi join gives no pairs, among which a later key's failure could be found.
        if isinstance(join, SemiJoin) and keys and (left.failures or right.failures):
            late.append(compare(left, "=", right))
        else:
            keys.append((left, right))
    condition = all_or_none([*late, *filter(None, [join.condition])]) if late else join.condition
    return replace(join, keys=tuple(keys) or ((TRUE, TRUE),), condition=condition)


def _like(step: Relation, new_slot: NewSlot) -> tuple[Slot, ...]:
    return tuple(new_slot(slot.name, slot.type) for slot in step.slots)
