"""Window functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlglot import exp

from transform_core import types
from transform_core.errors import Refused, nearest
from transform_core.expressions.coercion import unify
from transform_core.expressions.constants import probe
from transform_core.expressions.expression import Expr, secrets_of, sql_type
from transform_core.expressions.functions.signature import constant
from transform_core.plan.binding.aggregates import Measure, bind_aggregate, is_aggregate, sort_keys
from transform_core.plan.binding.expression import ExpressionBinder
from transform_core.plan.binding.lookback import lookback_of
from transform_core.plan.building import order_list
from transform_core.plan.relations import Call

_RANKS = {"ROW_NUMBER": types.BIGINT, "RANK": types.BIGINT, "DENSE_RANK": types.BIGINT, "NTILE": types.BIGINT}
_RANKS |= {"PERCENT_RANK": types.DOUBLE, "CUME_DIST": types.DOUBLE}
# The least and most arguments of each function that isn't an aggregate.
_ARITY = dict.fromkeys(_RANKS, (0, 0)) | {"NTILE": (1, 1), "LAG": (1, 3), "LEAD": (1, 3), "NTH_VALUE": (2, 2)}
_ARITY |= {"FIRST_VALUE": (1, 1), "LAST_VALUE": (1, 1)}
# These go by a row's place in the partition, whatever the frame.
_COUNT_ROWS = {"ROW_NUMBER", "NTILE", "LAG", "LEAD"}
_PICK_FROM_FRAME = {"FIRST_VALUE", "LAST_VALUE", "NTH_VALUE"}
_WHOLE_PARTITION = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
# Where a call's template can take an ORDER BY.
_OWN_ORDER = "{order}"

NAMES = _ARITY.keys()


def bind_window(node: exp.Window, binder: ExpressionBinder, named: Mapping[str, exp.Window]) -> Measure:
    partition_by, order, frame = (_part(node, part, named) for part in ("partition_by", "order", "spec"))
    partition = [binder.bind(key) for key in partition_by or []]
    terms = order.expressions if order else []
    sort = [binder.bind(term.this) for term in terms]
    name, sorted_by = node.this.name.upper(), tuple(sort_keys(terms, sort))
    extent = _frame(frame, binder, sort) if frame else ""
    measure = (
        bind_aggregate(node.this, binder, terms)
        if is_aggregate(node.this)
        else Measure((_positional(node.this, binder),))
    )
    by_rows = frame.text("kind").upper() == "ROWS" if frame else not terms
    # A frame of peers is defined by the ties, so they stay, and the function itself picks among them.
    picks_among_peers = name in _PICK_FROM_FRAME and not by_rows
    breaks_ties = name in _COUNT_ROWS or (by_rows and name not in _RANKS and bool(frame or name in _PICK_FROM_FRAME))

    def over(call: Call) -> Call:
        first = len(call.operands)
        keys = order_list(sorted_by, first + len(partition))
        own_order = f" ORDER BY {', '.join([*keys, '{ties}'])}" if picks_among_peers else ""
        keys += ["{ties}"] * breaks_ties
        clauses = ["{partition}"]
        clauses += [f"ORDER BY {', '.join(keys)}"] if keys else []
        clauses += [] if name in _COUNT_ROWS else [extent or _WHOLE_PARTITION * (not terms)]
        function = call.template.replace(_OWN_ORDER, own_order) if name in NAMES else call.template
        within = tuple(partition) if name == "ROW_NUMBER" else None
        return Call(
            f"{function} OVER ({' '.join(clauses)})",
            (*call.operands, *partition, *sort),
            call.type,
            within,
            tuple(partition),
            name.lower(),
            order=sorted_by,
            lookback=lookback_of(name, call, frame, binder) if terms else None,
        )

    return replace(measure, calls=tuple(map(over, measure.calls)))


def _part(window: exp.Window, part: str, named: Mapping[str, exp.Window]) -> Any:
    """Its own, or else that of the named window that it builds on."""
    found, unused = window.args.get(part), dict(named)
    while base := window.alias:
        if base.lower() not in unused:
            cause = f"the window {base} builds on itself." if base.lower() in named else f"there is no window {base}."
            raise Refused(cause, nearest(base, unused))
        window = unused.pop(base.lower())
        found = found or window.args.get(part)
    return found


def _positional(function: exp.Expr, binder: ExpressionBinder) -> Call:
    name = function.name.upper()
    if not isinstance(function, exp.Anonymous) or name not in _ARITY:
        raise Refused(
            f"{name or 'this'} isn't a window function.", nearest(name, _ARITY, f"There are {', '.join(_ARITY)}.")
        )
    skips_nulls = any(isinstance(argument, exp.IgnoreNulls) for argument in function.expressions)
    values = [binder.bind(a.this if isinstance(a, exp.IgnoreNulls) else a) for a in function.expressions]
    least, most = _ARITY[name]
    if not least <= len(values) <= most:
        raise Refused(f"{name} takes {least if least == most else f'{least} to {most}'} argument(s).")
    for count in values[:1] if name == "NTILE" else values[1:2]:
        if constant(count, f"{name}'s number") < (name not in ("LAG", "LEAD")):
            raise Refused(f"{name}'s number is too small.")
    if len(values) == 3:
        values[0], values[2] = unify([values[0], values[2]])
    arguments = ", ".join(f"{{{number}}}" for number in range(len(values)))
    template = f"{name}({arguments}{_OWN_ORDER}{' IGNORE NULLS' * skips_nulls})"
    return Call(template, tuple(values), _RANKS.get(name) or values[0].type)


def _frame(frame: exp.Expr, binder: ExpressionBinder, sort: Sequence[Expr]) -> str:
    def bound(part: str) -> str:
        at = frame.args.get(part) or "CURRENT ROW"
        distance: Expr | None = None if isinstance(at, str) else binder.bind(at)
        if distance and (distance.reads or secrets_of(distance) or "{" in distance.sql):
            raise Refused("a frame's distance is a number or an interval, written out.")
        return f"{distance.sql if distance else at} {frame.text(f'{part}_side')}"

    extent = f"{frame.text('kind')} BETWEEN {bound('start')} AND {bound('end')}"
    keys = ", ".join(f"CAST(NULL AS {sql_type(key.type)})" for key in sort)
    probe(f"SELECT count(*) OVER ({'ORDER BY ' * bool(keys)}{keys} {extent})", "this frame can't be used")
    return extent
