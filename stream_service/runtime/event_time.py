"""One source partition's event time, for a join with a window."""

from __future__ import annotations

from datetime import timedelta

import numpy as np
import pyarrow as pa

from stream_service.operators.calc import Batch
from stream_service.operators.join.layout import NEVER
from stream_service.state.state import State
from transform_core.formats.scalars import EPOCH
from transform_core.objects import Stream

_LATEST = b"t"
_DAY = 86_400_000_000


class EventTime:
    """Lateness is judged within the partition, so it doesn't depend on how partitions interleave."""

    def __init__(self, stream: Stream, state: State, watermark: int | None) -> None:
        self._name = stream.time_column
        self._column = [column.name for column in stream.columns].index(stream.time_column or "")
        self._lateness = (stream.max_lateness_ms or 0) * 1000
        self._state = state
        # Windows up to here have closed, and stay closed if max_lateness has been raised since.
        self._closed = NEVER if watermark is None else watermark

    def screen(self, batch: Batch) -> int:
        """Gives reasons to the records that are late or far ahead, and returns the latest time of the others."""
        times = microseconds(batch.decoded.arrays[self._column])
        times[batch.decoded.unusable] = NEVER
        # One wrong clock would otherwise make every later record late.
        for index in np.flatnonzero(times > batch.timestamps * 1000 + _DAY).tolist():
            batch.reasons[index] = f"{self._name} is {_shown(times[index])}, over a day ahead of the Kafka timestamp"
            times[index] = NEVER
        latest = np.maximum.accumulate(np.maximum(times, self._latest()))
        watermarks = np.maximum(latest - self._lateness, self._closed)
        for index in np.flatnonzero((times > NEVER) & (times < watermarks)).tolist():
            reached = _shown(latest[index])
            batch.reasons[index] = (
                f"late: {self._name} is {_shown(times[index])}, and its partition is already at {reached}"
            )
        return int(latest[-1])

    def advance(self, time: int) -> int | None:
        """The new watermark, if this moves it."""
        if time <= self._latest():
            return None
        self._state.writes[_LATEST] = str(time).encode()
        return max(time - self._lateness, self._closed)

    def _latest(self) -> int:
        return int(self._state.get(_LATEST) or NEVER)


def microseconds(timestamps: pa.Array) -> np.ndarray:
    """A NULL time can match nothing, so it counts as long past."""
    times: np.ndarray = timestamps.cast(pa.int64()).fill_null(NEVER).to_numpy().copy()
    return times


def _shown(time: int) -> str:
    return f"{(EPOCH + timedelta(microseconds=int(time))).isoformat()}Z"
