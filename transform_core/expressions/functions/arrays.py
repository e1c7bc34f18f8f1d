"""Arrays. Positions count from 1, and from the end if negative."""

from __future__ import annotations

from transform_core import limits, types
from transform_core.errors import Refused
from transform_core.expressions import lambdas
from transform_core.expressions.arithmetic import OVERFLOW, calculate
from transform_core.expressions.casts import cast
from transform_core.expressions.coercion import assign, unify
from transform_core.expressions.conditions import boolean
from transform_core.expressions.expression import Expr, apply, as_test, placeholders, splice
from transform_core.expressions.functions.signature import BAD_ARGUMENT, Function, Lambda
from transform_core.expressions.functions.strings import TOO_LONG, bounded
from transform_core.types import NUMBERS, Kind

_TOO_MANY = f"the array would be over the limit of {limits.BUILT_ELEMENTS:,} elements"


def array_of(*values: Expr) -> Expr:
    elements = unify(values)
    type_ = types.array(elements[0].type if elements else types.NULL)
    return splice(f"[{placeholders(len(elements))}]", elements, type_)


def _transform(array: Expr, function: Lambda) -> Expr:
    names, body = function([array.type.item, types.BIGINT])
    return splice(_with_lambda("list_transform", names), [array, body], types.array(body.type))


def _filter(array: Expr, function: Lambda) -> Expr:
    names, body = function([array.type.item, types.BIGINT])
    return splice(_with_lambda("list_filter", names), [array, as_test(boolean(body))], array.type)


def _reduce(array: Expr, function: Lambda) -> Expr:
    names, body = function([array.type.item, array.type.item])
    step = assign(body, array.type.item)
    if step is None or len(names) < 2:
        raise Refused(f"the lambda must take two values of type {array.type.item}, and give another.")
    template = f"CASE WHEN len({{0}}) > 0 THEN {_with_lambda('list_reduce', names)} END"
    return lambdas.let(array, lambda shared: splice(template, [shared, step], array.type.item))


def _with_lambda(function: str, parameters: list[str]) -> str:
    """A template over the array {0} and the lambda's body {1}."""
    return f"{function}({{0}}, lambda {', '.join(parameters)}: {{1}})"


def _sum(array: Expr) -> Expr:
    item = array.type.item
    if item.kind not in NUMBERS:
        raise Refused(f"an array of {item} has no sum.", "CAST it to an array of numbers.")
    type_ = {Kind.DOUBLE: item, Kind.DECIMAL: types.decimal(38, item.scale)}.get(item.kind, types.BIGINT)
    return apply(f"CAST(list_sum({{0}}) AS {type_})", [array], type_, OVERFLOW)


def _average(array: Expr) -> Expr:
    def divide(values: Expr) -> Expr:
        return calculate(_sum(values), "/", apply("CAST(list_count({0}) AS BIGINT)", [values], types.BIGINT))

    return lambdas.let(array, divide)


def _join(array: Expr, separator: Expr) -> Expr:
    joined = "array_to_string({0}, {1})"
    if separator.literal is None:
        # DuckDB takes only a constant separator. So put one before each element, and cut the first off.
        joined = "array_to_string(list_transform({0}, lambda part: {1} || part), '')[length({1}) + 1:]"
    template = bounded("len({0}) * (strlen({1}) - 8)", joined)
    return apply(template, [cast(array, types.array(types.VARCHAR)), separator], types.VARCHAR, TOO_LONG)


def _flatten(array: Expr) -> Expr:
    if array.type.item.kind != Kind.ARRAY:
        raise Refused(
            f"FLATTEN takes an array of arrays, and this is {array.type}.", "UNNEST turns an array into rows."
        )
    return apply("flatten({0})", [array], array.type.item)


def _series(name: str) -> str:
    return bounded("({1} - {0}) // {2}", f"{name}({{0}}, {{1}}, {{2}})", limits.BUILT_ELEMENTS, "BIGINT[]")


# fmt: off
FUNCTIONS = [
    Function("LIST_VALUE(value T...) T[]", "An array, as `[a, b]`.", "LIST_VALUE(1, 2) → [1,2]", array_of),
    Function("ARRAY_LENGTH|LENGTH|LEN|CARDINALITY(array T[]) BIGINT", "The number of elements.",
             "ARRAY_LENGTH([4, 5]) → 2"),
    Function("LIST_EXTRACT|ARRAY_EXTRACT|ELEMENT_AT(array T[], position BIGINT) T",
             "One element or NULL, as `array[position]`.", "LIST_EXTRACT([4, 5], -1) → 5"),
    Function("LIST_SLICE|ARRAY_SLICE|SLICE(array T[], first BIGINT, last BIGINT) T[]", "As `array[first:last]`.",
             "LIST_SLICE([4, 5, 6], 2, 3) → [5,6]", fails=BAD_ARGUMENT),
    Function("LIST_CONTAINS|ARRAY_CONTAINS|LIST_HAS|CONTAINS(array T[], value T) BOOLEAN", "Whether it holds the value.",
             "LIST_CONTAINS([4, 5], 5) → true"),
    Function("LIST_POSITION|ARRAY_POSITION(array T[], value T) INT", "Where the value first occurs, or NULL.",
             "LIST_POSITION([4, 5], 5) → 2"),
    Function("LIST_HAS_ANY|ARRAY_HAS_ANY(array T[], others T[]) BOOLEAN", "Whether the two share an element.",
             "LIST_HAS_ANY([4, 5], [5, 6]) → true"),
    Function("LIST_HAS_ALL|ARRAY_HAS_ALL(array T[], others T[]) BOOLEAN", "Whether it holds all the others.",
             "LIST_HAS_ALL([4, 5], [5, 6]) → false"),
    Function("LIST_CONCAT|ARRAY_CONCAT|ARRAY_CAT(array T[]...) T[]", "One after another, skipping NULL.",
             "LIST_CONCAT([4], [5]) → [4,5]"),
    Function("LIST_APPEND|ARRAY_APPEND(array T[], value T) T[]", "With a value at the end.", "LIST_APPEND([4], 5) → [4,5]"),
    Function("LIST_PREPEND|ARRAY_PREPEND(value T, array T[]) T[]", "With a value at the start.",
             "LIST_PREPEND(3, [4]) → [3,4]"),
    Function("ARRAY_REMOVE(array T[], value T) T[]", "Without the value.", "ARRAY_REMOVE([4, 5, 4], 4) → [5]",
             "list_filter({0}, lambda kept: kept IS DISTINCT FROM {1})"),
    Function("LIST_DISTINCT|ARRAY_DISTINCT(array T[]) T[]", "The different elements but NULL, in ascending order.",
             "LIST_DISTINCT([5, 4, 5]) → [4,5]", "list_sort(list_distinct({0}))"),
    Function("ARRAY_UNION(array T[], others T[]) T[]", "The different elements of both, in ascending order.",
             "ARRAY_UNION([5, 4], [5, 6]) → [4,5,6]", "list_sort(list_distinct({0} || {1}))"),
    Function("LIST_INTERSECT|ARRAY_INTERSECT(array T[], others T[]) T[]", "The shared elements, in ascending order.",
             "LIST_INTERSECT([4, 5], [5, 6]) → [5]", "list_sort(list_intersect({0}, {1}))"),
    Function("ARRAY_EXCEPT(array T[], others T[]) T[]", "The different elements not among the others, ascending.",
             "ARRAY_EXCEPT([4, 5], [5, 6]) → [4]",
             "list_filter(list_sort(list_distinct({0})), lambda kept: NOT list_contains({1}, kept))"),
    Function("LIST_SORT|ARRAY_SORT(array T[], order ORDER?) T[]", "Sorted, `'ASC'` or `'DESC'`, with NULL last.",
             "LIST_SORT([5, 4]) → [4,5]"),
    Function("LIST_REVERSE|ARRAY_REVERSE(array T[]) T[]", "Backwards.", "LIST_REVERSE([4, 5]) → [5,4]"),
    Function("LIST_MIN|ARRAY_MIN(array T[]) T", "The least element.", "LIST_MIN([5, 4]) → 4"),
    Function("LIST_MAX|ARRAY_MAX(array T[]) T", "The greatest element.", "LIST_MAX([5, 4]) → 5"),
    Function("LIST_SUM|ARRAY_SUM(array T[]) NUMBER", "The sum.", "LIST_SUM([1.5, 2]) → 3.5", _sum),
    Function("LIST_AVG|ARRAY_AVG(array T[]) NUMBER", "The average.", "LIST_AVG([1.5, 2]) → 1.75", _average),
    Function("ARRAY_TO_STRING|ARRAY_JOIN(array T[], separator VARCHAR) VARCHAR", "The elements joined, skipping NULL.",
             "ARRAY_TO_STRING([4, 5], '-') → \"4-5\"", _join),
    Function("FLATTEN(arrays T[]) T", "One array from an array of arrays.", "FLATTEN([[4], [5, 6]]) → [4,5,6]", _flatten),
    Function("LIST_TRANSFORM|ARRAY_TRANSFORM|TRANSFORM(array T[], change LAMBDA) ANY[]",
             "With each element changed. A second parameter is the position.",
             "LIST_TRANSFORM([4, 5], x -> x * 2) → [8,10]", _transform),
    Function("LIST_FILTER|ARRAY_FILTER|FILTER(array T[], keep LAMBDA) T[]", "The elements that meet a condition.",
             "LIST_FILTER([4, 5], lambda x: x > 4) → [5]", _filter),
    Function("LIST_REDUCE|ARRAY_REDUCE(array T[], fold LAMBDA) T", "The elements folded into one, or NULL for none.",
             "LIST_REDUCE([4, 5], (a, b) -> a * b) → 20", _reduce),
    Function("RANGE(start BIGINT, stop BIGINT, step BIGINT=1) BIGINT[]", "The numbers up to, but without, the stop.",
             "RANGE(1, 3) → [1,2]", _series("range"), f"{_TOO_MANY}, or the step is 0"),
    Function("GENERATE_SERIES(start BIGINT, stop BIGINT, step BIGINT=1) BIGINT[]", "The numbers up to the stop.",
             "GENERATE_SERIES(1, 3) → [1,2,3]", _series("generate_series"), f"{_TOO_MANY}, or the step is 0"),
]
# fmt: on
