"""TUMBLE, HOP and SESSION, which add `window_start` and `window_end` to some rows."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd

from transform_core import limits, types
from transform_core.errors import Refused
from transform_core.expressions.casts import cast
from transform_core.expressions.conditions import comparable
from transform_core.expressions.expression import Expr, Slot, read, splice
from transform_core.expressions.time_steps import first_window, floored, later
from transform_core.plan.building import NewSlot, extended
from transform_core.plan.find_time_ranges import microseconds_of
from transform_core.plan.relations import Call, Hop, Relation, Sessions, SortKey
from transform_core.types import TIMES, Kind

BOUNDS = ("window_start", "window_end")
_FORMS = {
    "TUMBLE": ("TUMBLE(rows, time, size), as in TUMBLE(clicks, ts, INTERVAL 5 MINUTE)", 1),
    "HOP": ("HOP(rows, time, slide, size), as in HOP(clicks, ts, INTERVAL 1 MINUTE, INTERVAL 5 MINUTE)", 2),
    "SESSION": ("SESSION(rows, time, gap[, key…]), as in SESSION(clicks, ts, INTERVAL 30 MINUTE, visitor)", 1),
}


def misused(name: str, cause: str) -> Refused:
    return Refused(cause, f"Write {_FORMS[name][0]}.")


def bind_time_window(
    name: str, rows: Relation, arguments: Sequence[Expr], new_slot: NewSlot
) -> tuple[Relation, tuple[Slot, Slot]]:
    """The rows with their windows, and those two columns. `arguments` are those after the rows."""
    count = 1 + _FORMS[name][1]
    if len(arguments) < count or (len(arguments) > count and name != "SESSION"):
        raise misused(name, f"{name} has the wrong number of arguments.")
    if arguments[0].kind not in TIMES:
        raise misused(name, f"{name} takes a time after its rows, and this is {arguments[0].type}.")
    time = cast(arguments[0], types.timestamp(arguments[0].type.reads_as))
    spans = [_span(name, each) for each in arguments[1:count]]
    start, end = (new_slot(bound, time.type) for bound in BOUNDS)
    if name == "TUMBLE":
        started = extended(rows, {start: floored(time, spans[0])})
        return extended(started, {end: later(read(start), spans[0])}), (start, end)
    if name == "HOP":
        return _hop(rows, time, spans[0], spans[1], (start, end), new_slot), (start, end)
    if not all(key.reads for key in arguments[count:]):
        raise misused(name, "a session's key is a column, without quotes, and this is the same for all rows.")
    keys = tuple(comparable([key])[0] for key in arguments[count:])
    calls = (Call("", (time, *keys), time.type, None, keys, bound, order=(SortKey(time),)) for bound in BOUNDS)
    return Sessions((*rows.slots, start, end), (rows,), tuple(calls), (), spans[0]), (start, end)


def _span(name: str, value: Expr) -> int:
    """In microseconds."""
    span = microseconds_of(cast(value, types.INTERVAL)) if value.kind in (Kind.INTERVAL, Kind.VARCHAR) else None
    if span is None:
        raise misused(name, f"{name} takes intervals that are written out.")
    if span[0] != span[1]:
        raise Refused("months differ in length, and windows don't.", "Group by DATE_TRUNC('month', time).")
    if not 0 < span[0] <= limits.WINDOW_DAYS * 86_400_000_000:
        raise Refused(f"an interval of {name} is above 0, and at most {limits.WINDOW_DAYS:,} days.")
    return span[0]


def _hop(rows: Relation, time: Expr, slide: int, size: int, bounds: tuple[Slot, Slot], new_slot: NewSlot) -> Hop:
    if slide > size:
        raise misused("HOP", "this slide is longer than the size, so some rows would be in no window.")
    if size > slide * limits.WINDOWS_OF_A_ROW:
        raise Refused(f"a row would be in over {limits.WINDOWS_OF_A_ROW:,} windows, which is the limit.")
    slice_ = new_slot("", time.type)
    rows = extended(rows, {slice_: floored(time, gcd(slide, size))})
    first = first_window(read(slice_), slide, size)
    series = f"CASE WHEN {{1}} IS NULL THEN [{{1}}] ELSE generate_series({{0}}, {{1}}, to_microseconds({slide})) END"
    arrays = tuple(
        splice(series, [later(first, by), later(read(slice_), by)], types.array(time.type)) for by in (0, size)
    )
    slots = (*rows.slots, *bounds, new_slot("", types.BIGINT))
    return Hop(slots, (rows,), arrays, False, bounds, slide=slide, size=size)
