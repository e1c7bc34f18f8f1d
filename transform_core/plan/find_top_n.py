"""Finds the windows of which a filter keeps only the first ranks. On streams, those needn't be computed whole."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from transform_core.expressions.conditions import Comparison, conjuncts
from transform_core.expressions.constants import value_of
from transform_core.expressions.expression import Expr, Slot
from transform_core.plan.building import LAST_PLACE
from transform_core.plan.relations import Filter, OverWindow, Project, Relation, TopN, transformed

_RANKS = ("row_number", "rank", "dense_rank")


def find_top_n(plan: Relation) -> Relation:
    """The filter stays."""

    def bounded(step: Relation) -> Relation:
        for slot, most in _upper_bounds(step.condition) if isinstance(step, Filter) else ():
            step = _with_bound(step, slot, most)
        return step

    return transformed(plan, bounded)


def _with_bound(step: Relation, slot: Slot | None, most: Expr) -> Relation:
    if isinstance(step, OverWindow) and slot is step.slots[-1] and len(step.calls) == 1:
        if step.calls[0].function not in _RANKS or not isinstance(count := value_of(most), int) or count == LAST_PLACE:
            return step
        count = min(count, step.count) if isinstance(step, TopN) else count
        return TopN(step.slots, step.inputs, step.calls, step.ties, max(count, 0))
    if slot not in step.slots or not isinstance(step, Filter | Project):
        return step
    inner = step.values[step.slots.index(slot)].slot if isinstance(step, Project) else slot
    rows = _with_bound(step.inputs[0], inner, most)
    return step if rows is step.inputs[0] else replace(step, inputs=(rows,))


def _upper_bounds(condition: Expr) -> Iterator[tuple[Slot | None, Expr]]:
    """Each column that it bounds, with a value that the column is at most."""
    for term in (term for term in conjuncts(condition) if isinstance(term, Comparison)):
        if term.operator in ("=", "<", "<=", "BETWEEN"):
            yield term.operands[0].slot, term.operands[-1]
        if term.operator in ("=", ">", ">="):
            yield term.operands[1].slot, term.operands[0]
