"""Instants and local times, and the zones that lead from one to the other.

Both are DuckDB's TIMESTAMP, an instant in UTC. Only the compiler tells them apart, by their type's `clock`.
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache

from transform_core import types
from transform_core.errors import Refused
from transform_core.expressions import json_sql
from transform_core.expressions.casts import cast, try_cast
from transform_core.expressions.constants import holds, is_valid
from transform_core.expressions.expression import Expr, Try, apply, in_template, splice
from transform_core.expressions.notes import Change, Doubt
from transform_core.formats.zones import fixed_offset, is_abbreviation, why_no_zone
from transform_core.sql.engine import Engine
from transform_core.types import Clock, Kind, Type

OUT_OF_RANGE = "the time is out of range"

_HAS_ZONE = r"\d:\d\d?(:\d\d?)?([.,]\d*)?\s*[-+A-Za-z]|[Zz]\s*$"
_NAME_A_PLACE = "Name a place, such as 'Europe/London', or an offset, such as '+01:00'."
_UNTOLD = Doubt(
    "this time was read from text, and whether that had an offset can't be told here.",
    "Write CAST(… AS TIMESTAMPTZ) around it if it is an instant, or CAST(… AS TIMESTAMP) if it is a local time.",
)


def written_cast(value: Expr, to: Type, tries: bool) -> Expr:
    """CAST or TRY_CAST as a statement writes it. Text gives an instant if it has a zone, and else a local time."""
    convert = try_cast if tries else cast
    if isinstance(value.literal, str) and to.kind == Kind.TIMESTAMP:
        return convert(value, types.TIMESTAMP if re.search(_HAS_ZONE, value.literal) else to)
    if not value.type.holds(Kind.VARCHAR, Kind.JSON):
        return convert(value, to)
    result = convert(value, to.with_clock(lambda clock: Clock.AS_WRITTEN if clock == Clock.LOCAL else clock))
    if result.type.clock != Clock.AS_WRITTEN:
        return result
    text = json_sql.as_text(value) if value.kind == Kind.JSON else value
    lacks_zone = splice(f"NOT regexp_matches({{0}}, {in_template(_HAS_ZONE)})", [text], types.BOOLEAN)
    return result.knowing(is_local=Try(type=types.BOOLEAN, operands=(lacks_zone,)))


def like(result: Expr, time: Expr) -> Expr:
    """A time that was computed from another, and so is an instant if that is."""
    return replace(result, type=types.timestamp(time.type.reads_as)).knowing(is_local=time.facts.is_local)


def at_time_zone(zone: Expr, time: Expr) -> Expr:
    """An instant's local time, or a local time's instant."""
    if time.type.clock == Clock.LOCAL:
        return to_instant(time, zone).noting(Change.AT_TIME_ZONE)
    if time.type.clock == Clock.INSTANT:
        return to_local(time, zone)
    if (is_local := time.facts.is_local) is None:
        return to_local(time, zone).noting(_UNTOLD)
    operands = [time, _checked(zone), is_local]
    template = f"CASE WHEN {{2}} THEN {_shift(zone, to_local=False)} ELSE {_shift(zone, to_local=True)} END"
    result = apply(template, operands, time.type, _failure(zone))
    return result.knowing(is_local=splice("(NOT {0})", [is_local], types.BOOLEAN)).noting(Change.AT_TIME_ZONE)


def to_local(instant: Expr, zone: Expr) -> Expr:
    return _shifted(instant, zone, to_local=True)


def to_instant(local: Expr, zone: Expr) -> Expr:
    return _shifted(local, zone, to_local=False)


def convert_zone(time: Expr, source: Expr, target: Expr) -> Expr:
    converted = to_local(to_instant(time, source), target)
    is_utc = isinstance(target.literal, str) and fixed_offset(target.literal) == 0
    return cast(converted, types.TIMESTAMP) if is_utc else converted


def _shifted(time: Expr, zone: Expr, to_local: bool) -> Expr:
    type_ = types.LOCAL_TIMESTAMP if to_local else types.TIMESTAMP
    result = apply(_shift(zone, to_local), [time, _checked(zone)], type_, _failure(zone))
    return result if zone.reads else result.knowing(rises_with=time, changes_zone=True)


def _shift(zone: Expr, to_local: bool) -> str:
    """A template over the time {0} and the zone {1}."""
    by_place = f"CAST(timezone({{1}}, {'CAST({0} AS TIMESTAMPTZ)' if to_local else '{0}'}) AS TIMESTAMP)"
    sign = "+" if to_local else "-"
    if isinstance(zone.literal, str):
        offset = fixed_offset(zone.literal)
        return by_place if offset is None else f"({{0}} {sign} to_seconds({offset}))"
    # A zone that DuckDB doesn't know would fail its whole batch, even inside TRY.
    by_offset = f"{{0}} {sign} to_seconds(CAST(weir_utc_offset({{1}}) AS INT))"
    return f"CASE WHEN list_contains({_places()}, lower({{1}})) THEN {by_place} ELSE {by_offset} END"


def _failure(zone: Expr) -> str:
    unknown = "the zone is unknown or names several, or "
    return OUT_OF_RANGE if isinstance(zone.literal, str) else unknown + OUT_OF_RANGE


def _checked(zone: Expr) -> Expr:
    if not isinstance(name := zone.literal, str):
        return zone.noting(Change.ZONE_ABBREVIATIONS)
    winter, summer = (f"TIMESTAMP '2020-{month}-01'" for month in ("01", "07"))
    duckdb_knows_it = is_valid(f"timezone({zone.sql}, {winter})")
    if (offset := fixed_offset(name)) is not None:
        agrees = (f"epoch({time}) - epoch(timezone({zone.sql}, {time})) = {offset}" for time in (winter, summer))
        return zone.noting(Change.ZONE_ABBREVIATIONS) if duckdb_knows_it and not all(map(holds, agrees)) else zone
    if not duckdb_knows_it:
        raise Refused(f"{why_no_zone(name)}.", _NAME_A_PLACE)
    is_place = holds(f"list_contains({_places()}, lower({zone.sql}))")
    return zone if is_place else zone.noting(Doubt(f"{why_no_zone(name)}.", _NAME_A_PLACE))


@cache
def _places() -> str:
    """SQL for a list of their names, and UTC, which is too common to look up as an abbreviation."""
    names = Engine().run("SELECT lower(name) FROM pg_timezone_names() ORDER BY 1").column(0).to_pylist()
    return f"string_split('utc {' '.join(name for name in names if not is_abbreviation(name))}', ' ')"
