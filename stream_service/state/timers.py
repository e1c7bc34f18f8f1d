"""Entries that are listed by an event time, so that those which a frontier has passed are found at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_service.state.state import PREFIX_BYTES, State, after, partitions_of
from transform_core.formats import binary
from transform_core.sql.frontier import FOR_EVER, NEVER

TIME_BYTES = 8


class Timer(NamedTuple):
    partition: int
    time: int
    name: bytes
    value: bytes


class Timers:
    """Those of one kind. A key has the time, in microseconds, and then a name."""

    def __init__(self, state: State, kind: bytes, partitions: Sequence[int]) -> None:
        self._state, self._kind = state, kind
        # By partition: none has an earlier time.
        self._earliest = np.full(max(partitions, default=0) + 1, FOR_EVER)
        for partition in partitions:
            if first := next(state.entries(state.prefix(partition, kind)), None):
                self._earliest[partition] = time_at(first[0], PREFIX_BYTES)

    def keys(self, partitions: np.ndarray, times: np.ndarray, names: pa.Array) -> pa.Array:
        return binary.joined(self._state.prefixes(partitions, self._kind), times_bytes(times), names)

    def set(self, keys: pa.Array, values: Iterable[bytes], are_new: bool = False) -> None:
        times = binary.read_fixed(keys, PREFIX_BYTES, ">u8") ^ np.uint64(2**63)
        np.minimum.at(self._earliest, partitions_of(keys), times.astype(np.uint64).view(np.int64))
        listed = keys.to_pylist()
        self._state.created.update([key for key in listed if key not in self._state.writes] if are_new else ())
        self._state.writes.update(zip(listed, values, strict=False))

    def cancel(self, keys: pa.Array) -> None:
        self._state.writes.update(dict.fromkeys(keys.to_pylist()))

    @property
    def earliest(self) -> list[int]:
        """Of each partition that has any."""
        return [time for time in self._earliest.tolist() if time < FOR_EVER]

    def earliest_in(self, partition: int) -> int:
        return int(self._earliest[partition])

    def due(self, frontiers: Mapping[int, int]) -> dict[int, int]:
        """Of these partitions' frontiers, those that have passed a timer."""
        earliest = self._earliest.tolist()
        return {partition: frontier for partition, frontier in frontiers.items() if earliest[partition] < frontier}

    def fire(self, frontiers: Mapping[int, int], has_room: Callable[[int], bool]) -> Iterator[Timer]:
        """Deletes and gives those that are due, each partition's in order, while there is room for one of that time."""
        due, writes = self.due(frontiers), self._state.writes
        scan = self._state.scanner(self._kind) if due else None
        for partition, frontier in sorted(due.items()):
            assert scan is not None
            prefix, earliest = self._state.prefix(partition, self._kind), FOR_EVER
            # Starting here, a scan needn't cross what has been deleted.
            for key, value in scan(prefix + time_bytes(int(self._earliest[partition])), after(prefix)):
                if (time := time_at(key, PREFIX_BYTES)) >= frontier or not has_room(time):
                    earliest = time
                    break
                writes[key] = None
                yield Timer(partition, time, key[PREFIX_BYTES + TIME_BYTES :], value)
            self._earliest[partition] = earliest


def time_bytes(microseconds: int) -> bytes:
    """Bytes that sort as the times do."""
    return (min(max(microseconds, NEVER), FOR_EVER) + 2**63).to_bytes(TIME_BYTES)


def times_bytes(microseconds: np.ndarray) -> pa.Array:
    return binary.fixed((microseconds.astype(np.uint64) + np.uint64(2**63)).astype(">u8"))


def time_at(key: bytes, place: int) -> int:
    return int.from_bytes(key[place : place + TIME_BYTES]) - 2**63


def microseconds(timestamps: pa.Array) -> np.ndarray:
    """Of times or dates. NULL counts as long past."""
    times: np.ndarray = timestamps.cast(pa.timestamp("us")).cast(pa.int64()).fill_null(NEVER).to_numpy().copy()
    return times
