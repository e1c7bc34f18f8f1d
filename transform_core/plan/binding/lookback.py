"""Which earlier rows a window function with an order needs."""

from __future__ import annotations

from sqlglot import exp

from transform_core.expressions.constants import value_of
from transform_core.plan.binding.expression import ExpressionBinder
from transform_core.plan.find_time_ranges import microseconds_of
from transform_core.plan.relations import Call, Lookback
from transform_core.sql.running import RUNNING
from transform_core.types import Kind

_ALL = Lookback(needs_all=True)
_LOOK_AHEAD = ("LEAD", "NTILE", "PERCENT_RANK", "CUME_DIST")


def lookback_of(name: str, call: Call, frame: exp.Expr | None, binder: ExpressionBinder) -> Lookback | None:
    """None if it needs a later row. `call` is one of those for the written function `name`, without its OVER."""
    function = call.function or name.lower() + " ignore nulls" * ("IGNORE NULLS" in call.template)
    if name in _LOOK_AHEAD:
        return None
    if name in ("ROW_NUMBER", "RANK", "DENSE_RANK"):
        return Lookback(running=function)
    if name == "LAG":
        rows = value_of(call.operands[1]) if call.operands[1:] else 1
        return Lookback(rows) if function == "lag" else _ALL
    start, end = (frame.args.get(part) or "CURRENT ROW" if frame else None for part in ("start", "end"))
    if frame and "FOLLOWING" in (frame.text("start_side").upper(), frame.text("end_side").upper()):
        return None
    if frame is None or (isinstance(start, str) and start.upper() == "UNBOUNDED"):
        is_running = function in RUNNING and not call.distinct and not isinstance(end, exp.Expr)
        return Lookback(running=function) if is_running else _ALL
    if not isinstance(start, exp.Expr):
        return Lookback()
    distance, kind = binder.bind(start), frame.text("kind").upper()
    if kind == "ROWS" and isinstance(rows := value_of(distance), int):
        return Lookback(rows)
    span = microseconds_of(distance) if kind == "RANGE" and distance.kind == Kind.INTERVAL else None
    return Lookback(microseconds=span[1]) if span else _ALL
