"""Times that are moved or rounded by a fixed number of microseconds. Within the years 1 to 9999, neither can fail."""

from __future__ import annotations

from transform_core.expressions.expression import Expr, apply


def later(time: Expr, microseconds: int) -> Expr:
    if not microseconds:
        return time
    moved = apply(f"({{0}} + to_microseconds({microseconds}))", [time], time.type)
    return moved.knowing(rises_with=time, determines=(time,)).made_of(time, escaped=True)


def floored(time: Expr, microseconds: int) -> Expr:
    """To a multiple of these from 1970."""
    template = f"make_timestamp(epoch_us({{0}}) - (epoch_us({{0}}) % {microseconds} + {microseconds}) % {microseconds})"
    return apply(template, [time], time.type).knowing(floor_of=time, rises_with=time)


def first_window(time: Expr, slide: int, size: int) -> Expr:
    """The start of the earliest hopping window that has the time."""
    return floored(later(time, slide - size), slide)
