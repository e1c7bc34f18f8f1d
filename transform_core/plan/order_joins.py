"""Makes joins of the equalities in a WHERE, and picks their order."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from transform_core.expressions.conditions import Comparison, NullSafe, Or, compare, conjuncts, null_safe
from transform_core.expressions.expression import Expr, reads_now
from transform_core.plan.building import joined
from transform_core.plan.derive_keys import is_unique
from transform_core.plan.push_filters import OnJoin, Term, can_fail, open_inputs, push_filters, reads_only, with_inputs
from transform_core.plan.relations import Filter, Join, Relation, in_order

_NULL_SAFE = "IS NOT DISTINCT FROM"


def filtered(rows: Relation, terms: Sequence[Term], on_join: OnJoin = lambda new, old: None) -> Relation:
    """The rows that meet all the terms."""
    slots, conditions = rows.slots, [condition for condition, _ in terms]
    if any(map(_is_cross_join, in_order([rows]))):
        rows = _planned(rows, [*conditions, *_in_every_branch(conditions)], on_join)
        # The cross join may be out of reach, in a subquery. DuckDB takes an equality there if nothing holds it back.
        terms = sorted(terms, key=lambda term: not _is_plain_equality(term[0]))
        early = conditions
    else:
        # A condition that went ahead of one that fails would hide the failure, which a stream would report.
        failing = next((number for number, condition in enumerate(conditions) if condition.failures), -1)
        early = [] if can_fail(rows) else conditions[: failing + 1]
    return push_filters(rows, slots, early, terms, on_join)


def _is_inner_join(step: Relation) -> bool:
    return type(step) is Join and not any(step.keeps_unmatched)


def _is_cross_join(step: Relation) -> bool:
    return isinstance(step, Join) and _is_inner_join(step) and not step.keys


def _is_plain_equality(condition: Expr) -> bool:
    return not condition.failures and any(left.reads and right.reads for left, right in condition.equates)


def _planned(step: Relation, later: Sequence[Expr], on_join: OnJoin) -> Relation:
    """Each run of inner joins that has a cross join in it is planned afresh, also on the conditions that follow it."""
    parts, joins, terms = _inner_joins(step)
    cross = next(filter(_is_cross_join, joins), None)
    if cross is None:
        return with_inputs(step, {inner: _planned(inner, later, on_join) for inner in open_inputs(step)}, on_join)
    own = [condition for condition, _ in terms]
    parts = [_planned(part, [*own, *later], on_join) for part in parts]
    while len(parts) > 1:
        on_join(_join_two(parts, [*own, *later]), cross)
    return push_filters(parts[0], step.slots, own, terms, on_join)


def _inner_joins(step: Relation) -> tuple[list[Relation], list[Join], list[Term]]:
    """What a run of inner joins joins, those joins, and their conditions, each in the order written."""
    if isinstance(step, Filter):
        parts, joins, terms = _inner_joins(step.inputs[0])
        return (parts, joins, [*terms, (step.condition, step.text)]) if joins else ([step], [], [])
    if not (isinstance(step, Join) and _is_inner_join(step)):
        return [step], [], []
    left, right = map(_inner_joins, step.inputs)
    keys = [(_as_condition(ours, theirs), "ON") for ours, theirs in step.keys]
    return [*left[0], *right[0]], [*left[1], *right[1], step], [*left[2], *right[2], *keys]


def _in_every_branch(conditions: Sequence[Expr]) -> list[Expr]:
    """What an OR implies. In `(a.k = b.k AND …) OR (a.k = b.k AND …)`, that is the join's key."""
    found = []
    for first, *others in (condition.operands for condition in conditions if isinstance(condition, Or)):
        branches = list(map(conjuncts, others))
        found += [term for term in conjuncts(first) if not term.failures and all(term in own for own in branches)]
    return found


def _join_two(parts: list[Relation], conditions: Sequence[Expr]) -> Join:
    """Puts a join in the place of two parts: those that an equality which can't fail links, or else any condition.

    One that can't multiply rows goes first.
    """
    links = [(each, [part for part in parts if not set(each.reads).isdisjoint(part.slots)]) for each in conditions]
    links = [(each, linked) for each, linked in links if len(linked) > 1 or not reads_only(each, *linked)]
    pairs = [(each, linked[:2]) for each, linked in links if len(linked) > 1]
    safe = [(key, linked) for each, linked in pairs if not each.failures and (key := _as_key(each, *linked))]
    to_one = (linked for key, linked in safe if any(map(is_unique, linked, ([value] for value in key))))
    left, right = next(chain(to_one, (linked for _, linked in chain(safe, pairs)), [parts[:2]]))
    join = joined(left, right, split_keys([condition for condition, _ in links], left, right)[0])
    parts[parts.index(left)] = join
    parts.remove(right)
    return join


def split_keys(
    conditions: Sequence[Expr], left: Relation, right: Relation
) -> tuple[list[tuple[Expr, Expr]], list[Expr]]:
    """The equalities that can be the keys of a join, as (left, right), and the other conditions."""
    keys: list[tuple[Expr, Expr]] = []
    others: list[Expr] = []
    for condition in conditions:
        # A key is computed before the others are asked, so one that can fail would meet the rows that they exclude.
        if (key := _as_key(condition, left, right)) and not (condition.failures and others):
            keys.append(key)
        else:
            others.append(condition)
    return sorted(keys, key=lambda key: any(value.failures for value in key)), others


def _as_key(condition: Expr, left: Relation, right: Relation) -> tuple[Expr, Expr] | None:
    """If it is one equality and no more, between these two."""
    pairs = condition.equates if condition.truth is None else ()
    if isinstance(condition, Comparison) and condition.operator == _NULL_SAFE:
        pairs = ((null_safe(condition.operands[0]), null_safe(condition.operands[1])),)
    for pair in () if reads_now([condition]) else pairs:
        for ours, theirs in (pair, pair[::-1]):
            if ours.reads and theirs.reads and reads_only(ours, left) and reads_only(theirs, right):
                return ours, theirs
    return None


def _as_condition(ours: Expr, theirs: Expr) -> Expr:
    if isinstance(ours, NullSafe):
        return compare(ours.operands[0], _NULL_SAFE, theirs.operands[0])
    return compare(ours, "=", theirs)
