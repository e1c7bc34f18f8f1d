"""STRPTIME and STRFTIME, where a format names a zone."""

from __future__ import annotations

import re
from datetime import datetime

from transform_core import types
from transform_core.expressions import lambdas, times
from transform_core.expressions.casts import attempt
from transform_core.expressions.expression import Expr, apply, splice, text
from transform_core.expressions.notes import Change
from transform_core.types import Clock

_NOT_IN_FORMAT = "the text isn't in that format"
# A code, a run of spaces, or one other character.
_PIECE = re.compile(r"%-?.|\s+|.", re.DOTALL)
# What DuckDB takes for each code that isn't one number.
_READS = dict.fromkeys(("%a", "%A", "%b", "%B", "%h"), "[A-Za-z]+") | {"%p": "[AaPp][Mm]", "%%": "%"}
_READS |= dict.fromkeys(("%c", "%x", "%X", "%T"), r"[\d :-]*\d") | {"%z": r"(?:Z|[+-][\d:]+)", "%Z": r"[\w/+:-]+"}
_FINITE = (
    f"lambda parsed: CASE WHEN isinf(parsed) THEN greatest(least(parsed, TIMESTAMP '{datetime.max}'), "
    f"TIMESTAMP '{datetime.min}') ELSE parsed END"
)


def parse(written: Expr, format_: Expr) -> Expr:
    """An instant if the format has a zone, and else a local time."""
    if "%Z" in _pieces(format_):
        return lambdas.let(written, lambda shared: _parse_with_zone(shared, format_))
    return _parse("strptime", written, format_, _NOT_IN_FORMAT)


def try_parse(written: Expr, format_: Expr) -> Expr:
    if "%Z" in _pieces(format_):
        return attempt(written, lambda operand: parse(operand, format_))
    return _parse("try_strptime", written, format_)


def write(time: Expr, format_: Expr) -> Expr:
    pieces = _pieces(format_)
    plain = apply("strftime({0}, {1})", [time, format_], types.VARCHAR)
    if "%Z" not in pieces or time.type.clock == Clock.LOCAL:
        return plain
    in_utc = text("".join("UTC" if piece == "%Z" else piece for piece in pieces))
    named = apply("strftime({0}, {1})", [time, in_utc], types.VARCHAR).noting(Change.ZONE_IN_STRFTIME)
    if time.type.clock == Clock.INSTANT:
        return named
    if not time.facts.is_local:
        return plain
    return splice("CASE WHEN NOT {2} THEN {0} ELSE {1} END", [named, plain, time.facts.is_local], types.VARCHAR)


def _pieces(format_: Expr) -> list[str]:
    return _PIECE.findall(str(format_.literal))


def _parse(function: str, written: Expr, format_: Expr, fails: str = "") -> Expr:
    type_ = types.TIMESTAMP if "%z" in _pieces(format_) else types.LOCAL_TIMESTAMP
    template = f"list_transform([CAST({function}({{0}}, {{1}}) AS TIMESTAMP)], {_FINITE})[1]"
    result = apply(template, [written, format_], type_, fails)
    is_finite = isinstance(written.literal, str) and "infinity" not in written.literal.lower()
    return result if is_finite else result.noting(Change.INFINITY_IN_STRPTIME)


def _parse_with_zone(written: Expr, format_: Expr) -> Expr:
    """DuckDB reads the text with UTC in its zone's place, and the zone is then applied as by AT TIME ZONE."""
    pieces = _pieces(format_)
    before = "".join(map(_pattern, pieces[: pieces.index("%Z")]))
    pattern = text(rf"(?s)^(\s*{before})([A-Za-z+-][\w/+:-]*)(.*)")
    in_utc = "regexp_extract({0}, {1}, 1) || 'UTC' || regexp_extract({0}, {1}, 3)"
    template = f"CAST(strptime({in_utc}, {{2}}) AS TIMESTAMP)"
    time = apply(template, [written, pattern, format_], types.TIMESTAMP, _NOT_IN_FORMAT)
    if "%z" in pieces:
        # An offset says it all, whichever zone the name beside it means.
        return time.noting(Change.ZONE_ABBREVIATIONS)
    return times.to_instant(time, apply("regexp_extract({0}, {1}, 2)", [written, pattern], types.VARCHAR))


def _pattern(piece: str) -> str:
    if piece.startswith("%"):
        return _READS.get(piece, r"\d+")
    return r"\s+" if piece.isspace() else re.escape(piece)
