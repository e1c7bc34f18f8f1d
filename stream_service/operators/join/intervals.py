"""When the rows of a join that is bounded in time can match nothing more."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators.join.layout import SIDES, TIME_BYTES, of_kind, time_at, time_bytes, times_bytes, times_of
from stream_service.operators.protocol import FOR_EVER, NEVER, OperatorContext, Watermark
from stream_service.state.state import KIND_AT, PREFIX_BYTES, after, partitions_of
from transform_core.formats import binary
from transform_core.plan.relations import IntervalBound

# By partition, the watermarks that it has received from other shards: one for each partition of each source.
RECEIVED = b"w"
# By side: each row is also listed by its time.
TIMERS = (b"l", b"r")


def timer_keys(side: int, keys: pa.Array) -> pa.Array:
    prefixes = of_kind(pc.binary_slice(keys, 0, PREFIX_BYTES), TIMERS[side])
    return binary.joined(prefixes, times_bytes(times_of(keys)), pc.binary_replace_slice(keys, 0, PREFIX_BYTES, b""))


class Intervals:
    """`sources` has, by side, the numbers of the sources that feed it."""

    def __init__(self, bound: IntervalBound, sources: Sequence[Sequence[int]], context: OperatorContext) -> None:
        self._state, self._partitions = context.state, np.array(context.partitions, np.int64)
        # By side, how much later than its own row's the other side's times can be.
        self.reach = ((bound.least, bound.most), (-bound.most, -bound.least))
        self._starts = starts = np.cumsum([0, *context.source_partitions]).tolist()
        self._feeders = [[at for number in own for at in range(starts[number], starts[number + 1])] for own in sources]
        count = max(context.partitions, default=0) + 1
        # By the join's partition, and then by the sources' partitions.
        self._watermarks = np.full((count, starts[-1]), NEVER)
        # By side and partition: no row has an earlier time.
        self._earliest = np.full((len(SIDES), count), FOR_EVER)
        for partition in context.partitions:
            if stored := self._state.get(self._state.prefix(partition, RECEIVED)):
                self._watermarks[partition] = np.frombuffer(stored, "<i8")
            for side, kind in enumerate(TIMERS):
                if first := next(self._state.entries(self._state.prefix(partition, kind)), None):
                    self._earliest[side, partition] = time_at(first[0], PREFIX_BYTES)

    def note(self, watermarks: Sequence[Watermark]) -> None:
        for source, partition, time, received_in in watermarks:
            place = (slice(None) if received_in is None else received_in, self._starts[source] + partition)
            self._watermarks[place] = np.maximum(self._watermarks[place], time)
        for partition in {each.received_in for each in watermarks if each.received_in is not None}:
            stored = self._watermarks[partition].astype("<i8").tobytes()
            self._state.writes[self._state.prefix(partition, RECEIVED)] = stored

    def add(self, side: int, keys: pa.Array) -> None:
        np.minimum.at(self._earliest[side], partitions_of(keys), times_of(keys))
        self._state.writes.update(dict.fromkeys(timer_keys(side, keys).to_pylist(), b""))

    def timers(self) -> list[int]:
        return [
            time + self.reach[side][1]
            for side, own in enumerate(self._earliest.tolist())
            for time in own
            if time < FOR_EVER
        ]

    def due(self, side: int) -> dict[int, int]:
        """The partitions with rows to expire, each with the time before which its rows do."""
        watermarks = self._watermarks[self._partitions][:, self._feeders[1 - side]].min(axis=1).tolist()
        reach, earliest = self.reach[side][1], self._earliest[side].tolist()
        # A row without a time goes at once.
        closed = (min(max(at - reach, NEVER + 1), FOR_EVER) if at > NEVER else NEVER + 1 for at in watermarks)
        return {p: time for p, time in zip(self._partitions.tolist(), closed, strict=True) if earliest[p] < time}

    def expired(self, side: int, has_room: Callable[[], bool]) -> Iterator[bytes]:
        """The keys of such rows, which it no longer lists."""
        due = self.due(side)
        scan = self._state.scanner(TIMERS[side]) if due else None
        for partition, closed in due.items():
            assert scan is not None
            prefix, earliest = self._state.prefix(partition, TIMERS[side]), FOR_EVER
            row_prefix, stop = prefix[:KIND_AT] + SIDES[side], prefix + time_bytes(closed)
            # Starting here, a scan needn't cross what has been deleted.
            for timer, _ in scan(prefix + time_bytes(int(self._earliest[side, partition])), after(prefix)):
                if timer >= stop or not has_room():
                    earliest = time_at(timer, PREFIX_BYTES)
                    break
                self._state.writes[timer] = None
                yield row_prefix + timer[PREFIX_BYTES + TIME_BYTES :]
            self._earliest[side, partition] = earliest
