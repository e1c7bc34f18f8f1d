"""Moves a WHERE's conditions to the tables and streams that they read, so that less is joined and kept.

DuckDB would do that over tables, but not with an expression that can fail: inside TRY, that stays where it is written.
In `FROM a, b WHERE a.x * 2 > 5 AND a.k = b.k`, it would be asked of every pair of rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from transform_core import types
from transform_core.expressions.expression import Expr, Slot, as_test, reads_now, splice, tried
from transform_core.plan.relations import Filter, Join, Relation, SemiJoin, Unnest

# A condition, and its text.
Term = tuple[Expr, str]
# It is told of each new join, and of the one that it stands for.
OnJoin = Callable[[Join, Join], None]


def push_filters(
    rows: Relation, slots: tuple[Slot, ...], early: Sequence[Expr], terms: Sequence[Term], on_join: OnJoin
) -> Relation:
    """Every term is asked of the joined rows. The early ones also thin out what is joined."""
    # NOW() is the time of a pair's later record, which neither side knows alone.
    for condition in (each for each in early if not reads_now([each])):
        if condition.reads and any(reads_only(condition, inner) for inner in _joined_in(rows)):
            rows = _pushed(rows, _unless_false(condition), on_join)
    for condition, text in terms:
        rows = Filter(slots, (rows,), condition, text)
    return rows


def reads_only(value: Expr, *steps: Relation) -> bool:
    return set(value.reads) <= {slot for step in steps for slot in step.slots}


def open_inputs(step: Relation) -> list[Relation]:
    """Those whose rows can be filtered before the step as well as after it."""
    if isinstance(step, Filter | Unnest | SemiJoin):
        return [step.inputs[0]]
    if isinstance(step, Join):
        return [inner for side, inner in enumerate(step.inputs) if not step.keeps_unmatched[1 - side]]
    return []


def _joined_in(step: Relation) -> Iterator[Relation]:
    """What its joins join, as far as a condition can be moved."""
    for inner in open_inputs(step):
        yield from [inner] if isinstance(step, Join) else []
        yield from _joined_in(inner)


def can_fail(step: Relation) -> bool:
    own: list[Expr | None] = [*step.arrays] if isinstance(step, Unnest) else []
    own += [step.condition] if isinstance(step, Filter | Join) else []
    own += [key for pair in step.keys for key in pair] if isinstance(step, Join) else []
    return any(value and value.failures for value in own) or any(map(can_fail, open_inputs(step)))


def _unless_false(condition: Expr) -> Expr:
    """It can't fail, and lets a row on which the condition does go on to where that is reported."""
    if not condition.failures:
        return condition
    return splice(
        "coalesce({0}, true)", [tried(splice("{0} IS TRUE", [as_test(condition)], types.BOOLEAN))], types.BOOLEAN
    )


def _pushed(step: Relation, condition: Expr, on_join: OnJoin) -> Relation:
    for inner in open_inputs(step):
        if reads_only(condition, inner):
            return with_inputs(step, {inner: _pushed(inner, condition, on_join)}, on_join)
    return Filter(step.slots, (step,), condition, "")


def with_inputs(step: Relation, new: dict[Relation, Relation], on_join: OnJoin) -> Relation:
    inputs = tuple(new.get(inner, inner) for inner in step.inputs)
    if inputs == step.inputs:
        return step
    changed = replace(step, inputs=inputs)
    if isinstance(step, Join) and isinstance(changed, Join):
        on_join(changed, step)
    return changed
