"""The join itself. A batch's left changes meet the right rows, then its right changes meet the left rows.

Too many pairs for one transaction are committed in chunks. The position stays before the batch meanwhile, and
a bookmark in the state lets a successor read the same batch and go on from the same pair.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

import msgspec
import pyarrow as pa

from stream_service.runtime.exchange import read_changes
from stream_service.operators.join.side_changes import Changes, net
from stream_service.operators.join.chunk import Chunk, Met
from stream_service.operators.join.layout import MOVES, SIDES, time_bytes, time_of
from stream_service.streaming.join.pairs import Pairs
from stream_service.operators.join.intervals import Windows
from stream_service.kafka.records import Records, Steps, Surroundings
from transform_core.formats import binary
from transform_core.plan.compile import Compiled
from transform_core.sql.join_programs import JoinPrograms

_BOOKMARK = b"b"
_EXPIRING = len(SIDES)


class Bookmark(msgspec.Struct, array_like=True):
    """Where a batch's last chunk stopped: at a row of the other side, before one of its join key's changes."""

    start: int
    end: int
    side: int = 0
    other: bytes = b""
    change: int = 0
    # How many rows each of that join key's changes has matched so far.
    matches: list[int] = []


class Match:
    def __init__(self, compiled: Compiled, surroundings: Surroundings) -> None:
        assert compiled.join is not None
        programs, window = JoinPrograms(compiled.plan, compiled.join), compiled.join.window
        self._state = surroundings.state
        self._windows = Windows(window, compiled, programs, surroundings) if window else None
        self._chunk = Chunk(
            Pairs(compiled, programs, surroundings), compiled.join.keeps_unmatched, self._state, self._windows
        )
        stored = self._state.get(_BOOKMARK)
        self._interrupted = msgspec.msgpack.decode(stored, type=Bookmark) if stored else None
        self._gathered: list[Records] = []

    def process(self, records: Records) -> Steps:
        if bookmark := self._interrupted:
            earlier, records = records.split_at(bookmark.end)
            self._gathered.append(earlier)
            if records.end < bookmark.end:
                return
            gathered, self._gathered, self._interrupted = self._gathered, [], None
            yield from self._batch(gathered, bookmark, chunked=True)
        start = int(records.offsets[0]) if len(records) else records.end
        yield from self._batch([records], Bookmark(start, records.end), chunked=False)

    def _batch(self, parts: Sequence[Records], resumed: Bookmark, chunked: bool) -> Steps:
        read = [read_changes(records, MOVES) for records in parts]
        if self._windows:
            self._windows.note([watermark for _, own in read for watermark in own])
        moves = net(pa.concat_tables(table for table, _ in read))
        for side in range(resumed.side, _EXPIRING + 1):
            begun = resumed if side == resumed.side else Bookmark(resumed.start, resumed.end, side)
            for bookmark in self._expire(begun) if side == _EXPIRING else self._meet(moves[side], begun):
                self._state.writes[_BOOKMARK], chunked = msgspec.msgpack.encode(bookmark), True
                yield self._chunk.step(resumed.start)
        if chunked:
            self._state.writes[_BOOKMARK] = None
        yield self._chunk.step(resumed.end)

    def _meet(self, moves: pa.Table, begun: Bookmark) -> Iterator[Bookmark]:
        """Pairs one side's changes with the other's rows. Gives a bookmark whenever a chunk is full."""
        if not len(moves):
            return
        side, chunk = begun.side, self._chunk
        changes = Changes(side, moves, self._state, timed=bool(self._windows))
        times = list(map(time_of, changes.keys.to_pylist())) if self._windows else []
        least, most = self._windows.reach[side] if self._windows else (0, 0)
        ranges = self._ranges(changes, times, begun)
        scan, weights, room = self._state.scanner(SIDES[1 - side]), changes.weights, chunk.room
        met: list[Met] = []
        for start, stop, first, end in ranges:
            for key, entry in scan(start, stop):
                low, high, size = first, end, len(key) + len(entry)
                if times:
                    low = bisect_left(times, time_of(key) - most, first, end)
                    high = bisect_right(times, time_of(key) - least, low, end)
                if key == begun.other:
                    low = first + begun.change
                while (cost := weights[high] - weights[low] + (high - low) * size) >= room:
                    if (cut := changes.filling(low, high, size, room)) == high:
                        break
                    chunk.flush(changes, [*met, (key, entry, low, cut)], end, first)
                    yield Bookmark(begun.start, begun.end, side, key, cut - first, changes.matches[first:end].tolist())
                    # The chunk may have changed the row's count of matches.
                    met, low, room, entry = [], cut, chunk.room, self._state.get(key) or entry
                met.append((key, entry, low, high))
                room -= cost
        chunk.room = room
        chunk.flush(changes, met, len(moves), len(moves))

    def _ranges(self, changes: Changes, times: list[int], begun: Bookmark) -> list[tuple[bytes, bytes, int, int]]:
        """For each join key that is still to do: where the other side has its rows, and which changes have it."""
        other_side, matchable = SIDES[1 - begun.side], binary.sizes(changes.join_keys) > 0
        join_keys = changes.join_keys.filter(matchable)
        starts, stops = (binary.joined(other_side, join_keys, end).to_pylist() for end in (b"\0", b"\1"))
        firsts, ends = changes.bounds[:-1][matchable].tolist(), changes.bounds[1:][matchable].tolist()
        if self._windows:
            least, most = self._windows.reach[begun.side]
            stops = [start + time_bytes(times[end - 1] + most + 1) for start, end in zip(starts, ends, strict=True)]
            starts = [start + time_bytes(times[at] + least) for start, at in zip(starts, firsts, strict=True)]
        done = bisect_right(stops, begun.other)
        if begun.other:
            starts[done] = begun.other
            changes.resume(firsts[done], ends[done], begun.matches)
        return list(zip(starts, stops, firsts, ends, strict=True))[done:]

    def _expire(self, begun: Bookmark) -> Iterator[Bookmark]:
        for side in range(len(SIDES)) if self._windows else ():
            assert self._windows is not None
            for key in self._windows.expire(side):
                self._chunk.expire(side, key)
                if self._chunk.room <= 0:
                    self._chunk.flush_expired(side)
                    yield begun
            self._chunk.flush_expired(side)
