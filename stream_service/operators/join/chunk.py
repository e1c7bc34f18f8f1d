"""One transaction's share of a join's work: its pairs, and what they do to the rows' counts of matches."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators.join.conditions import Conditions
from stream_service.operators.join.intervals import Intervals
from stream_service.operators.join.layout import MATCHES, counting, matches_of
from stream_service.operators.join.pairs import Pairs, Picked
from stream_service.operators.join.side_changes import PAIR_BYTES, SideChanges
from stream_service.operators.provenance import POSITION
from stream_service.state.state import State
from transform_core.formats import binary
from transform_core.limits import MIB
from transform_core.plan.relations import Join, SemiJoin

CHUNK_BYTES = 32 * MIB

# The key and entry of a stored row of the other side, and the range of changes that meet it.
Met = tuple[bytes, bytes, int, int]


class Chunk:
    """An outer join shows a row alone whenever its count is 0 or, if bounded in time, only at its expiry.

    An anti join shows only those, and a semi join only the others.
    """

    def __init__(self, conditions: Conditions, join: Join, state: State, intervals: Intervals | None) -> None:
        self._conditions = conditions
        self._shows_pairs = not isinstance(join, SemiJoin)
        self._shows_matched = isinstance(join, SemiJoin) and not join.anti
        # By side, whether its rows' matches are counted.
        self._keeps = join.keeps_unmatched if self._shows_pairs else (True, False)
        self._state = state
        self._intervals = intervals
        self.room = CHUNK_BYTES
        self.output: list[Pairs] = []

    def add(self, changes: SideChanges, met: Sequence[Met], opened: int, finished: int) -> None:
        """So many changes have begun to meet the other side's rows, and so many have met them all.

        Only finished ones are stored, so that the next chunk finds the others' old entries.
        """
        side, opening = changes.side, slice(changes.opened, opened)
        if self._keeps[side] and not self._intervals and changes.old[opening].null_count < opened - changes.opened:
            # A row that was unmatched is retracted before any of its new pairs are added.
            was_stored = changes.old[opening].is_valid()
            keys, old, causes = (own[opening].filter(was_stored) for own in (changes.keys, changes.old, changes.causes))
            self.output.append(Pairs.alone(side, keys, old, causes, adds=False)[self._is_shown(matches_of(old))])
        if met:
            pairs, own = _pair(changes, met)
            recounted = []
            if any(self._keeps) or self._conditions.has_condition:
                matching, failing = self._conditions.matching(pairs)
                # A pair that fails counts as a match.
                counted = matching | failing
                changes.matches += np.bincount(own[counted & pairs.adds], minlength=len(changes.matches))
                recounted = self._count(1 - side, pairs[counted]) if self._keeps[1 - side] else []
                pairs = pairs[matching]
            self.output += [pairs, *recounted] if self._shows_pairs else recounted
        if finished:
            self._store(changes, slice(finished))

    def expire(self, side: int) -> None:
        """Drops the rows that can match nothing more, as far as there is room."""
        assert self._intervals is not None
        unmatched: dict[bytes, bytes] = {}
        for key in self._intervals.expired(side, lambda: self.room > 0):
            entry = self._state.get(key) if self._keeps[side] and not self._shows_matched else None
            if entry and not MATCHES.unpack_from(entry)[0]:
                unmatched[key] = entry
            self._state.writes[key] = None
            self._state.gained -= 1
            self.room -= len(entry or key) + PAIR_BYTES
        if unmatched:
            keys, entries = binary.column(list(unmatched)), binary.column(list(unmatched.values()))
            causes = pc.binary_slice(entries, MATCHES.size, MATCHES.size + POSITION.size)
            self.output.append(Pairs.alone(side, keys, entries, causes, adds=True))

    def _is_shown(self, matches: np.ndarray) -> np.ndarray:
        is_shown: np.ndarray = (matches > 0) == self._shows_matched
        return is_shown

    def _count(self, side: int, pairs: Pairs) -> list[Pairs]:
        """Counts the stored rows' matches, and gives those that lose or regain their last."""
        rows = pairs.sides[side]
        gains = np.bincount(rows.picks, np.where(pairs.adds, 1, -1), len(rows.keys)).astype(np.int64)
        changed = np.flatnonzero(gains)
        before = matches_of(rows.entries)[changed]
        if self._intervals:
            # Nothing is retracted then, so it's enough to know that there was a match.
            changed, before = changed[before == 0], before[before == 0]
        after, keys, entries = before + gains[changed], rows.keys.take(changed), rows.entries.take(changed)
        self._state.writes.update(zip(keys.to_pylist(), counting(entries, after).to_pylist(), strict=True))
        if self._intervals and not self._shows_matched:
            return []
        # Pairs are in the order of these rows.
        causes = pairs.causes.take(np.searchsorted(rows.picks, changed, "right") - 1)
        return [Pairs.alone(side, keys, entries, causes, adds=self._is_shown(after))[(before == 0) | (after == 0)]]

    def _store(self, changes: SideChanges, part: slice) -> None:
        side, keys, old, new = changes.side, changes.keys[part], changes.old[part], changes.new[part]
        matches = changes.matches[part]
        if self._keeps[side]:
            new = counting(new, matches)
        is_row = binary.is_present(new)
        matters = (is_row | binary.is_present(old)).tolist()
        self._state.writes.update(compress(zip(keys.to_pylist(), new.to_pylist(), strict=True), matters))
        self._state.gained += old.null_count - new.null_count
        if self._intervals:
            self._intervals.add(side, keys)
        if self._keeps[side] and (self._shows_matched or not self._intervals):
            self.output.append(
                Pairs.alone(side, keys, new, changes.causes[part], adds=True)[is_row & self._is_shown(matches)]
            )


def _pair(changes: SideChanges, met: Sequence[Met]) -> tuple[Pairs, np.ndarray]:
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
    return Pairs(sides, adds.astype(bool), changes.causes.take(own)), own
