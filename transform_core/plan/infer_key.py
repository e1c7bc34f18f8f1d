"""Picks the key of a new stream whose rows can change, and that declares none."""

from __future__ import annotations

from collections.abc import Sequence

from transform_core.expressions.expression import Slot, read
from transform_core.plan.derive_keys import is_unique
from transform_core.plan.relations import Filter, OverWindow, Project, Relation
from transform_core.types import NESTED, Kind


def infer_key(plan: Relation) -> list[Slot] | None:
    """Columns of its own that tell its rows apart, of which none can be left out. None if there aren't any."""
    usable = [slot for slot in plan.slots if not slot.type.holds(Kind.JSON, Kind.INTERVAL)]
    numbered = _numbering(plan)
    for key in ([slot for slot in usable if slot in numbered], usable):
        if _is_key(plan, key):
            for slot in sorted(key, key=lambda slot: (_is_handy(plan, slot), -plan.slots.index(slot))):
                key = fewer if _is_key(plan, fewer := [other for other in key if other is not slot]) else key
            return key
    return None


def _is_key(plan: Relation, slots: Sequence[Slot]) -> bool:
    return is_unique(plan, list(map(read, slots)))


def _is_handy(plan: Relation, slot: Slot) -> bool:
    """Of two columns that would do, a plain one is kept."""
    is_computed = isinstance(plan, Project) and not plan.values[plan.slots.index(slot)].slot
    return not is_computed and slot.type.kind not in (*NESTED, Kind.DOUBLE)


def _numbering(plan: Relation) -> set[Slot]:
    """The columns that are a ROW_NUMBER, or that are computed from what it is partitioned by alone."""
    if isinstance(plan, OverWindow):
        for slot, call in zip(plan.slots[-len(plan.calls) :], plan.calls, strict=True):
            if call.numbers_within is not None:
                return {slot, *(column for key in call.numbers_within for column in key.reads)}
    if not isinstance(plan, Filter | Project):
        return set()
    below = _numbering(plan.inputs[0])
    if isinstance(plan, Filter):
        return below
    return {
        s for s, value in zip(plan.slots, plan.values, strict=True) if value.reads and below.issuperset(value.reads)
    }
