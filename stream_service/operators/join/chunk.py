"""One transaction's share of a join's work: its pairs, and what they do to the rows' counts of matches."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators.join.side_changes import PAIR_BYTES, Changes
from stream_service.operators.join.layout import ROW_START, counting, matches_of
from stream_service.operators.join.pairs import Paired, Picked
from stream_service.streaming.join.pairs import Pairs
from stream_service.operators.join.intervals import Windows
from stream_service.streaming.origins import AGE
from stream_service.kafka.records import Step
from stream_service.state.state import State
from transform_core.formats import binary
from transform_core.limits import MIB

CHUNK_BYTES = 32 * MIB

# The key and entry of a stored row of the other side, and the range of changes that meet it.
Met = tuple[bytes, bytes, int, int]


class Chunk:
    """Without a window, an outer join shows a row as unmatched whenever its count is 0; with one, only at expiry."""

    def __init__(self, pairs: Pairs, keeps_unmatched: Sequence[bool], state: State, windows: Windows | None) -> None:
        self._pairs = pairs
        self._keeps = keeps_unmatched
        self._state = state
        self._windows = windows
        self._expired: dict[bytes, bytes] = {}
        self._gained = 0
        self.room = CHUNK_BYTES

    def flush(self, changes: Changes, met: Sequence[Met], opened: int, finished: int) -> None:
        """Only finished changes are stored, so that a resumed batch finds the others' old entries."""
        side, opening = changes.side, slice(changes.opened, opened)
        before, after = [], []
        if self._keeps[side] and not self._windows:
            # A row that was unmatched is retracted before any of its new pairs are added.
            lonely = np.array(
                [bool(entry) and not matches_of(entry) for entry in changes.old[opening].to_pylist()], bool
            )
            keys, old, causes = (own[opening].filter(lonely) for own in (changes.keys, changes.old, changes.causes))
            before = [Paired.alone(side, keys, old, causes, adds=False)]
        if met:
            pairs, own = _pair(changes, met)
            if any(self._keeps):
                matching, failing = self._pairs.matching(pairs)
                # A pair that fails counts as a match.
                counted = matching | failing
                changes.matches += np.bincount(own[counted & pairs.adds], minlength=len(changes.matches))
                after = self._count(1 - side, pairs[counted]) if self._keeps[1 - side] else []
                pairs = pairs[matching]
            before.append(pairs)
        self._pairs.emit(Paired.chained([*before, *after, *self._store(changes, slice(changes.finished, finished))]))
        changes.opened, changes.finished = opened, finished

    def expire(self, side: int, key: bytes) -> None:
        entry = self._state.get(key) if self._keeps[side] else None
        if entry and not matches_of(entry):
            self._expired[key] = entry
        self._state.writes[key] = None
        self._gained -= 1
        self.room -= len(entry or key) + PAIR_BYTES

    def flush_expired(self, side: int) -> None:
        if self._expired:
            keys, entries = binary.column(list(self._expired)), binary.column(list(self._expired.values()))
            self._pairs.emit(Paired.alone(side, keys, entries, pc.binary_slice(entries, 0, AGE.size), adds=True))
            self._expired = {}

    def step(self, position: int) -> Step:
        step = self._pairs.step(position, self._gained)
        self.room, self._gained = CHUNK_BYTES, 0
        return step

    def _count(self, side: int, pairs: Paired) -> list[Paired]:
        """Counts the stored rows' matches, and gives those that lose or regain their last."""
        rows = pairs.sides[side]
        gains = np.bincount(rows.picks, np.where(pairs.adds, 1, -1), len(rows.keys)).astype(np.int64)
        changed = np.flatnonzero(gains)
        before = binary.read_fixed(rows.entries, AGE.size, ">i8")[changed]
        if self._windows:
            # In a window nothing is retracted, so it's enough to know that there was a match.
            changed, before = changed[before == 0], before[before == 0]
        after, keys, entries = before + gains[changed], rows.keys.take(changed), rows.entries.take(changed)
        self._state.writes.update(
            zip(keys.to_pylist(), map(counting, entries.to_pylist(), after.tolist()), strict=True)
        )
        if self._windows:
            return []
        # Pairs are in the order of these rows.
        causes = pairs.causes.take(np.searchsorted(rows.picks, changed, "right") - 1)
        return [Paired.alone(side, keys, entries, causes, adds=after == 0)[(before == 0) | (after == 0)]]

    def _store(self, changes: Changes, part: slice) -> list[Paired]:
        """Gives the new rows that matched nothing."""
        side, keys, old, new = changes.side, changes.keys[part], changes.old[part], changes.new[part]
        causes, matches, names = changes.causes[part], changes.matches[part], keys.to_pylist()
        if self._keeps[side]:
            new = pc.binary_replace_slice(new, 0, ROW_START, b"")
            new = binary.joined(causes, binary.fixed(matches.astype(">u8")), new)
        is_row = binary.is_present(new)
        matters = (is_row | binary.is_present(old)).tolist()
        self._state.writes.update(compress(zip(names, new.to_pylist(), strict=True), matters))
        self._gained += old.null_count - new.null_count
        if self._windows:
            for key in names:
                self._windows.add(side, key)
        if self._windows or not self._keeps[side]:
            return []
        return [Paired.alone(side, keys, new, causes, adds=True)[is_row & (matches == 0)]]


def _pair(changes: Changes, met: Sequence[Met]) -> tuple[Paired, np.ndarray]:
    """Each stored row with each of its changes: the old entry to retract, then the new to add. And which change."""
    keys, entries, *ranges = zip(*met, strict=True)
    lows, highs = (np.fromiter(own, np.int64, len(met)) for own in ranges)
    counts = highs - lows
    others = np.repeat(np.arange(len(met)), counts)
    own = np.arange(len(others)) + (lows - np.cumsum(counts) + counts)[others]
    part = slice(lows.min(), highs.max())
    exists = np.stack([binary.is_present(e[part])[own - part.start] for e in (changes.old, changes.new)], axis=1)
    pairs, adds = np.divmod(np.flatnonzero(exists), 2)
    own = own[pairs]
    both = (pa.concat_arrays([changes.keys[part]] * 2), pa.concat_arrays([changes.old[part], changes.new[part]]))
    changed = Picked(*both, own - part.start + adds * (part.stop - part.start))
    stored = Picked(binary.column(keys), binary.column(entries), others[pairs])
    sides = (stored, changed) if changes.side else (changed, stored)
    return Paired(sides, adds.astype(bool), changes.causes.take(own)), own
