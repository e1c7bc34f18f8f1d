"""Aggregate functions, for GROUP BY and for windows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sqlglot import exp

from transform_core import types
from transform_core.errors import Refused
from transform_core.expressions.arithmetic import OVERFLOW, calculate
from transform_core.expressions.casts import cast, whole_digits
from transform_core.expressions.coercion import number
from transform_core.expressions.conditions import boolean, choose, comparable
from transform_core.expressions.expression import NULL, Expr, apply, text, verbatim
from transform_core.plan.binding.expression import ExpressionBinder
from transform_core.plan.relations import Call
from transform_core.types import MAX_PRECISION, NUMBERS, TIMES, Kind, Type

_STATISTICS = {"STDDEV": "stddev_samp", "STDDEV_SAMP": "stddev_samp", "STDDEV_POP": "stddev_pop"}
_STATISTICS |= {"VARIANCE": "var_samp", "VAR_SAMP": "var_samp", "VAR_POP": "var_pop"}
_JOINING = ("STRING_AGG", "LISTAGG", "GROUP_CONCAT")
_COLLECTING = ("ARRAY_AGG", "LIST")
NAMES = {
    "COUNT",
    "COUNT_IF",
    "SUM",
    "AVG",
    "MIN",
    "MAX",
    "MEDIAN",
    "BOOL_AND",
    "BOOL_OR",
    *_STATISTICS,
    *_JOINING,
    *_COLLECTING,
}
# Their results would depend on the order in which rows happen to be read.
_ARBITRARY = {"ANY_VALUE", "FIRST", "LAST", "ARG_MIN", "ARG_MAX", "MIN_BY", "MAX_BY"}


@dataclass(frozen=True)
class Measure:
    """Calls, and how their results make the value."""

    calls: tuple[Call, ...]
    finish: Callable[..., Expr] = lambda result: result


def function_of(node: exp.Expr) -> exp.Expr:
    return node.this if isinstance(node, exp.Filter) else node


def is_aggregate(node: exp.Expr) -> bool:
    function = function_of(node)
    return isinstance(function, exp.Anonymous) and function.name.upper() in NAMES | _ARBITRARY


def order_by(terms: Sequence[exp.Expr], values: Sequence[Expr], first: int) -> str:
    """An ORDER BY list over operands that are numbered from `first`. NULL comes last unless it says otherwise."""
    for value in values:
        comparable([value])
    return ", ".join(
        f"{{{first + index}}} {'DESC' if term.args.get('desc') else 'ASC'} "
        f"NULLS {'FIRST' if term.args.get('nulls_first') else 'LAST'}"
        for index, term in enumerate(terms)
    )


def bind_aggregate(node: exp.Expr, binder: ExpressionBinder, window_order: Sequence[exp.Expr] = ()) -> Measure:
    """Without an order of its own, a function that collects values takes its window's."""
    function = function_of(node)
    name, arguments = function.name.upper(), list(function.expressions)
    if name in _ARBITRARY:
        way_out = "Use MIN or MAX, or keep one row with QUALIFY ROW_NUMBER() OVER (… ORDER BY …) = 1."
        raise Refused(f"{name} could give another value each run.", way_out)
    terms = arguments[-1].expressions if arguments and isinstance(arguments[-1], exp.Order) else []
    arguments[-1:] = [arguments[-1].this] if terms else arguments[-1:]
    distinct = bool(arguments) and isinstance(arguments[0], exp.Distinct)
    arguments[:1] = arguments[0].expressions if distinct else arguments[:1]
    counts_rows = name == "COUNT" and not distinct and arguments in ([], [exp.Star()])
    values = [text("")] if counts_rows else [binder.bind(argument) for argument in arguments]
    if not 1 <= len(values) <= (2 if name in _JOINING else 1):
        raise Refused(f"{name} takes one value.", "COMPOSITE_KEY makes one of several." if name == "COUNT" else "")
    keep = binder.condition(node.expression.this) if isinstance(node, exp.Filter) else None
    terms = terms or ([] if distinct else list(window_order))
    sort = [binder.bind(term.this) for term in terms]
    if distinct and any(key.sql != values[0].sql for key in sort):
        raise Refused(f"with DISTINCT, {name} can be ordered only by its value.")

    def call(function: str, value: Expr, type_: Type, extra: str = "", ordered: bool = False) -> Call:
        # A row that FILTER leaves out mustn't fail.
        own = [value, *([] if distinct or not ordered else sort)]
        operands = [choose([keep], [each, NULL]) if keep and each.failures else each for each in own]
        keys = [order_by(terms, sort, 0 if distinct else 1)] if terms else []
        order = f" ORDER BY {', '.join([*keys, '{0}'])}" if ordered else ""
        filter_ = f" FILTER (WHERE {{{len(operands)}}})" if keep else ""
        template = f"{function}({'DISTINCT ' * distinct}{{0}}{extra}{order}){filter_}"
        return Call(
            template, (*operands, *([keep] if keep else [])), type_, function=function.lower(), distinct=distinct
        )

    return _measure(name, values, call, sorts_values=distinct and bool(terms))


def _measure(name: str, values: Sequence[Expr], call: Callable[..., Call], sorts_values: bool) -> Measure:
    value = values[0]
    if name == "COUNT":
        return Measure((call("count", value, types.BIGINT),))
    if name == "COUNT_IF":
        return Measure((call("count", apply("nullif({0}, false)", [boolean(value)], types.BOOLEAN), types.BIGINT),))
    if name in ("BOOL_AND", "BOOL_OR"):
        return Measure((call(name, boolean(value), types.BOOLEAN),))
    if name in ("MIN", "MAX"):
        return Measure((call(name, comparable([value])[0], value.type),))
    if name in _COLLECTING:
        return Measure((call("list", value, types.array(value.type), ordered=True),))
    if name in _JOINING:
        separator = values[1] if len(values) > 1 else text(",")
        if not isinstance(separator.literal, str):
            raise Refused(f"{name}'s separator is text, written out.")
        extra = ", " + verbatim(separator.sql)
        if sorts_values and value.kind != Kind.VARCHAR:
            # Sorted before they become text, or 10 would come before 5.
            template, texts = f"list_aggregate({{0}}, 'string_agg'{extra})", types.array(types.VARCHAR)
            listed = call("list", value, types.array(value.type), ordered=True)
            return Measure((listed,), lambda items: apply(template, [cast(items, texts)], types.VARCHAR))
        return Measure((call("string_agg", cast(value, types.VARCHAR), types.VARCHAR, extra, ordered=True),))
    if name == "MEDIAN" and value.kind in TIMES:
        time = cast(value, types.timestamp(value.type.reads_as))
        return Measure((call("median", time, time.type),))
    if value.kind not in NUMBERS:
        raise Refused(f"{name} takes numbers, and this is {value.type}.", "CAST it to a number.")
    if name in _STATISTICS or (name == "MEDIAN" and value.kind != Kind.DECIMAL):
        return Measure((call(_STATISTICS.get(name, "median"), cast(value, types.DOUBLE), types.DOUBLE),))
    if name == "MEDIAN":
        return _exact_median(value, call)
    total = call(
        "sum", value, value.type if value.kind == Kind.DOUBLE else types.decimal(MAX_PRECISION, value.type.scale)
    )
    if name == "SUM":
        narrowed = value.kind in types.INTEGERS
        return Measure(
            (total,), lambda sum_: apply("CAST({0} AS BIGINT)", [sum_], types.BIGINT, OVERFLOW) if narrowed else sum_
        )

    def average(sum_: Expr, count: Expr) -> Expr:
        quotient = calculate(sum_ if value.kind == Kind.DECIMAL else cast(sum_, types.DOUBLE), "/", count)
        return choose([apply("({0} > 0)", [count], types.BOOLEAN)], [quotient, NULL])

    return Measure((total, call("count", value, types.BIGINT)), average)


def _exact_median(value: Expr, call: Callable[..., Call]) -> Measure:
    """DuckDB's own interpolates through a float."""
    # Halfway between two values takes one more digit.
    scale = min(value.type.scale + 1, MAX_PRECISION)
    finer = types.decimal(min(whole_digits(value.type) + scale, MAX_PRECISION), scale)
    middle = tuple(call("quantile_disc", value, value.type, f", {half}") for half in ("0.5", "-0.5"))
    return Measure(middle, lambda low, high: cast(calculate(calculate(low, "+", high), "*", number("0.5")), finer))
