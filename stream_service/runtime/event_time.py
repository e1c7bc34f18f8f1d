"""A source's event time, in each of its partitions."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import pairwise

import numpy as np

from stream_service.operators.join.layout import microseconds
from stream_service.operators.protocol import NEVER, Reasons
from stream_service.state.state import State
from transform_core.formats.scalars import EPOCH
from transform_core.formats.stream import Decoded
from transform_core.objects import Stream

EVENT_TIME = b"t"
# A partition's latest time and its watermark, which stays where it is if max_lateness is raised.
TIMES = struct.Struct("<qq")

_DAY = 86_400_000_000


class EventTime:
    """In microseconds. Lateness is judged within a partition, so it doesn't depend on how partitions interleave."""

    def __init__(self, stream: Stream, partitions: Sequence[int], state: State) -> None:
        self._name = stream.time_column
        self._column = [column.name for column in stream.columns].index(stream.time_column or "")
        self._lateness = (stream.max_lateness_ms or 0) * 1000
        self._state = state
        self._latest: dict[int, int] = {}
        self.watermarks: dict[int, int] = {}
        stored = state.get_many([state.prefix(partition, EVENT_TIME) for partition in partitions])
        for partition, times in zip(partitions, stored, strict=True):
            self._latest[partition], self.watermarks[partition] = TIMES.unpack(times) if times else (NEVER, NEVER)

    def screen(
        self, decoded: Decoded, partitions: np.ndarray, timestamps: np.ndarray
    ) -> tuple[Reasons, dict[int, int]]:
        """Reasons for the records that are late or far ahead, and by partition the latest time of the others."""
        times, reasons = microseconds(decoded.arrays[self._column]), {}
        times[decoded.unusable] = NEVER
        # One wrong clock would otherwise make every later record late.
        for index in np.flatnonzero(times > timestamps * 1000 + _DAY).tolist():
            reasons[index] = f"{self._name} is {_shown(times[index])}, over a day ahead of the Kafka timestamp"
            times[index] = NEVER
        bounds = [0, *(np.flatnonzero(np.diff(partitions)) + 1).tolist(), len(times)]
        own, reached = partitions[bounds[:-1]].tolist(), np.empty_like(times)
        for start, end in pairwise(bounds):
            np.maximum.accumulate(times[start:end], out=reached[start:end])
        before = np.repeat([(self._latest[p], self.watermarks[p]) for p in own], np.diff(bounds), axis=0)
        reached = np.maximum(reached, before[:, 0])
        watermarks = np.maximum(reached - self._lateness, before[:, 1])
        for index in np.flatnonzero((times > NEVER) & (times < watermarks)).tolist():
            time, latest = _shown(times[index]), _shown(reached[index])
            reasons[index] = f"late: {self._name} is {time}, and its partition is already at {latest}"
        return reasons, dict(zip(own, reached[np.array(bounds[1:]) - 1].tolist(), strict=True))

    def would_pass(self, times: Mapping[int, int], timers: Sequence[int]) -> bool:
        """Whether advancing to these times takes a watermark past one of the timers."""
        return any(self.watermarks[p] <= timer < time - self._lateness for p, time in times.items() for timer in timers)

    def advance(self, times: Mapping[int, int]) -> dict[int, int]:
        """The new watermarks, of the partitions that this moves."""
        moved = {}
        for partition, time in times.items():
            if time > self._latest[partition]:
                self._latest[partition] = time
                moved[partition] = self.watermarks[partition] = max(time - self._lateness, self.watermarks[partition])
                self._state.writes[self._state.prefix(partition, EVENT_TIME)] = TIMES.pack(time, moved[partition])
        return moved


def _shown(time: int) -> str:
    return f"{(EPOCH + timedelta(microseconds=int(time))).isoformat()}Z"
