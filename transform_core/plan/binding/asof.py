"""ASOF JOIN, as a join in which each right row holds from its own time until the next row's."""

from __future__ import annotations

from collections.abc import Sequence

from transform_core.errors import Refused
from transform_core.expressions.conditions import Comparison, all_of, compare, tested
from transform_core.expressions.expression import Expr, read
from transform_core.plan.building import NewSlot, ordered_window, where
from transform_core.plan.push_filters import reads_only
from transform_core.plan.relations import AsOfJoin, Join, OverWindow, SortKey, ties_of

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def as_of(join: Join, conditions: Sequence[Expr], new_slot: NewSlot) -> AsOfJoin:
    """From a join with its equalities. Of right rows with the same time, the last in the order of ties counts."""
    left, right = join.inputs
    if join.keeps_unmatched[1]:
        raise Refused("an ASOF JOIN is INNER or LEFT.", "Swap the sides.")
    ours, operator, theirs = _inequality(join, conditions)
    order = [SortKey(theirs, descending=operator.startswith("<"))]
    call = ordered_window("lead", [theirs], theirs.type, [key for _, key in join.keys], order)
    until = new_slot("", theirs.type)
    spans = OverWindow((*right.slots, until), (right,), (call,), ties_of(right))
    lasting = where(spans, compare(theirs, "IS DISTINCT FROM", read(until)))
    condition = all_of([compare(ours, operator, theirs), tested(compare(ours, operator, read(until)), "IS NOT TRUE")])
    return AsOfJoin((*left.slots, *lasting.slots), (left, lasting), join.keys, join.keeps_unmatched, condition, None)


def _inequality(join: Join, conditions: Sequence[Expr]) -> tuple[Expr, str, Expr]:
    """With the left side's value first."""
    left, right = join.inputs
    match conditions:
        case [Comparison(operands=(first, second), operator=operator)] if operator in _MIRRORED:
            for ours, own, theirs in ((first, operator, second), (second, _MIRRORED[operator], first)):
                if ours.reads and theirs.reads and reads_only(ours, left) and reads_only(theirs, right):
                    return ours, own, theirs
    way_out = "Write ON a.k = b.k AND a.ts >= b.ts, and filter a side in a subquery."
    raise Refused("an ASOF JOIN takes equalities and one inequality between its sides, and nothing else.", way_out)
