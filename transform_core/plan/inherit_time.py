"""Finds a column of a new log whose order is proven in each of its partitions, so that it can be its time column.

Without a key, each partition of a source, or of the last operator, writes the target's partition of that number.
"""

from __future__ import annotations

from collections.abc import Sequence

from transform_core.expressions.expression import Slot, read
from transform_core.plan.derive_frontiers import Frontiers
from transform_core.plan.relations import (
    Aggregate,
    Filter,
    Grouped,
    Lookup,
    Project,
    Relation,
    Scan,
    Sessions,
    Union,
    in_order,
)
from transform_core.syntax.statements import InheritedTime
from transform_core.types import Column, Kind


def inherited_time(plan: Relation, columns: Sequence[Column]) -> InheritedTime | None:
    """A source's time column that comes through unchanged, or the time by which the last step closes its groups."""
    for slot, column in zip(plan.slots, columns, strict=True):
        step, origin, is_moved = _origin(plan, slot)
        frontier = origin and Frontiers().of(step).get(origin)
        # A local time falls where a zone's clocks go back.
        if column.type.kind != Kind.TIMESTAMP or not frontier or any(n.facts.changes_zone for n in frontier.at.walk()):
            continue
        if isinstance(step, Scan) and not is_moved:
            return InheritedTime(column.name, step.stream.max_lateness_ms or 0, step.stream.is_time_screened)
        if isinstance(step, Grouped) and step.is_final and _is_in_order(step, origin):
            return InheritedTime(column.name, 0, is_screened=True)
    return None


def _origin(step: Relation, slot: Slot | None) -> tuple[Relation, Slot | None, bool]:
    """The source or the operator before it, the column there, and whether a window's size was added to that."""
    is_moved = False
    while slot and isinstance(step, Project | Filter | Lookup):
        if isinstance(step, Project):
            value = step.values[step.slots.index(slot)]
            moved = value.facts.rises_with if value.facts.determines else None
            slot, is_moved = (moved or value).slot, is_moved or bool(moved)
        step = step.inputs[0]
        slot = slot if slot in step.slots else None
    return step, slot, is_moved


def _is_in_order(step: Grouped, slot: Slot | None) -> bool:
    """Groups close in the order of one key. Another may rise with it differently in each branch of a UNION."""
    assert step.closes_by
    keys = dict(zip(step.slots, step.keys, strict=False)) if isinstance(step, Aggregate) else {}
    is_that_key = slot is not None and keys.get(slot, read(slot)).sql == step.closes_by.value.sql
    has_union = any(isinstance(each, Union) for each in in_order([step]))
    return not isinstance(step, Sessions) and (is_that_key or not has_union)
