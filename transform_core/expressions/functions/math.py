"""Numbers."""

from __future__ import annotations

from collections.abc import Callable

from transform_core import types
from transform_core.expressions.arithmetic import OVERFLOW, calculate
from transform_core.expressions.casts import whole_digits
from transform_core.expressions.expression import Expr, apply
from transform_core.expressions.functions.signature import BAD_ARGUMENT, Function, constant
from transform_core.types import INTEGERS, MAX_PRECISION, Kind


def _rounding(name: str) -> Callable[..., Expr]:
    def build(value: Expr, places: Expr | None = None) -> Expr:
        if value.kind in INTEGERS and places is None:
            return value
        type_ = value.type
        if value.kind == Kind.DECIMAL:
            scale = max(0, min(type_.scale, constant(places, "for a DECIMAL, the places") if places else 0))
            type_ = types.decimal(min(MAX_PRECISION, whole_digits(type_) + 1 + scale), scale)
        arguments = [value, places] if places else [value]
        call = f"{name}({{0}}, {{1}})" if places else f"{name}({{0}})"
        return apply(f"CAST({call} AS {type_})", arguments, type_, "" if value.kind == Kind.DOUBLE else OVERFLOW)

    return build


def _real(name: str, summary: str, example: str, fails: str = BAD_ARGUMENT) -> Function:
    return Function(f"{name}(x DOUBLE) DOUBLE", summary, example, fails=fails)


_HAVERSINE = (
    "12742 * asin(sqrt(least(1, pow(sin(radians({2} - {0}) / 2), 2)"
    " + cos(radians({0})) * cos(radians({2})) * pow(sin(radians({3} - {1}) / 2), 2)))) + 0 * ({0} + {1} + {2} + {3})"
)

# fmt: off
FUNCTIONS = [
    Function("ABS(x NUMBER) NUMBER", "Without its sign.", "ABS(-2.5) → 2.5", fails=OVERFLOW),
    Function("SIGN(x NUMBER) INT", "-1, 0 or 1.", "SIGN(-2.5) → -1"),
    Function("ROUND(x NUMBER, places INT?) NUMBER", "Rounded half away from zero.", "ROUND(2.505, 2) → 2.51",
             _rounding("round")),
    Function("TRUNC(x NUMBER, places INT?) NUMBER", "Rounded towards zero.", "TRUNC(-2.59, 1) → -2.5", _rounding("trunc")),
    Function("FLOOR(x NUMBER) NUMBER", "Rounded down.", "FLOOR(-2.5) → -3", _rounding("floor")),
    Function("CEIL|CEILING(x NUMBER) NUMBER", "Rounded up.", "CEIL(9.1) → 10", _rounding("ceil")),
    Function("MOD(x NUMBER, y NUMBER) NUMBER", "The remainder, with the sign of x, as `x % y`.", "MOD(-7, 4) → -3",
             lambda x, y: calculate(x, "%", y)),
    Function("GCD(x BIGINT, y BIGINT) BIGINT", "The greatest common divisor.", "GCD(12, 18) → 6", fails=OVERFLOW),
    Function("LCM(x BIGINT, y BIGINT) BIGINT", "The least common multiple.", "LCM(4, 6) → 12", fails=OVERFLOW),
    Function("XOR(x BIGINT, y BIGINT) BIGINT", "Bitwise exclusive or.", "XOR(6, 3) → 5"),
    Function("BIT_COUNT(x BIGINT) INT", "How many of the 64 bits are set.", "BIT_COUNT(7) → 3"),
    Function("POWER|POW(x DOUBLE, y DOUBLE) DOUBLE", "x to the power of y.", "POWER(2, 10) → 1024", fails=BAD_ARGUMENT),
    _real("SQRT", "The square root.", "SQRT(16) → 4"),
    _real("CBRT", "The cube root.", "CBRT(8) → 2"),
    _real("EXP", "e to the power of x.", "EXP(0) → 1"),
    _real("GAMMA", "The gamma function, which is (x - 1)! for a whole x.", "GAMMA(5) → 24"),
    _real("LGAMMA", "Its natural logarithm.", "LGAMMA(1) → 0"),
    _real("EVEN", "Rounded away from zero, to an even number.", "EVEN(2.9) → 4", ""),
    _real("LN", "The natural logarithm.", "LN(1) → 0"),
    _real("LOG10|LOG", "The logarithm to base 10.", "LOG10(1000) → 3"),
    Function("LOG(base DOUBLE, x DOUBLE) DOUBLE", "The logarithm to any base.", "LOG(2, 4) → 2", fails=BAD_ARGUMENT),
    _real("LOG2", "The logarithm to base 2.", "LOG2(8) → 3"),
    Function("PI() DOUBLE", "π.", "ROUND(PI(), 4) → 3.1416"),
    _real("SIN", "The sine.", "SIN(0) → 0"),
    _real("COS", "The cosine.", "COS(0) → 1"),
    _real("TAN", "The tangent.", "TAN(0) → 0"),
    _real("ASIN", "The inverse sine.", "ASIN(0) → 0"),
    _real("ACOS", "The inverse cosine.", "ACOS(1) → 0"),
    _real("ATAN", "The inverse tangent.", "ATAN(0) → 0"),
    _real("COT", "The cotangent.", "ROUND(COT(PI() / 4), 6) → 1"),
    _real("SINH", "The hyperbolic sine.", "SINH(0) → 0"),
    _real("COSH", "The hyperbolic cosine.", "COSH(0) → 1"),
    _real("TANH", "The hyperbolic tangent.", "TANH(0) → 0"),
    _real("ASINH", "The inverse hyperbolic sine.", "ASINH(0) → 0"),
    _real("ACOSH", "The inverse hyperbolic cosine.", "ACOSH(1) → 0"),
    _real("ATANH", "The inverse hyperbolic tangent.", "ATANH(0) → 0"),
    Function("ATAN2(y DOUBLE, x DOUBLE) DOUBLE", "The angle of a point.", "DEGREES(ATAN2(1, 1)) → 45"),
    _real("DEGREES", "Radians as degrees.", "DEGREES(PI()) → 180", ""),
    _real("RADIANS", "Degrees as radians.", "RADIANS(180) = PI() → true", ""),
    Function("ISNAN(x DOUBLE) BOOLEAN", "Whether it is NaN.", "ISNAN(CAST('NaN' AS DOUBLE)) → true"),
    Function("ISINF(x DOUBLE) BOOLEAN", "Whether it is infinite.", "ISINF(1e308 * 10) → true"),
    Function("ISFINITE(x DOUBLE) BOOLEAN", "Whether it is neither NaN nor infinite.", "ISFINITE(1.5) → true"),
    Function("GEO_DISTANCE(lat1 DOUBLE, lon1 DOUBLE, lat2 DOUBLE, lon2 DOUBLE) DOUBLE",
             "Kilometres along a sphere of radius 6,371 km.", "ROUND(GEO_DISTANCE(0, 0, 0, 90)) → 10008",
             _HAVERSINE, BAD_ARGUMENT),
]
# fmt: on
