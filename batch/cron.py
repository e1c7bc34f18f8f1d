"""Cron expressions, read by cronsim as Debian's cron reads them, with a few spellings from other schedulers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import datetime

from cronsim import CronSim, CronSimError

# The values of each field: minute, hour, day, month and weekday.
VALUES = (range(60), range(24), range(1, 32), range(1, 13), range(7))
DAY, MONTH, WEEKDAY = 2, 3, 4
# A term's first and last value, and its step.
RANGE = re.compile(r"([0-9]+)-([0-9]+)(?:/([1-9][0-9]*))?")

_NAMES = {
    MONTH: ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"),
    WEEKDAY: ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"),
}


def times(cron: str, start: datetime, reverse: bool = False) -> Iterator[datetime]:
    """Those after or before `start`, within 50 years. Raises ValueError for what isn't a cron expression."""
    fields = [",".join(_in_debians_spelling(term, index) for term in terms) for index, terms in enumerate(split(cron))]
    try:
        return CronSim(" ".join(fields), start, reverse)
    except CronSimError as error:
        if re.fullmatch(r"3[01](,3[01])*", fields[DAY]) and "day-of-month" in str(error):
            # None of its months is that long.
            return iter(())
        raise ValueError(str(error).lower()) from None


def split(cron: str) -> list[list[str]]:
    """The terms of each field, with numbers for the names of months and weekdays."""
    fields = cron.upper().split()
    if len(fields) != len(VALUES):
        raise ValueError("wrong number of fields")
    for index, names in _NAMES.items():
        for name, number in zip(names, VALUES[index], strict=True):
            fields[index] = fields[index].replace(name, str(number))
    return [
        ["*"] if field == "?" and index in (DAY, WEEKDAY) else field.split(",") for index, field in enumerate(fields)
    ]


def _in_debians_spelling(term: str, field: int) -> str:
    """Rewrites `L5` (the last Friday), `1-5#2`, `25-L`, and a range that goes round, such as `22-2` or `FRI-MON`."""
    if field == WEEKDAY and re.fullmatch(r"L[0-9]", term):
        return f"{term[1]}L"
    term, mark, nth = (term.replace("-L", "-31") if field == DAY else term).partition("#")
    if match := RANGE.fullmatch(term):
        first, last, values = int(match[1]), int(match[2]), VALUES[field]
        # Sunday is also 7.
        if (first > last or nth) and last in values and (first in values or (field, first) == (WEEKDAY, 7)):
            numbers = range(first, last + 1 + len(values) * (first > last), int(match[3] or 1))
            return ",".join(f"{values[(number - values.start) % len(values)]}{mark}{nth}" for number in numbers)
    return term + mark + nth
