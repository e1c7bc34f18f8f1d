"""When the rows of a join with a window can match nothing more."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import msgspec

from stream_service.runtime.exchange import Watermark
from stream_service.operators.join.layout import NEVER, SIDES, TIME_BYTES, time_bytes, time_of
from stream_service.kafka.records import Surroundings, source_channel
from transform_core.plan.compile import Compiled
from transform_core.plan.relations import IntervalBound
from transform_core.sql.join_programs import JoinPrograms

_WATERMARKS = b"w"
# Each row is also listed under this, its side and its time.
_BY_TIME = b"x"


class Windows:
    def __init__(
        self, window: IntervalBound, compiled: Compiled, programs: JoinPrograms, surroundings: Surroundings
    ) -> None:
        self._state = surroundings.state
        # By side, how much later than its own row's the other side's times can be.
        self.reach = ((window.least, window.most), (-window.most, -window.least))
        self._feeders = [
            [
                (number, partition)
                for number, source in enumerate(compiled.transform.sources)
                if source.id in side.streams
                for partition in range(surroundings.partitions[source_channel(source)])
            ]
            for side in programs.sides
        ]
        stored = msgspec.msgpack.decode(self._state.get(_WATERMARKS) or b"\x90", type=list[Watermark])
        self._watermarks = {(source, partition): time for source, partition, time in stored}
        # No live row is listed before these, so a scan needn't cross what has been deleted.
        self._earliest = [NEVER, NEVER]

    def note(self, watermarks: Sequence[Watermark]) -> None:
        if watermarks:
            self._watermarks |= {(source, partition): time for source, partition, time in watermarks}
            self._state.writes[_WATERMARKS] = msgspec.msgpack.encode([(*at, t) for at, t in self._watermarks.items()])

    def add(self, side: int, key: bytes) -> None:
        time = time_of(key)
        self._earliest[side] = min(self._earliest[side], time)
        self._state.writes[_listing(side, time) + key] = b""

    def expire(self, side: int) -> Iterator[bytes]:
        """The keys of the rows whose windows have closed, which it no longer lists."""
        watermark = min(self._watermarks.get(feeder, NEVER) for feeder in self._feeders[1 - side])
        closed = max(watermark - self.reach[side][1], NEVER + 1) if watermark > NEVER else NEVER + 1
        if self._earliest[side] < closed:
            scan = self._state.scanner(_BY_TIME + SIDES[side])
            for listed, _ in scan(_listing(side, self._earliest[side]), _listing(side, closed)):
                self._state.writes[listed] = None
                yield listed[2 + TIME_BYTES :]
            self._earliest[side] = closed


def _listing(side: int, time: int) -> bytes:
    return _BY_TIME + SIDES[side] + time_bytes(time)
