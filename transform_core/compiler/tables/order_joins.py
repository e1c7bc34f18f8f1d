"""Makes joins of the equalities in a WHERE, and moves its conditions to the tables that they read.

DuckDB would do both, but not with an expression that can fail: inside TRY, that stays where it is written. In
`FROM a, b WHERE a.x * 2 > 5 AND a.k = b.k`, it would be asked of every pair of rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from transform_core import types
from transform_core.compiler.conditions import compare
from transform_core.compiler.expression import Expr
from transform_core.compiler.relations import Filter, Join, Relation, SemiJoin, Unnest
from transform_core.compiler.tables.relations import in_order

Equality = tuple[Expr, Expr]
# It is told of each new join, and of the one that it stands for.
OnJoin = Callable[[Join, Join], None]


def filtered(rows: Relation, terms: Sequence[tuple[Expr, str]], on_join: OnJoin) -> Relation:
    """The rows that meet all the terms, each of which comes with its text."""
    slots, conditions = rows.slots, [condition for condition, _ in terms]
    if any(map(_is_cross_join, in_order([rows]))):
        rows = _with_equalities(rows, [pair for each in conditions for pair in each.equates], on_join)
        # The cross join may be out of reach, in a subquery. DuckDB takes an equality there if nothing holds it back.
        terms = sorted(terms, key=lambda term: not _is_plain_equality(term[0]))
        early = conditions
    else:
        # A condition that went ahead of one that fails would hide the failure, which a stream would report.
        failing = next((number for number, condition in enumerate(conditions) if condition.failures), -1)
        early = [] if _can_fail(rows) else conditions[: failing + 1]
    for condition in early:
        if condition.reads and any(set(condition.reads) <= set(inner.slots) for inner in _joined_in(rows)):
            rows = _pushed(rows, _unless_false(condition), on_join)
    for condition, text in terms:
        rows = Filter(slots, (rows,), condition, text)
    return rows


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
    return Expr(f"coalesce(TRY({condition.condition} IS TRUE), true)", types.BOOLEAN, condition.reads)


def _pushed(step: Relation, condition: Expr, on_join: OnJoin) -> Relation:
    for inner in _open_inputs(step):
        if set(condition.reads) <= set(inner.slots):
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


def _with_equalities(step: Relation, equalities: Sequence[Equality], on_join: OnJoin) -> Relation:
    """Each run of inner joins that has a cross join in it is planned afresh."""
    parts, joins, filters = _inner_joins(step)
    cross = next(filter(_is_cross_join, joins), None)
    if cross is None:
        planned = {inner: _with_equalities(inner, equalities, on_join) for inner in _open_inputs(step)}
        return _with_inputs(step, planned, on_join)
    equalities = [*(pair for join in joins for pair in join.keys), *equalities]
    rows = _join_all([_with_equalities(part, equalities, on_join) for part in parts], equalities, cross, on_join)
    # An equality that joins one table to a pair of others may have found no place.
    used = {frozenset(pair) for join in _inner_joins(rows)[1] for pair in join.keys}
    left_over = (pair for join in joins for pair in join.keys if frozenset(pair) not in used)
    for condition, text in [
        *((compare(a, "=", b), "ON") for a, b in left_over),
        *((f.condition, f.text) for f in filters),
    ]:
        rows = Filter(rows.slots, (rows,), condition, text)
    return rows


def _inner_joins(step: Relation) -> tuple[list[Relation], list[Join], list[Filter]]:
    """What a run of inner joins joins, those joins, and the rest of their conditions, each in the order written."""
    if isinstance(step, Filter):
        parts, joins, filters = _inner_joins(step.inputs[0])
        return (parts, joins, [*filters, step]) if joins else ([step], [], [])
    if not (isinstance(step, Join) and _is_inner_join(step)):
        return [step], [], []
    left, right = map(_inner_joins, step.inputs)
    return [*left[0], *right[0]], [*left[1], *right[1], step], [*left[2], *right[2]]


def _join_all(parts: list[Relation], equalities: Sequence[Equality], written: Join, on_join: OnJoin) -> Relation:
    """First on the equalities that can't fail, then on the others, and then on nothing."""
    in_turn = sorted(equalities, key=lambda pair: any(value.failures for value in pair))

    def place_of(value: Expr) -> int | None:
        return next((n for n, part in enumerate(parts) if value.reads and set(value.reads) <= set(part.slots)), None)

    while len(parts) > 1:
        places = [(place_of(left), place_of(right)) for left, right in in_turn]
        linked = ((a, b) for a, b in places if a is not None and b is not None and a != b)
        first, second = sorted(next(linked, (0, 1)))
        keys = [
            pair if place == (first, second) else (pair[1], pair[0])
            for pair, place in zip(in_turn, places, strict=True)
            if set(place) == {first, second}
        ]
        left, right = parts[first], parts.pop(second)
        parts[first] = join = Join((*left.slots, *right.slots), (left, right), tuple(keys), (False, False), None, None)
        on_join(join, written)
    return parts[0]
