"""Makes joins of the equalities in a WHERE, and moves its conditions to the tables that they read.

DuckDB would do both, but not with an expression that can fail: inside TRY, that stays where it is written. In
`FROM a, b WHERE a.x * 2 > 5 AND a.k = b.k`, it would be asked of every pair of rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from transform_core import types
from transform_core.expressions.conditions import compare
from transform_core.expressions.expression import Expr, Slot, as_test, splice, tried
from transform_core.plan.relations import Filter, Join, Relation, SemiJoin, Unnest, in_order

# A condition, and its text.
Term = tuple[Expr, str]
# It is told of each new join, and of the one that it stands for.
OnJoin = Callable[[Join, Join], None]


def filtered(rows: Relation, terms: Sequence[Term], on_join: OnJoin) -> Relation:
    """The rows that meet all the terms."""
    slots, conditions = rows.slots, [condition for condition, _ in terms]
    if any(map(_is_cross_join, in_order([rows]))):
        rows = _planned(rows, conditions, on_join)
        # The cross join may be out of reach, in a subquery. DuckDB takes an equality there if nothing holds it back.
        terms = sorted(terms, key=lambda term: not _is_plain_equality(term[0]))
        early = conditions
    else:
        # A condition that went ahead of one that fails would hide the failure, which a stream would report.
        failing = next((number for number, condition in enumerate(conditions) if condition.failures), -1)
        early = [] if _can_fail(rows) else conditions[: failing + 1]
    return _filtered(rows, slots, early, terms, on_join)


def _filtered(
    rows: Relation, slots: tuple[Slot, ...], early: Sequence[Expr], terms: Sequence[Term], on_join: OnJoin
) -> Relation:
    """Every term is asked of the joined rows. The early ones also thin out what is joined."""
    for condition in early:
        if condition.reads and any(_reads_only(condition, inner) for inner in _joined_in(rows)):
            rows = _pushed(rows, _unless_false(condition), on_join)
    for condition, text in terms:
        rows = Filter(slots, (rows,), condition, text)
    return rows


def _reads_only(value: Expr, *steps: Relation) -> bool:
    return set(value.reads) <= {slot for step in steps for slot in step.slots}


def _is_inner_join(step: Relation) -> bool:
    return type(step) is Join and not any(step.keeps_unmatched)


def _is_cross_join(step: Relation) -> bool:
    return isinstance(step, Join) and _is_inner_join(step) and not step.keys


def _is_plain_equality(condition: Expr) -> bool:
    return not condition.failures and any(left.reads and right.reads for left, right in condition.equates)


def _open_inputs(step: Relation) -> list[Relation]:
    """Those whose rows can be filtered before the step as well as after it."""
    if isinstance(step, Filter | Unnest | SemiJoin):
        return [step.inputs[0]]
    if isinstance(step, Join):
        return [inner for side, inner in enumerate(step.inputs) if not step.keeps_unmatched[1 - side]]
    return []


def _joined_in(step: Relation) -> Iterator[Relation]:
    """What its joins join, as far as a condition can be moved."""
    for inner in _open_inputs(step):
        yield from [inner] if isinstance(step, Join) else []
        yield from _joined_in(inner)


def _can_fail(step: Relation) -> bool:
    own: list[Expr | None] = [*step.arrays] if isinstance(step, Unnest) else []
    own += [step.condition] if isinstance(step, Filter | Join) else []
    own += [key for pair in step.keys for key in pair] if isinstance(step, Join) else []
    return any(value and value.failures for value in own) or any(map(_can_fail, _open_inputs(step)))


def _unless_false(condition: Expr) -> Expr:
    """It can't fail, and lets a row on which the condition does go on to where that is reported."""
    if not condition.failures:
        return condition
    return splice(
        "coalesce({0}, true)", [tried(splice("{0} IS TRUE", [as_test(condition)], types.BOOLEAN))], types.BOOLEAN
    )


def _pushed(step: Relation, condition: Expr, on_join: OnJoin) -> Relation:
    for inner in _open_inputs(step):
        if _reads_only(condition, inner):
            return _with_inputs(step, {inner: _pushed(inner, condition, on_join)}, on_join)
    return Filter(step.slots, (step,), condition, "")


def _with_inputs(step: Relation, new: dict[Relation, Relation], on_join: OnJoin) -> Relation:
    inputs = tuple(new.get(inner, inner) for inner in step.inputs)
    if inputs == step.inputs:
        return step
    changed = replace(step, inputs=inputs)
    if isinstance(step, Join) and isinstance(changed, Join):
        on_join(changed, step)
    return changed


def _planned(step: Relation, later: Sequence[Expr], on_join: OnJoin) -> Relation:
    """Each run of inner joins that has a cross join in it is planned afresh, also on the conditions that follow it."""
    parts, joins, terms = _inner_joins(step)
    cross = next(filter(_is_cross_join, joins), None)
    if cross is None:
        return _with_inputs(step, {inner: _planned(inner, later, on_join) for inner in _open_inputs(step)}, on_join)
    own = [condition for condition, _ in terms]
    parts = [_planned(part, [*own, *later], on_join) for part in parts]
    while len(parts) > 1:
        on_join(_join_two(parts, [*own, *later]), cross)
    return _filtered(parts[0], step.slots, own, terms, on_join)


def _inner_joins(step: Relation) -> tuple[list[Relation], list[Join], list[Term]]:
    """What a run of inner joins joins, those joins, and their conditions, each in the order written."""
    if isinstance(step, Filter):
        parts, joins, terms = _inner_joins(step.inputs[0])
        return (parts, joins, [*terms, (step.condition, step.text)]) if joins else ([step], [], [])
    if not (isinstance(step, Join) and _is_inner_join(step)):
        return [step], [], []
    left, right = map(_inner_joins, step.inputs)
    keys = [(compare(ours, "=", theirs), "ON") for ours, theirs in step.keys]
    return [*left[0], *right[0]], [*left[1], *right[1], step], [*left[2], *right[2], *keys]


def _join_two(parts: list[Relation], conditions: Sequence[Expr]) -> Join:
    """Puts a join in the place of two parts: those that an equality which can't fail links, or else any condition."""
    links = [(each, [part for part in parts if not set(each.reads).isdisjoint(part.slots)]) for each in conditions]
    links = [(each, linked) for each, linked in links if len(linked) > 1 or not _reads_only(each, *linked)]
    pairs = [(each, linked[:2]) for each, linked in links if len(linked) > 1]
    safe = (linked for each, linked in pairs if not each.failures and _as_key(each, *linked))
    left, right = next(chain(safe, (linked for _, linked in pairs), [parts[:2]]))

    keys: list[tuple[Expr, Expr]] = []
    is_guarded = False
    for condition, _ in links:
        key = _as_key(condition, left, right)
        if key and not (condition.failures and is_guarded):
            keys.append(key)
        else:
            # A key is computed before this is asked, so one that can fail would meet the rows that this excludes.
            is_guarded = True
    keys.sort(key=lambda key: any(value.failures for value in key))
    join = Join((*left.slots, *right.slots), (left, right), tuple(keys), (False, False), None, None)
    parts[parts.index(left)] = join
    parts.remove(right)
    return join


def _as_key(condition: Expr, left: Relation, right: Relation) -> tuple[Expr, Expr] | None:
    """If it is one equality and no more, between these two."""
    for pair in condition.equates if condition.truth is None else ():
        for ours, theirs in (pair, pair[::-1]):
            if ours.reads and theirs.reads and _reads_only(ours, left) and _reads_only(theirs, right):
                return ours, theirs
    return None
