"""Reads a shard's source partitions in step by event time, so that a backlog doesn't pile up as open windows.

Only a partition that has more to fetch holds the others back. Their records then wait here, and they fetch no more.
Each batch that goes on has one stretch of time from all partitions, so that it touches few windows.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from stream_service.kafka.records import Piece, Records
from stream_service.runtime.source import Source
from transform_core.formats import binary
from transform_core.limits import MIB
from transform_core.sql.frontier import FOR_EVER, NEVER

# Of the records' values, with about what their other columns take. If more wait, the earliest go on all the same.
_BATCH_BYTES, _WAITING_BYTES = 8 * MIB, 48 * MIB
_BYTES_BESIDE_A_VALUE = 80


@dataclass
class _Run:
    """One partition's records of a fetch, from `start` on."""

    records: Records
    start: int
    # By record: the latest time of its partition by then, and its size.
    reached: np.ndarray
    sizes: np.ndarray


@dataclass
class _Input:
    source: Source
    # By partition: the latest time that has been fetched, how far the last fetch moved that, and what waits.
    latest: dict[int, int]
    strides: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))
    runs: defaultdict[int, deque[_Run]] = field(default_factory=lambda: defaultdict(deque))

    def add(self, records: Records) -> None:
        times = self.source.times_of(records) if len(records) else np.zeros(0, np.int64)
        sizes = binary.sizes(records.values) + _BYTES_BESIDE_A_VALUE
        partitions, starts, counts = np.unique(records.partitions, return_index=True, return_counts=True)
        places = dict(
            zip(partitions.tolist(), zip(starts.tolist(), (starts + counts).tolist(), strict=True), strict=True)
        )
        for partition in records.ends:
            start, stop = places.get(partition, (0, 0))
            reached = np.maximum(np.maximum.accumulate(times[start:stop]), self.latest[partition])
            if len(timed := reached[reached > NEVER]):
                self.latest[partition], self.strides[partition] = int(timed[-1]), int(timed[-1] - timed[0])
            self.runs[partition].append(_Run(records, start, reached, sizes[start:stop]))

    def take(self, horizon: int) -> Records | None:
        """Those up to this time."""
        pieces, ends = list[Piece](), dict[int, int]()
        for partition, runs in self.runs.items():
            while runs:
                run = runs[0]
                count = int(np.searchsorted(run.reached, horizon, "right"))
                pieces += [Piece(run.records, slice(run.start, run.start + count))] * bool(count)
                if count < len(run.reached):
                    run.start, run.reached, run.sizes = run.start + count, run.reached[count:], run.sizes[count:]
                    ends |= {partition: int(run.records.offsets[run.start])} if count else {}
                    break
                ends[partition] = runs.popleft().records.ends[partition]
        return self.source.joined(pieces, ends) if ends else None


class InStep:
    """For the sources that follow event time, by channel."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._inputs = {name: _Input(s, dict(s.event_time.latest)) for name, s in sources.items() if s.event_time}

    def __contains__(self, channel: str) -> bool:
        return channel in self._inputs

    def waiting(self, channel: str) -> set[int]:
        """The partitions whose records wait."""
        return {partition for partition, runs in self._inputs[channel].runs.items() if runs}

    def level(
        self, fetched: Mapping[str, Records], unread: Mapping[str, Collection[int]]
    ) -> Iterator[tuple[str, Records]]:
        """The records that are due now. `unread` has the partitions with more to fetch."""
        if not any(unread.values()) and not any(map(self.waiting, self._inputs)):
            # What is known of their times goes stale. That holds the others back only until a partition's next fetch.
            yield from fetched.items()
            return
        for channel, records in fetched.items():
            self._inputs[channel].add(records)
        # The others may be a fetch ahead, so that partitions which are about level never wait for each other.
        reaches = (own.latest[p] + own.strides[p] for name, own in self._inputs.items() for p in unread[name])
        for horizon in self._horizons(min(reaches, default=FOR_EVER)):
            for channel, own in self._inputs.items():
                if (due := own.take(horizon)) is not None:
                    yield channel, due

    def _horizons(self, last: int) -> list[int]:
        """One for each batch."""
        runs = [run for own in self._inputs.values() for runs in own.runs.values() for run in runs]
        if sum(int(run.sizes.sum()) for run in runs) <= _BATCH_BYTES:
            return [last]
        times = np.concatenate([run.reached for run in runs])
        order = np.argsort(times, kind="stable")
        times, sizes = times[order], np.cumsum(np.concatenate([run.sizes for run in runs])[order])
        if sizes[-1] > _WAITING_BYTES:
            last = max(last, int(times[np.searchsorted(sizes, sizes[-1] - _WAITING_BYTES)]))
        cuts = times[np.searchsorted(sizes, np.arange(_BATCH_BYTES, sizes[-1], _BATCH_BYTES))]
        return [*cuts[cuts < last].tolist(), last]
