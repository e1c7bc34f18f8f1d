"""Finds the time ranges in a join's conditions, such as `b.ts BETWEEN a.ts AND a.ts + INTERVAL 1 HOUR`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from transform_core.expressions.conditions import Comparison, conjuncts
from transform_core.expressions.constants import value_of
from transform_core.expressions.expression import Expr, Slot, read
from transform_core.plan.relations import Relation, TimeRange
from transform_core.types import Kind

_DAY = 86_400_000_000
# A sum of columns, each added or subtracted, and the least and most microseconds that its intervals add.
Sum = tuple[list[tuple[Slot, int]], int, int]


def find_time_ranges(conditions: Sequence[Expr], left: Relation, right: Relation) -> tuple[TimeRange, ...]:
    """One for each two columns of the sides that are bounded against each other, above and below."""
    bounds: dict[tuple[Slot, Slot], list[int]] = {}
    for smaller, larger in (pair for each in conditions for term in conjuncts(each) for pair in _orderings(term)):
        difference = _add(_as_sum(larger), _as_sum(smaller), -1) if smaller.reads or larger.reads else None
        if difference and sorted(sign for _, sign in difference[0]) == [-1, 1]:
            # From later - earlier + interval >= 0.
            (earlier, _), (later, _) = sorted(difference[0], key=lambda column: column[1])
            bounds.setdefault((earlier, later), []).append(difference[2])
    return tuple(
        TimeRange(read(on_left), read(on_right), -min(bounds[on_left, on_right]), min(most))
        for (on_right, on_left), most in bounds.items()
        if on_left in left.slots and on_right in right.slots and (on_left, on_right) in bounds
    )


def _orderings(term: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Each (a, b) for which the term implies a <= b."""
    operator = term.operator if isinstance(term, Comparison) else ""
    if operator == "BETWEEN":
        value, low, high = term.operands
        yield from ((low, value), (value, high))
    if operator in ("<", "<=", "="):
        yield term.operands[0], term.operands[1]
    if operator in (">", ">=", "="):
        yield term.operands[1], term.operands[0]


def _as_sum(value: Expr) -> Sum | None:
    if value.facts.sign:
        return _add(_as_sum(value.operands[0]), _as_sum(value.operands[1]), value.facts.sign)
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
