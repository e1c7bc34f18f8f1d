"""Numbers, dates and booleans as people write them. Each function gives every reading that a text has."""

from __future__ import annotations

import calendar
import re
from contextlib import suppress
from datetime import date

from transform_core.formats.scalars import BOOLEANS

# A reading's JSON text, by the convention that it assumes: a decimal mark, an order of day and month, or "" for none.
Readings = dict[str, str]

# Full-width characters, the typographic minus and apostrophe, and no-break spaces.
_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "\u2212\u2019\xa0\u202f\u2009", "-'   "
)
_SIGNED = re.compile(r"\((.+)\)|-(.+)|(.+)-|\+?(.+)", re.DOTALL)
_NUMBERS = {
    mark: re.compile(
        rf"(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{group} '])(?:\d{{3}}\2)*\d{{3}})(?:[{mark}](\d*))?([eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, group in ((".", ","), (",", "."))
}
_MONTHS = {name.lower(): n for names in (calendar.month_name, calendar.month_abbr) for n, name in enumerate(names)}
_MONTHS["sept"] = 9
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(\d{1,4}|[a-z]+)(?:st|nd|rd|th)?[-/. ]+(\d\d?|[a-z]+)(?:st|nd|rd|th)?[-/., ]+(\d{1,4})"
    r"(?:(?:t|,? +)(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(?:([ap])\.?m\.?)? ?(z|utc|gmt|[+-]\d\d(?::?\d\d)?)?)?",
    re.ASCII,
)


def boolean(text: str) -> Readings:
    value = BOOLEANS.get(text.lower())
    return {} if value is None else {"": "true" if value else "false"}


def number(text: str) -> Readings:
    signed = _SIGNED.fullmatch(text.translate(_ASCII))
    if not signed:
        return {}
    sign = "" if signed[4] else "-"
    readings = {}
    for mark, pattern in _NUMBERS.items():
        if match := pattern.fullmatch(signed[signed.lastindex or 0]):
            whole = re.sub(r"\D", "", match[1]).lstrip("0") or "0"
            readings[mark] = sign + whole + (f".{match[3]}" if match[3] else "") + (match[4] or "")
    return readings


def moment(text: str) -> Readings:
    """A date, perhaps with a time of day. A two-digit year has no reading."""
    match = _DATE.fullmatch(text.translate(_ASCII).lower())
    if not match:
        return {}
    first, second, third, hour, minutes, half, zone = match.groups()
    if half and not 1 <= int(hour) <= 12:
        return {}
    time = ""
    if hour:
        hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
        time = f"T{hours:02}{minutes}{'Z' if zone and zone.isalpha() else zone or ''}"
    if first.isdigit() and len(first) == 4:
        orders = {"": (first, second, third)}
    elif first.isalpha() or second.isalpha():
        orders = {"": (third, first, second) if first.isalpha() else (third, second, first)}
    else:
        orders = {"day first": (third, second, first), "month first": (third, first, second)}
    readings = {}
    for order, (year, month, day) in orders.items():
        with suppress(ValueError):
            if len(year) == 4:
                readings[order] = f'"{date(int(year), _MONTHS.get(month) or int(month), int(day))}{time}"'
    return readings


def day(text: str) -> Readings:
    return moment(re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text))
