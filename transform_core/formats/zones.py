"""Time zones as text names them: by an offset, by an abbreviation, or by a place."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

# By hours east of UTC. DuckDB goes by Java's old ids instead, in which BST is Bangladesh and PST has a summer time.
_ABBREVIATIONS = {
    -10: "HST",
    -9: "AKST HDT",
    -8: "AKDT PST",
    -7: "MST PDT",
    -6: "MDT",
    -5: "EST",
    -4: "EDT",
    -3.5: "NST",
    -3: "ADT ART BRT",
    -2.5: "NDT",
    0: "GMT UCT UT UTC WET Z",
    1: "CET MET WAT WEST",
    2: "CAT CEST EET MEST SAST",
    3: "EAT EEST IDT MSK",
    5: "PKT",
    7: "ICT WIB",
    8: "AWST HKT PHT SGT WITA",
    9: "JST KST WIT",
    9.5: "ACST",
    10: "AEST CHST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_SECONDS = {name: int(hours * 3600) for hours, names in _ABBREVIATIONS.items() for name in names.split()}
_AMBIGUOUS = {"ACT", "AMT", "AST", "BST", "CDT", "CST", "ECT", "GST", "IST", "SST"}
_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])([01]\d|2[0-3]|\d(?!\d))(?::?([0-5]\d)(?::([0-5]\d))?)?", re.ASCII)
_COUNTRIES = {"PRC", "ROC", "ROK"}


def fixed_offset(zone: str) -> int | None:
    """Seconds east of UTC, if the zone is an offset or the abbreviation of one."""
    if not (match := _OFFSET.fullmatch(zone.upper())):
        return _SECONDS.get(zone.upper())
    sign, hours, minutes, seconds = match.groups("0")
    return (int(hours) * 3600 + int(minutes) * 60 + int(seconds)) * (-1 if sign == "-" else 1)


def is_abbreviation(zone: str) -> bool:
    """Whether a name in a zone database is an abbreviation, and not a place's."""
    return len(zone) == 3 and zone.upper() not in _COUNTRIES


def why_no_zone(zone: str) -> str:
    return f"{zone} names several time zones" if zone.upper() in _AMBIGUOUS else f"{zone} isn't a known time zone"


def instant_of(local: datetime, zone: str) -> datetime:
    """In UTC, when a zone's clocks show a time. As in DuckDB, one that they repeat or skip is the later instant."""
    if (offset := fixed_offset(zone)) is not None:
        return local - timedelta(seconds=offset)
    if (name := _places().get(zone.lower())) is None:
        raise ValueError(f"has no one meaning, as {why_no_zone(zone)}")
    return max(local - (ZoneInfo(name).utcoffset(local.replace(fold=fold)) or timedelta()) for fold in (0, 1))


@cache
def _places() -> dict[str, str]:
    # `available_timezones` lists some machines' own zone too, and passes over the files that it fails to open.
    names = files("tzdata").joinpath("zones").read_text().split()
    return {name.lower(): name for name in names if not is_abbreviation(name)}
