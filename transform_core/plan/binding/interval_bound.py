"""Finds the window in a join's conditions, such as `b.ts BETWEEN a.ts AND a.ts + INTERVAL 1 HOUR`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from sqlglot import exp

from transform_core.expressions.constants import value_of
from transform_core.expressions.expression import Slot
from transform_core.objects import Stream
from transform_core.plan.binding.expression import ExpressionBinder
from transform_core.plan.relations import IntervalBound, Project, Relation, Scan, Union, is_calc
from transform_core.syntax.nesting import subqueries_in
from transform_core.types import Kind

_DAY = 86_400_000_000
# A sum of columns, each added or subtracted, and the least and most microseconds that its intervals add.
Sum = tuple[list[tuple[Slot, int]], int, int]


def find_interval_bound(
    terms: Sequence[exp.Expr], binder: ExpressionBinder, left: Relation, right: Relation
) -> IntervalBound | None:
    """None unless both sides' declared time columns are bounded against each other, above and below."""
    if not all(
        any(timed_stream(side, slot) for slot in side.slots if slot.type.kind == Kind.TIMESTAMP)
        for side in (left, right)
    ):
        return None
    bounds: dict[tuple[Slot, Slot], list[int]] = {}
    for smaller, larger in (pair for term in terms if not subqueries_in([term]) for pair in _orderings(term)):
        difference = _add(_as_sum(larger, binder), _as_sum(smaller, binder), -1)
        if difference and sorted(sign for _, sign in difference[0]) == [-1, 1]:
            # From later - earlier + interval >= 0.
            (earlier, _), (later, _) = sorted(difference[0], key=lambda column: column[1])
            bounds.setdefault((earlier, later), []).append(difference[2])
    for (on_right, on_left), most in bounds.items():
        timed = timed_stream(left, on_left) and timed_stream(right, on_right)
        if timed and (on_left, on_right) in bounds:
            return IntervalBound(on_left, on_right, -min(bounds[on_left, on_right]), min(most))
    return None


def timed_stream(relation: Relation, slot: Slot | None) -> Stream | None:
    """The stream without a key whose time column this is, unchanged."""
    if slot not in relation.slots:
        return None
    position = relation.slots.index(slot)
    match relation:
        case Scan(stream=stream):
            is_time = position < len(stream.columns) and stream.columns[position].name == stream.time_column
            return stream if is_time and not stream.is_keyed else None
        case Project():
            return timed_stream(relation.inputs[0], relation.values[position].slot)
        case Union():
            streams = [timed_stream(branch, branch.slots[position]) for branch in relation.inputs]
            return streams[0] if all(streams) else None
    # An operator with state may give a row long after its time.
    return timed_stream(relation.inputs[0], slot) if is_calc(relation) else None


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
    if value.kind != Kind.INTERVAL or (interval := value_of(value)) is None:
        return None
    fixed = interval.days * _DAY + interval.nanoseconds // 1000
    least, most = sorted(fixed + interval.months * days * _DAY for days in (28, 31))
    return [], least, most


def _add(first: Sum | None, second: Sum | None, sign: int) -> Sum | None:
    if first is None or second is None:
        return None
    least, most = sorted((sign * second[1], sign * second[2]))
    return [*first[0], *((slot, sign * own) for slot, own in second[0])], first[1] + least, first[2] + most
