"""What a batch does to one side of a join."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators.join.layout import groups_of
from stream_service.state.state import State
from transform_core.formats import binary

# Each pair counts for its rows' bytes and this many more.
PAIR_BYTES = 400


class NetChanges(NamedTuple):
    """One for each row, in the order of their keys in the state."""

    keys: pa.Array
    # Whether the row is known not to be stored yet.
    is_new: np.ndarray
    causes: pa.Array
    # NULL removes the row.
    entries: pa.Array

    @classmethod
    def of(cls, keys: pa.Array, causes: pa.Array, entries: pa.Array) -> NetChanges:
        """Only a row's last change counts, but whether the row is new is its first one's to say."""
        order = pc.sort_indices(keys).to_numpy()
        runs = binary.runs(keys.take(order))
        firsts, lasts = order[runs[:-1]], order[runs[1:] - 1]
        return cls(keys.take(lasts), binary.is_present(entries)[firsts], causes.take(lasts), entries.take(lasts))

    def pick(self, rows: np.ndarray) -> NetChanges:
        return NetChanges(self.keys.take(rows), self.is_new[rows], self.causes.take(rows), self.entries.take(rows))


class SideChanges:
    """Each row's entry before and after, either of which may be NULL, and the cause of the change."""

    def __init__(self, side: int, net: NetChanges, state: State) -> None:
        groups = groups_of(net.keys)
        # Where each join key's changes start, and then where the last one's end.
        self.bounds = binary.runs(groups)
        self.groups = groups.take(self.bounds[:-1])
        if net.entries.null_count:
            # Removals first, or a row and its replacement could seem to collide when a chunk ends between them.
            numbers = np.repeat(self.bounds[:-1], np.diff(self.bounds))
            net = net.pick(np.lexsort((binary.is_present(net.entries), numbers)))
        self.side, self.net = side, net
        self.keys, self.causes, self.new = net.keys, net.causes, net.entries
        stored = binary.column(state.get_many(net.keys.filter(~net.is_new).to_pylist()))
        self.old = stored.take(pa.array(np.cumsum(~net.is_new) - 1, mask=net.is_new))
        # How many rows each has matched so far.
        self.matches = np.zeros(len(self.keys), np.int64)
        # What pairing all the changes before each with one row counts for, apart from that row's bytes.
        more = PAIR_BYTES + binary.sizes(self.keys)
        sizes = (binary.sizes(entries) + more * binary.is_present(entries) for entries in (self.old, self.new))
        self.weights: list[int] = [0, *np.cumsum(sum(sizes)).tolist()]
        # How many had begun to meet the other side's rows in an earlier chunk.
        self.opened = 0

    def resume(self, matches: Sequence[int]) -> None:
        """In the middle of its changes, which have one join key."""
        self.opened, self.matches[:] = len(matches), matches

    def filling(self, low: int, high: int, row_bytes: int, room: int) -> int:
        """How far from `low` the changes can meet a row before the room is used up."""
        start = self.weights[low] + low * row_bytes
        return bisect_left(range(high), start + room, low, key=lambda at: self.weights[at] + at * row_bytes)
