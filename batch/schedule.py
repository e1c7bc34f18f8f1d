"""When a batch transform runs by itself: by cron, or whenever a source changes."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from batch.cron import times
from transform_core.errors import Refused
from transform_core.types import Frozen

_FORMS = "Write on_change, or five cron fields and perhaps a zone, as in 0 2 * * * Europe/Paris."


class Schedule(Frozen):
    # None stands for on_change.
    cron: str | None = None
    zone: str = "UTC"

    def __str__(self) -> str:
        return f"{self.cron} {self.zone}" if self.cron else "on_change"

    def last_due(self, now: datetime) -> datetime:
        """The latest time, up to now, that it stood for.

        Set hours go by the wall clock: one that a change of clocks repeats counts once, and one that it skips is made
        up for just after.
        """
        assert self.cron
        zone, is_hourly = ZoneInfo(self.zone), self.cron.split()[1].startswith("*")
        # Around a change of clocks, local times and instants aren't in the same order.
        offsets = [(now + timedelta(hours=hours)).astimezone(zone).utcoffset() or timedelta() for hours in (-3, 3)]
        wall, found = now.replace(tzinfo=None, second=1, microsecond=0), list[datetime]()
        try:
            earlier = times(self.cron, wall + max(offsets), reverse=True)
        except ValueError as error:
            raise Refused(f"{self.cron} isn't a schedule: {error}.", _FORMS) from None
        for local in earlier:
            instants = [local.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)]
            real = [instant for instant in instants if instant.astimezone(zone).replace(tzinfo=None) == local]
            found += [instant for instant in (real if is_hourly else instants[:1]) if instant <= now]
            if found and local <= wall + min(offsets):
                return max(found)
        raise Refused(f"{self.cron} never comes.", _FORMS)


def read_schedule(text: str) -> Schedule:
    words = text.split()
    if [word.lower() for word in words] == ["on_change"]:
        return Schedule()
    schedule = Schedule(cron=" ".join(words[:5]), zone=" ".join(words[5:]) or "UTC")
    if len(words) not in (5, 6) or not schedule.zone[0].isalpha():
        raise Refused(f"{text} isn't a schedule.", _FORMS)
    try:
        schedule.last_due(datetime.now(UTC))
    except (ZoneInfoNotFoundError, OSError, ValueError):
        raise Refused(f"there is no time zone {schedule.zone}.", _FORMS) from None
    return schedule
