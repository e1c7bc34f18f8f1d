"""The last hour of each streaming transform's counters, for the console's plots."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stream_service.query.status import Status

_KEPT_SECONDS = 3600


@dataclass(frozen=True)
class Sample:
    # In seconds since 1970.
    at: float
    read: int
    written: int
    problems: int
    lag: int


class Samples:
    def __init__(self) -> None:
        self._series: dict[str, deque[Sample]] = {}

    def take(self, status: Status) -> None:
        """Of all transforms, so that those which are gone are forgotten."""
        self._series = {row["name"]: self.extended(row) for row in status.transforms}

    def extended(self, row: Mapping[str, Any]) -> deque[Sample]:
        """A transform's samples, with one more for its row of the status."""
        series, now = self._series.setdefault(row["name"], deque()), time.time()
        if row["lag"] is not None and not (series and now - series[-1].at < 1):
            series.append(Sample(now, row["read"], row["written"], row["problems_ever"], row["lag"]))
        while series and series[0].at < now - _KEPT_SECONDS:
            series.popleft()
        return series
