"""Which columns of each step anything further down reads."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from transform_core.expressions.expression import Expr, Slot
from transform_core.plan.relations import (
    Aggregate,
    Call,
    Filter,
    Hierarchy,
    Join,
    Limit,
    Lookup,
    OverWindow,
    Project,
    PythonCall,
    Relation,
    SetOperation,
    Union,
    Unnest,
    in_order,
)


def needed_slots(
    roots: Sequence[Relation], at_least: Mapping[Relation, set[Slot]] | None = None
) -> dict[Relation, set[Slot]]:
    """Each step comes after its inputs. Unless `at_least` is given, all the roots' slots are needed."""
    needs = {step: set(at_least[step] if at_least else ()) for step in in_order(roots)}
    for root in () if at_least else roots:
        needs[root].update(root.slots)
    for step, own in reversed(needs.items()):
        if isinstance(step, SetOperation) or (isinstance(step, Union) and step.distinct):
            own.update(step.slots)
        wanted = own.union(*(value.reads for _, value in evaluated(step, own)))
        if isinstance(step, Limit) or (
            isinstance(step, OverWindow) and any("{ties}" in c.template for _, c in live_calls(step, own))
        ):
            wanted.update(step.ties)
        for inner in step.inputs:
            if isinstance(step, Union | SetOperation):
                needs[inner].update(old for new, old in zip(step.slots, inner.slots, strict=True) if new in own)
            else:
                needs[inner].update(inner.slots if isinstance(step, PythonCall) else wanted.intersection(inner.slots))
    return needs


def evaluated(step: Relation, needed: Collection[Slot]) -> list[tuple[str, Expr]]:
    """What a step computes of each input row, and what messages call that.

    As on a stream, a column that nothing reads is still computed if it can fail.
    """
    match step:
        case Project():
            pairs = zip(step.slots, step.values, strict=True)
            return [(slot.name, value) for slot, value in pairs if slot in needed or value.failures]
        case Filter():
            return [("the condition", step.condition)]
        case Unnest():
            return [("UNNEST", array) for array in step.arrays]
        case Join() | Lookup():
            values = [*(key for pair in step.keys for key in pair), *([step.condition] if step.condition else [])]
            return [("the join's condition", value) for value in values]
        case Aggregate() | OverWindow():
            operands = (operand for _, call in live_calls(step, needed) for operand in call.operands)
            return [("", value) for value in (*(step.keys if isinstance(step, Aggregate) else ()), *operands)]
        case Limit():
            return [("ORDER BY", value) for value in step.order.operands]
        case Hierarchy():
            return [("", value) for value in (step.id, step.parent, step.label)]
    return []


def live_calls(step: Aggregate | OverWindow, needed: Collection[Slot]) -> list[tuple[Slot, Call]]:
    pairs = zip(step.slots[len(step.slots) - len(step.calls) :], step.calls, strict=True)
    return [(slot, call) for slot, call in pairs if slot in needed or any(value.failures for value in call.operands)]


def shared_partition(step: OverWindow, needed: Collection[Slot]) -> list[Expr] | None:
    """What all its live calls are partitioned by: rows that differ in that never affect each other.

    None if no call is live, so that it only passes its rows on.
    """
    if not (calls := [call for _, call in live_calls(step, needed)]):
        return None
    shared = set.intersection(*({key.sql for key in call.partition} for call in calls))
    return [key for key in calls[0].partition if key.sql in shared and key.reads]
