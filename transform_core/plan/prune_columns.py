"""Works out which columns of each relation anything further down reads, and so which expressions are evaluated."""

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
    Recursive,
    Relation,
    SetOperation,
    Union,
    Unnest,
    in_order,
)

# By relation, the slots that something reads. Each relation comes after its inputs.
LiveColumns = Mapping[Relation, set[Slot]]


def prune_columns(roots: Sequence[Relation], at_least: LiveColumns | None = None) -> dict[Relation, set[Slot]]:
    """Each relation's live columns, over all its uses. Unless `at_least` is given, all the roots' are live."""
    live = {step: set(at_least[step] if at_least else ()) for step in in_order(roots)}
    for root in () if at_least else roots:
        live[root].update(root.slots)
    for step in reversed(live):
        live[step].update(compared_columns(step))
        for inner, slots in zip(step.inputs, input_columns(step, live[step]), strict=True):
            live[inner].update(slots)
    return live


def input_columns(step: Relation, needed: Collection[Slot]) -> list[set[Slot]]:
    """For each input, the columns that the step reads to give the needed ones."""
    if isinstance(step, PythonCall | Recursive):
        return [set(inner.slots) for inner in step.inputs]
    if isinstance(step, Union | SetOperation):
        kept = {*needed, *compared_columns(step)}
        return [{old for new, old in zip(step.slots, i.slots, strict=True) if new in kept} for i in step.inputs]
    read = columns_used(step, needed)
    return [read.intersection(inner.slots) for inner in step.inputs]


def columns_used(step: Relation, needed: Collection[Slot]) -> set[Slot]:
    """The needed columns, and those that the step's expressions and orders read."""
    used = set(needed).union(*(value.reads for value in evaluated(step, needed)))
    if isinstance(step, Limit) or (isinstance(step, OverWindow) and _breaks_ties(step, needed)):
        used.update(step.ties)
    return used


def compared_columns(step: Relation) -> tuple[Slot, ...]:
    """A step that compares whole rows needs all its columns, whatever reads them."""
    return (
        step.slots if isinstance(step, SetOperation | Recursive) or (isinstance(step, Union) and step.distinct) else ()
    )


def evaluated(step: Relation, needed: Collection[Slot]) -> list[Expr]:
    """What a step computes of its inputs' rows."""
    match step:
        case Project():
            return [value for _, value in live_values(step, needed)]
        case Filter():
            return [step.condition]
        case Unnest():
            return list(step.arrays)
        case Join() | Lookup():
            return [*(key for pair in step.keys for key in pair), *([step.condition] if step.condition else [])]
        case Aggregate() | OverWindow():
            operands = (operand for _, call in live_calls(step, needed) for operand in call.operands)
            return [*(step.keys if isinstance(step, Aggregate) else ()), *operands]
        case Limit():
            return list(step.order.operands)
        case Hierarchy():
            return [step.id, step.parent, step.label]
    return []


def live_values(step: Project, needed: Collection[Slot]) -> list[tuple[Slot, Expr]]:
    """A column that nothing reads is still computed if it can fail: inner queries count before outer ones."""
    pairs = zip(step.slots, step.values, strict=True)
    return [(slot, value) for slot, value in pairs if slot in needed or value.failures]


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


def _breaks_ties(step: OverWindow, needed: Collection[Slot]) -> bool:
    return any("{ties}" in call.template for _, call in live_calls(step, needed))
