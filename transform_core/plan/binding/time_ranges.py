"""Finds the time ranges in a join's conditions, such as `b.ts BETWEEN a.ts AND a.ts + INTERVAL 1 HOUR`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sqlglot import exp

from transform_core.expressions.constants import value_of
from transform_core.expressions.expression import Expr, Slot, read
from transform_core.plan.binding.expression import ExpressionBinder
from transform_core.plan.relations import Relation, TimeRange
from transform_core.syntax.nesting import subqueries_in
from transform_core.types import Kind

_DAY = 86_400_000_000
# A sum of columns, each added or subtracted, and the least and most microseconds that its intervals add.
Sum = tuple[list[tuple[Slot, int]], int, int]


def find_time_ranges(
    terms: Sequence[exp.Expr], binder: ExpressionBinder, left: Relation, right: Relation
) -> tuple[TimeRange, ...]:
    """One for each two columns of the sides that are bounded against each other, above and below."""
    bounds: dict[tuple[Slot, Slot], list[int]] = {}
    for smaller, larger in (pair for term in terms if not subqueries_in([term]) for pair in _orderings(term)):
        difference = _add(_as_sum(larger, binder), _as_sum(smaller, binder), -1)
        if difference and sorted(sign for _, sign in difference[0]) == [-1, 1]:
            # From later - earlier + interval >= 0.
            (earlier, _), (later, _) = sorted(difference[0], key=lambda column: column[1])
            bounds.setdefault((earlier, later), []).append(difference[2])
    return tuple(
        TimeRange(read(on_left), read(on_right), -min(bounds[on_left, on_right]), min(most))
        for (on_right, on_left), most in bounds.items()
        if on_left in left.slots and on_right in right.slots and (on_left, on_right) in bounds
    )


def _orderings(term: exp.Expr) -> Iterator[tuple[exp.Expr, exp.Expr]]:
    """Each (a, b) for which the term implies a <= b."""
    if isinstance(term, exp.Between):
        yield from ((term.args["low"], term.this), (term.this, term.args["high"]))
    if isinstance(term, exp.LT | exp.LTE | exp.EQ):
        yield term.this, term.expression
    if isinstance(term, exp.GT | exp.GTE | exp.EQ):
        yield term.expression, term.this


def _as_sum(node: exp.Expr, binder: ExpressionBinder) -> Sum | None:
    node = node.unnest()
    if isinstance(node, exp.Add | exp.Sub):
        return _add(
            _as_sum(node.this, binder), _as_sum(node.expression, binder), 1 if isinstance(node, exp.Add) else -1
        )
    value = binder.bind(node)
    if value.slot and value.kind == Kind.TIMESTAMP:
        return [(value.slot, 1)], 0, 0
    return ([], *span) if value.kind == Kind.INTERVAL and (span := microseconds_of(value)) else None


def microseconds_of(interval: Expr) -> tuple[int, int] | None:
    """The least and the most of a constant one, which differ if it has months."""
    if (value := value_of(interval)) is None:
        return None
    least, most = sorted((value.months * days + value.days) * _DAY + value.nanoseconds // 1000 for days in (28, 31))
    return least, most


def _add(first: Sum | None, second: Sum | None, sign: int) -> Sum | None:
    if first is None or second is None:
        return None
    least, most = sorted((sign * second[1], sign * second[2]))
    return [*first[0], *((slot, sign * own) for slot, own in second[0])], first[1] + least, first[2] + most
