"""Tells the cron expressions that Weir 0.1 fired at other times than cron does."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from itertools import takewhile

from batch.cron import DAY, RANGE, VALUES, WEEKDAY, split, times

_START = datetime(2023, 12, 31, 23, 59)


def fires_at_other_times(cron: str) -> bool:
    """Raises ValueError for one that can no longer be read."""
    now = split(cron)
    times(cron, _START)
    if _was_erratic(now):
        return True
    before = [[_as_read_before(term, index) for term in terms] for index, terms in enumerate(now)]
    # A day and a weekday were alternatives unless one was a plain `*`. In cron, it need only start with one.
    for index, other in ((DAY, WEEKDAY), (WEEKDAY, DAY)):
        if "*" in now[index]:
            before[index] = ["*"]
        elif "*" not in now[other]:
            before[index] = [term.replace("*", _whole(index)) for term in before[index]]
    return before != now and _sample(before) != _sample(now)


def _was_erratic(fields: list[list[str]]) -> bool:
    """A step in a range that goes round, and a month's nth or last weekday beside other days, followed no rule."""
    ranges = (match for terms in fields for term in terms if (match := RANGE.fullmatch(term)))
    if any(int(match[1]) > int(match[2]) and int(match[3] or 1) > 1 for match in ranges):
        return True
    is_nth = [bool(re.search("[L#]", term)) for term in fields[WEEKDAY]]
    return any(is_nth) and (not all(is_nth) or "*" not in fields[DAY])


def _as_read_before(term: str, field: int) -> str:
    """`5/2` ended at Saturday, and a range of one value, such as `9-9`, was the whole field."""
    term = re.sub(r"^([0-9]+)/", rf"\1-{VALUES[field][-1]}/", term).replace("-L", "-31")
    if match := RANGE.fullmatch(term):
        first, last = (int(end) % 7 if field == WEEKDAY else int(end) for end in match.group(1, 2))
        if first == last:
            return f"{_whole(field)}/{match[3] or 1}"
    return term


def _whole(field: int) -> str:
    return f"{VALUES[field][0]}-{VALUES[field][-1]}"


def _sample(fields: list[list[str]]) -> list[list[datetime]]:
    """The times on one day, and the days in four years."""
    minute, hour, *days = (",".join(terms) for terms in fields)
    spans = {f"{minute} {hour} * * *": timedelta(days=1), f"0 0 {' '.join(days)}": timedelta(days=1461)}
    return [list(takewhile((_START + span).__ge__, times(cron, _START))) for cron, span in spans.items()]
