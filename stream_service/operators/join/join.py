"""The join itself. A batch's left changes meet the right rows, then its right changes meet the left rows.

It takes both sides' keyed rows, and gives typed pairs. Too many pairs for one transaction come in chunks.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators.join import layout
from stream_service.operators.join.backlog import Backlog, Bookmark
from stream_service.operators.join.chunk import Chunk, Met
from stream_service.operators.join.conditions import Conditions
from stream_service.operators.join.intervals import Intervals
from stream_service.operators.join.layout import JOIN_KEY_AT, MATCHES, SIDES
from stream_service.operators.join.pairs import Pairs, SideLayout
from stream_service.operators.join.side_changes import NetChanges, SideChanges
from stream_service.operators.protocol import Awaited, Changes, Operator, OperatorContext
from stream_service.operators.watermarks import Senders
from stream_service.state.timers import time_at, time_bytes
from transform_core.formats import binary
from transform_core.sql.join_programs import JoinPrograms

# No time or row id starts with this.
_AFTER_ALL_ROWS = b"\xff"


class Join(Operator):
    def __init__(
        self,
        programs: JoinPrograms,
        layouts: Sequence[SideLayout],
        senders: Senders | None,
        context: OperatorContext,
    ) -> None:
        bound = programs.join.window
        self._state, self._join = context.state, programs.join
        self._conditions = Conditions(programs, layouts, context.report)
        self._intervals = Intervals(bound, senders, context) if bound and senders else None
        self._backlog = Backlog(context.state, context.partitions)

    @property
    def unfinished(self) -> set[int]:
        due = [self._intervals.due(side) for side in range(len(SIDES))] if self._intervals else []
        return self._backlog.partitions.union(*due)

    def awaited(self) -> Sequence[Awaited]:
        return self._intervals.awaited() if self._intervals else ()

    def process(self, changes: Changes) -> Changes:
        chunk = self._new_chunk()
        if self._intervals:
            self._intervals.watermarks.note(changes.watermarks)
        sides = binary.read_fixed(changes.keys, 0, "S1")
        for side in (side for side, name in enumerate(SIDES) if name in sides):
            net = self.net_changes(side, changes.where(sides == SIDES[side]))
            if not self._backlog.partitions:
                own = SideChanges(side, net, self._state)
                net = own.net.pick(np.arange(self._meet(own, chunk), len(own.keys)))
            if len(net.keys):
                self._backlog.add(side, net)
        return self._output(chunk)

    def resume(self) -> Changes:
        """A join key that is half done goes first, alone."""
        chunk = self._new_chunk()
        group, bookmark = self._backlog.marked() or (None, None)
        if group:
            self._backlog.mark(group, None)
        for side in [bookmark.side] if bookmark else range(len(SIDES)):
            if len((net := self._backlog.waiting(side, group)).keys):
                own = SideChanges(side, net, self._state)
                finished = self._meet(own, chunk, bookmark)
                self._backlog.remove(side, own.keys[:finished])
                if finished < len(own.keys):
                    break
        self._backlog.refresh()
        return self._output(chunk)

    def net_changes(self, side: int, changes: Changes) -> NetChanges:
        causes, positions, ids = changes.origins
        prefixes = self._state.prefixes(changes.partitions, SIDES[side])
        keys = binary.joined(prefixes, pc.binary_replace_slice(changes.keys, 0, 1, b""), ids)
        return NetChanges.of(keys, causes, binary.joined(MATCHES.pack(0), positions, changes.values))

    def _new_chunk(self) -> Chunk:
        return Chunk(self._conditions, self._join, self._state, self._intervals)

    def _output(self, chunk: Chunk) -> Changes:
        # The watermarks came after the changes that still wait.
        for side in range(len(SIDES)) if self._intervals and not self._backlog.partitions else ():
            chunk.expire(side)
        pairs = Pairs.chained(chunk.output)
        pairs = pairs and self._conditions.without_witnesses(pairs)
        output = self._conditions.typed(pairs) if pairs else replace(Changes.no_keyed_rows(), columns=[])
        return self._intervals.watermarks.following(output, self.unfinished) if self._intervals else output

    def _meet(self, changes: SideChanges, chunk: Chunk, bookmark: Bookmark | None = None) -> int:
        """Pairs one side's changes with the other's rows until the chunk is full. Gives how many are finished."""
        side, weights, room = changes.side, changes.weights, chunk.room
        times = layout.times_of(changes.keys).tolist() if self._intervals else []
        least, most = self._intervals.reach[side] if self._intervals else (0, 0)
        resumes_at, scan = bookmark and bookmark.other_key, self._state.scanner(SIDES[1 - side])
        if bookmark:
            changes.resume(bookmark.matches)
        met: list[Met] = []
        for group, start, stop, first, end in self._ranges(changes, times):
            for key, entry in scan(resumes_at or start, stop):
                low, high, size = first, end, len(key) + len(entry)
                if times:
                    time = time_at(key, len(group))
                    low = bisect_left(times, time - most, first, end)
                    high = bisect_right(times, time - least, low, end)
                if bookmark and key == resumes_at:
                    low = first + bookmark.change
                cost = weights[high] - weights[low] + (high - low) * size
                if cost >= room and (cut := changes.filling(low, high, size, room)) < high:
                    chunk.add(changes, [*met, (key, entry, low, cut)], end, first)
                    self._backlog.mark(group, Bookmark(side, key, cut - first, changes.matches[first:end].tolist()))
                    return first
                met.append((key, entry, low, high))
                room -= cost
        chunk.room = room
        chunk.add(changes, met, len(changes.keys), len(changes.keys))
        return len(changes.keys)

    def _ranges(self, changes: SideChanges, times: Sequence[int]) -> list[tuple[bytes, bytes, bytes, int, int]]:
        """For each join key that can match: that, where the other side has its rows, and which changes have it."""
        matchable = binary.sizes(changes.groups) > JOIN_KEY_AT
        other: pa.Array = layout.of_kind(changes.groups.filter(matchable), SIDES[1 - changes.side])
        groups = starts = other.to_pylist()
        firsts, ends = changes.bounds[:-1][matchable].tolist(), changes.bounds[1:][matchable].tolist()
        if self._intervals:
            least, most = self._intervals.reach[changes.side]
            starts = [group + time_bytes(times[at] + least) for group, at in zip(groups, firsts, strict=True)]
            stops = [group + time_bytes(times[end - 1] + most + 1) for group, end in zip(groups, ends, strict=True)]
        else:
            stops = binary.joined(other, _AFTER_ALL_ROWS).to_pylist()
        return list(zip(groups, starts, stops, firsts, ends, strict=True))
