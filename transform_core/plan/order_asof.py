"""An ASOF JOIN of two logs with event time, as one window: both sides in order of time, and the last right row."""

from __future__ import annotations

from collections.abc import Sequence

from transform_core.expressions import nested
from transform_core.expressions.casts import cast
from transform_core.expressions.coercion import number
from transform_core.expressions.conditions import Comparison, all_of, compare, tested
from transform_core.expressions.expression import NULL, TRUE, Expr, read
from transform_core.plan.building import NewSlot, where
from transform_core.plan.derive_changes import is_updating
from transform_core.plan.derive_frontiers import Frontiers
from transform_core.plan.relations import (
    AsOfJoin,
    Call,
    Filter,
    Lookback,
    OrderedWindow,
    OverWindow,
    Project,
    Relation,
    SortKey,
    Union,
)

_LAST = "last_value({0} IGNORE NULLS) OVER ({partition} ORDER BY {1}, {2}, {ties} ROWS UNBOUNDED PRECEDING)"


def ordered_asof(join: AsOfJoin, frontiers: Frontiers, new_slot: NewSlot) -> Relation | None:
    """None if it looks ahead, or a side can't tell when its rows are final."""
    assert join.condition
    nearest = join.condition.operands[0]
    assert isinstance(nearest, Comparison)
    left, spans = join.inputs
    # These filters drop the rows that never hold, or were pushed here, and are also asked of the joined rows.
    while isinstance(spans, Filter):
        spans = spans.inputs[0]
    if not isinstance(spans, OverWindow) or not nearest.operator.startswith(">"):
        return None
    right, (ours, theirs) = spans.inputs[0], nearest.operands
    if is_updating(left) or is_updating(right) or not all(map(frontiers.of_value, (ours, theirs), (left, right))):
        return None

    # At one time, the right rows go first if they count.
    ours_at, theirs_at = (number(place) for place in ("10" if nearest.operator == ">=" else "01"))
    # In a struct, a right row's NULL isn't taken for a left row.
    wrapped = [nested.pack([("v", read(slot))]) for slot in right.slots]
    own_keys, other_keys = ([pair[side] for pair in join.keys] for side in (0, 1))
    of_right = [TRUE, *wrapped, *map(read, spans.ties)]
    stacked = _stacked(
        (left if join.keeps_unmatched[0] else _having(left, [ours]), _having(right, [theirs, *other_keys])),
        [ours, ours_at, *own_keys, *map(read, left.slots), *_nulls(of_right)],
        [theirs, theirs_at, *other_keys, *_nulls([read(slot) for slot in left.slots]), *of_right],
        new_slot,
    )
    columns = iter(map(read, stacked.slots))
    (time, side), keys, passed, carried = (
        [next(columns) for _ in range(count)] for count in (2, len(own_keys), len(left.slots), 1 + len(wrapped))
    )
    order, lookback = (SortKey(time), SortKey(side)), Lookback(running="last_value ignore nulls")
    calls = tuple(
        Call(_LAST, (value, time, side, *keys), value.type, None, tuple(keys), "asof", order=order, lookback=lookback)
        for value in carried
    )
    is_matched, *lasts = results = [new_slot("", call.type) for call in calls]
    timed, ties = frontiers.timed(time, stacked), tuple(value.reads[0] for value in columns)
    assert timed
    rows = where(OrderedWindow((*stacked.slots, *results), (stacked,), calls, ties, timed), compare(side, "=", ours_at))
    rows = rows if join.keeps_unmatched[0] else where(rows, read(is_matched))
    values = dict(zip(left.slots, passed, strict=True)) | ({ours.slot: time} if ours.slot else {})
    values |= {slot: nested.field(read(last), "v") for slot, last in zip(right.slots, lasts, strict=True)}
    return Project(join.slots, (rows,), tuple(values.get(slot) or cast(NULL, slot.type) for slot in join.slots))


def _stacked(sides: Sequence[Relation], ours: Sequence[Expr], theirs: Sequence[Expr], new_slot: NewSlot) -> Union:
    names = [(a.slot or b.slot or new_slot("", a.type)).name for a, b in zip(ours, theirs, strict=True)]
    slots = [tuple(new_slot(name, value.type) for name, value in zip(names, ours, strict=True)) for _ in range(3)]
    branches = zip(slots, sides, (ours, theirs), strict=False)
    return Union(slots[-1], tuple(Project(own, (rows,), tuple(values)) for own, rows, values in branches), False)


def _having(rows: Relation, values: Sequence[Expr]) -> Relation:
    return where(rows, all_of([tested(value, "IS NOT NULL") for value in values]))


def _nulls(like: Sequence[Expr]) -> list[Expr]:
    return [cast(NULL, value.type) for value in like]
