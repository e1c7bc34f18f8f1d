"""When the rows of a join that is bounded in time can match nothing more."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import repeat

import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators.join.layout import SIDES, of_kind, times_of
from stream_service.operators.protocol import Awaited, OperatorContext
from stream_service.operators.watermarks import Senders, Watermarks
from stream_service.state.state import PREFIX_BYTES
from stream_service.state.timers import Timers, times_bytes
from transform_core.formats import binary
from transform_core.plan.relations import IntervalBound
from transform_core.sql.frontier import FOR_EVER, NEVER, FrontierProgram

# By side: each row is also listed by its time.
_TIMERS = (b"l", b"r")


def timer_keys(side: int, keys: pa.Array) -> pa.Array:
    prefixes = of_kind(pc.binary_slice(keys, 0, PREFIX_BYTES), _TIMERS[side])
    return binary.joined(prefixes, times_bytes(times_of(keys)), pc.binary_replace_slice(keys, 0, PREFIX_BYTES, b""))


class Intervals:
    def __init__(self, bound: IntervalBound, senders: Senders, context: OperatorContext) -> None:
        self._state, self.watermarks = context.state, Watermarks(senders, context)
        # By side, how much later than its own row's the other side's times can be.
        self.reach = ((bound.least, bound.most), (-bound.most, -bound.least))
        self._frontiers = [FrontierProgram(time.frontier).at for time in bound.times]
        self._timers = [Timers(context.state, kind, context.partitions) for kind in _TIMERS]

    def add(self, side: int, keys: pa.Array) -> None:
        self._timers[side].set(timer_keys(side, keys), repeat(b""))

    def awaited(self) -> list[Awaited]:
        return [
            Awaited(self._frontiers[1 - side], time + self.reach[side][1])
            for side, timers in enumerate(self._timers)
            for time in timers.earliest
        ]

    def due(self, side: int) -> dict[int, int]:
        """The partitions with rows to expire, each with the time before which its rows do."""

        def closed(watermark: int) -> int:
            # A row without a time goes at once.
            if (frontier := self._frontiers[1 - side](watermark)) <= NEVER:
                return NEVER + 1
            return min(max(frontier - self.reach[side][1], NEVER + 1), FOR_EVER)

        return self._timers[side].due({p: closed(time) for p, time in self.watermarks.reached[1 - side].items()})

    def expired(self, side: int, has_room: Callable[[], bool]) -> Iterator[bytes]:
        """The keys of such rows, which it no longer lists."""
        for timer in self._timers[side].fire(self.due(side), lambda _: has_room()):
            yield self._state.prefix(timer.partition, SIDES[side]) + timer.name
