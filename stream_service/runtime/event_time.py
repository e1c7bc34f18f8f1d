"""A source's event time, in each of its partitions."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import pairwise

import numpy as np

from stream_service.operators.protocol import Awaited, Reasons
from stream_service.state.state import State
from stream_service.state.timers import microseconds
from transform_core.formats.scalars import EPOCH
from transform_core.formats.stream import Decoded
from transform_core.objects import Stream
from transform_core.sql.frontier import FOR_EVER, NEVER

EVENT_TIME = b"t"
# A partition's latest time and its watermark, which stays where it is if max_lateness is raised.
TIMES = struct.Struct("<qq")

_DAY = 86_400_000_000


class EventTime:
    """In microseconds. Lateness is judged within a partition, so it doesn't depend on how partitions interleave."""

    def __init__(self, stream: Stream, partitions: Sequence[int], state: State) -> None:
        self._name = stream.time_column
        # None for Kafka's timestamp.
        self.column = next((n for n, column in enumerate(stream.columns) if column.name == stream.time_column), None)
        self._lateness = (stream.max_lateness_ms or 0) * 1000
        self._state, self._most_ahead = state, FOR_EVER if stream.is_time_screened else _DAY
        self.latest: dict[int, int] = {}
        self.watermarks: dict[int, int] = {}
        stored = state.get_many([state.prefix(partition, EVENT_TIME) for partition in partitions])
        for partition, times in zip(partitions, stored, strict=True):
            self.latest[partition], self.watermarks[partition] = TIMES.unpack(times) if times else (NEVER, NEVER)

    def times_of(self, decoded: Decoded, timestamps: np.ndarray) -> tuple[np.ndarray, Reasons]:
        """Each record's, and reasons for those that are far ahead. One without a usable time counts as long past."""
        times = timestamps * 1000 if self.column is None else microseconds(decoded.arrays[self.column])
        times[decoded.unusable], reasons = NEVER, {}
        # One wrong clock would otherwise make every later record late.
        for index in np.flatnonzero(times > timestamps * 1000 + self._most_ahead).tolist():
            reasons[index] = f"{self._name} is {_shown(times[index])}, over a day ahead of the Kafka timestamp"
            times[index] = NEVER
        return times, reasons

    def screen(
        self, decoded: Decoded, partitions: np.ndarray, timestamps: np.ndarray
    ) -> tuple[Reasons, dict[int, int]]:
        """Reasons for the records that are late or far ahead, and by partition the latest time of the others."""
        times, reasons = self.times_of(decoded, timestamps)
        bounds = [0, *(np.flatnonzero(np.diff(partitions)) + 1).tolist(), len(times)]
        own, reached = partitions[bounds[:-1]].tolist(), np.empty_like(times)
        for start, end in pairwise(bounds):
            np.maximum.accumulate(times[start:end], out=reached[start:end])
        before = np.repeat([(self.latest[p], self.watermarks[p]) for p in own], np.diff(bounds), axis=0)
        reached = np.maximum(reached, before[:, 0])
        watermarks = np.maximum(reached - self._lateness, before[:, 1])
        for index in np.flatnonzero((times > NEVER) & (times < watermarks)).tolist():
            time, latest = _shown(times[index]), _shown(reached[index])
            reasons[index] = f"late: {self._name} is {time}, and its partition is already at {latest}"
        return reasons, dict(zip(own, reached[np.array(bounds[1:]) - 1].tolist(), strict=True))

    def would_pass(self, times: Mapping[int, int], awaited: Sequence[Awaited]) -> bool:
        """Whether advancing to these times takes a watermark past one that is awaited."""
        moves = {(self.watermarks[partition], time - self._lateness) for partition, time in times.items()}
        return any(each.is_passed_between(*move) for move in moves for each in set(awaited))

    def advance(self, times: Mapping[int, int]) -> dict[int, int]:
        """The new watermarks, of the partitions that this moves."""
        moved = {}
        for partition, time in times.items():
            if time > self.latest[partition]:
                self.latest[partition] = time
                moved[partition] = self.watermarks[partition] = max(time - self._lateness, self.watermarks[partition])
                self._state.writes[self._state.prefix(partition, EVENT_TIME)] = TIMES.pack(time, moved[partition])
        return moved


def _shown(time: int) -> str:
    return f"{(EPOCH + timedelta(microseconds=int(time))).isoformat()}Z"
