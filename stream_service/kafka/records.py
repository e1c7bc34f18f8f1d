"""What operators take and give."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from stream_service.runtime.problems import Problem
from stream_service.state.state import State
from transform_core.formats import binary
from transform_core.formats.binary import Values
from transform_core.objects import Stream

TARGET = "target"
PROBLEMS = "problems"
POSITIONS = "positions"
JOIN = "join"
CANDIDATES = "candidates"
# The target's topic, for the task that copies it to a table.
SINK = "sink"

# A Kafka batch of one record is at most this much longer than its key and value.
FRAMING_BYTES = 61 + 32


# A record's key, value and timestamp.
Entry = tuple[bytes | None, bytes | None, int]


@dataclass(frozen=True)
class Records:
    """Consecutive records of one partition. `end` is the offset to read next, past any transaction markers."""

    topic: str
    partition: int
    keys: pa.Array
    values: pa.Array
    offsets: np.ndarray
    timestamps: np.ndarray
    end: int
    # Set, in milliseconds, on no records when the partition is idle, and its event time should follow this.
    clock: int | None = None

    @classmethod
    def of(cls, topic: str, partition: int, entries: Sequence[Entry], start: int) -> Records:
        keys, values, timestamps = zip(*entries, strict=True) if entries else ((), (), ())
        columns = (binary.column(keys), binary.column(values), np.arange(start, start + len(entries)))
        return cls(topic, partition, *columns, np.array(timestamps, np.int64), start + len(entries))

    def __len__(self) -> int:
        return len(self.offsets)

    def split(self, count: int) -> tuple[Records, Records]:
        """The first `count` records, and the rest."""
        middle = int(self.offsets[count]) if count < len(self) else self.end
        return self._part(slice(count), middle), self._part(slice(count, None), self.end)

    def split_at(self, offset: int) -> tuple[Records, Records]:
        return self.split(int(np.searchsorted(self.offsets, offset)))

    def where(self, wanted: Sequence[bool]) -> Records:
        rows = np.flatnonzero(wanted)
        keys, values = self.keys.take(rows), self.values.take(rows)
        return replace(self, keys=keys, values=values, offsets=self.offsets[rows], timestamps=self.timestamps[rows])

    def problems(self, reasons: Mapping[int, str]) -> list[Problem]:
        rows = np.array(sorted(reasons), np.int64)
        columns = (self.keys.take(rows), self.values.take(rows), self.offsets[rows], self.timestamps[rows], rows)
        return [
            Problem(reasons[row], key, value, self.topic, self.partition, offset, timestamp, retryable=True)
            for key, value, offset, timestamp, row in zip(*(column.tolist() for column in columns), strict=True)
        ]

    def _part(self, part: slice, end: int) -> Records:
        columns = (self.keys[part], self.values[part], self.offsets[part], self.timestamps[part])
        return Records(self.topic, self.partition, *columns, end, self.clock)


@dataclass(frozen=True)
class Send:
    """Records for one partition of a channel: a topic, by its role in a transform."""

    channel: str
    partition: int
    keys: pa.Array
    values: pa.Array
    timestamps: np.ndarray

    @classmethod
    def of(cls, channel: str, partition: int, keys: Values | None, values: Values, timestamps: ArrayLike) -> Send:
        """They may have no keys, and one timestamp for all."""
        keys = pa.nulls(len(values), pa.binary()) if keys is None else binary.column(keys)
        times = np.broadcast_to(np.asarray(timestamps, np.int64), len(values))
        return cls(channel, partition, keys, binary.column(values), times)

    def __len__(self) -> int:
        return len(self.values)


@dataclass
class Step:
    """What commits together: output, problem records, and the input position after them."""

    position: int
    sends: list[Send] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    read: int = 0
    skipped_tombstones: int = 0
    # How many more rows the state holds.
    state_rows: int = 0
    # A source partition's watermark in microseconds, if it has moved.
    watermark: int | None = None
    # Whether this ends a rebuild.
    rebuilt: bool = False
    # In a retry: the problem topic's offset after this step, and the problem records that it took and passed over.
    retried_to: int = 0
    retried: int = 0
    outdated: int = 0


Steps = Generator[Step, None, None]


@dataclass(frozen=True)
class Accepts:
    """What the target's topic takes. The defaults are those of a topic that Weir creates on a default broker."""

    record_bytes: int = 1_048_588
    ahead_ms: int = 2**63 - 1
    behind_ms: int = 2**63 - 1


@dataclass(frozen=True)
class Surroundings:
    """What an operator knows of where it runs."""

    partition: int
    partitions: Mapping[str, int]
    state: State
    target: Accepts = Accepts()
    # The last that the task sent, in microseconds.
    watermark: int | None = None


class Operator(Protocol):
    def process(self, records: Records) -> Steps:
        """Usually one step, computed when it is asked for. Work too large for a transaction comes in several."""


def source_channel(stream: Stream) -> str:
    return f"source.{stream.id}"


def entries(records: Records | Send) -> Iterator[Entry]:
    return zip(records.keys.to_pylist(), records.values.to_pylist(), records.timestamps.tolist(), strict=True)
