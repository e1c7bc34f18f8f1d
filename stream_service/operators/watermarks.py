"""The watermarks that have reached each of an operator's partitions, and those that it passes on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stream_service.operators.protocol import Changes, OperatorContext, Watermark
from transform_core.sql.frontier import NEVER

# By partition, the watermarks that it has received from other shards: one for each partition of each sender.
_RECEIVED = b"w"


@dataclass(frozen=True)
class Senders:
    """The numbers of those that feed each of an operator's inputs, and its own if a later operator follows time."""

    by_input: Sequence[Sequence[int]]
    own: int | None


class Watermarks:
    def __init__(self, senders: Senders, context: OperatorContext) -> None:
        self._state, self._partitions, self._own = context.state, list(context.partitions), senders.own
        self._starts = starts = np.cumsum([0, *context.sender_partitions]).tolist()
        self._feeders = [[at for n in own for at in range(starts[n], starts[n + 1])] for own in senders.by_input]
        # By the operator's partition, and then by the senders' partitions.
        self._times = np.full((max(self._partitions, default=0) + 1, starts[-1]), NEVER)
        for partition in self._partitions:
            if stored := self._state.get(self._state.prefix(partition, _RECEIVED)):
                self._times[partition] = np.frombuffer(stored, "<i8")
        self._passed_on = dict.fromkeys(self._partitions, NEVER)
        # By input and partition, the least.
        self.reached = self._least()

    def note(self, watermarks: Sequence[Watermark]) -> None:
        for sender, partition, time, received_in in watermarks:
            place = (slice(None) if received_in is None else received_in, self._starts[sender] + partition)
            self._times[place] = np.maximum(self._times[place], time)
        for partition in {each.received_in for each in watermarks if each.received_in is not None}:
            self._state.writes[self._state.prefix(partition, _RECEIVED)] = (
                self._times[partition].astype("<i8").tobytes()
            )
        self.reached = self._least() if watermarks else self.reached

    def following(self, changes: Changes, unfinished: set[int]) -> Changes:
        """The operator's output, with the watermarks of the partitions in which it has given all that they close."""
        if self._own is None:
            return replace(changes, watermarks=())
        least = {p: min(own[p] for own in self.reached) for p in self._partitions if p not in unfinished}
        moved = {partition: time for partition, time in least.items() if time > self._passed_on[partition]}
        self._passed_on |= moved
        return replace(changes, watermarks=tuple(Watermark(self._own, *each) for each in moved.items()))

    def _least(self) -> list[dict[int, int]]:
        own = self._times[self._partitions]
        return [dict(zip(self._partitions, own[:, at].min(axis=1).tolist(), strict=True)) for at in self._feeders]
