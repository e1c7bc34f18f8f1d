"""Finds a column of a new log whose order is proven in each of its partitions, so that it can be its time column.

Without a key, each partition of a source, or of the last operator, writes the target's partition of that number.
"""

from __future__ import annotations

from collections.abc import Sequence

from transform_core.plan.derive_frontiers import Frontiers
from transform_core.plan.relations import Filter, Grouped, Lookup, Project, Relation, Scan, Sessions
from transform_core.syntax.statements import InheritedTime
from transform_core.types import Column, Kind


def inherited_time(plan: Relation, columns: Sequence[Column]) -> InheritedTime | None:
    """A source's time column that comes through unchanged, or the time by which the last step releases its rows."""
    step = plan
    origins = dict(zip(plan.slots, columns, strict=True))
    while isinstance(step, Project | Filter | Lookup):
        if isinstance(step, Project):
            pairs = zip(step.slots, step.values, strict=True)
            origins = {value.slot: origins[slot] for slot, value in pairs if value.slot and slot in origins}
        step = step.inputs[0]
    if isinstance(step, Scan):
        lateness_ms = step.stream.max_lateness_ms or 0
    # Rows that go by a key without a time could leave a partition empty, and that would hold every reader back.
    elif isinstance(step, Grouped) and step.is_final and not isinstance(step, Sessions):
        lateness_ms = 0
    else:
        return None
    frontiers = Frontiers().of(step)
    for slot, column in origins.items():
        # A local time falls where a zone's clocks go back.
        is_in_order = slot in frontiers and not any(node.facts.changes_zone for node in frontiers[slot].at.walk())
        if is_in_order and column.type.kind == Kind.TIMESTAMP:
            return InheritedTime(column.name, lateness_ms)
    return None
