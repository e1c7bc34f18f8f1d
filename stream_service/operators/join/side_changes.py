"""What a batch does to one side of a join."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.streaming.columns import arrays_of
from stream_service.operators.join.layout import MATCHES, SIDES, join_keys_of
from stream_service.state.state import State
from transform_core.formats import binary

# Each pair counts for its rows' bytes and this many more.
PAIR_BYTES = 400


def net(moves: pa.Table) -> tuple[pa.Table, pa.Table]:
    """By side, in key order. Only a row's last change counts, but whether the row is new is its first one's to say."""
    moves = moves.sort_by("key")
    keys, is_new, _, _ = arrays_of(moves)
    runs = binary.runs(keys)
    if len(runs) <= len(moves):
        moves = moves.take(runs[1:] - 1).set_column(1, moves.field(1), is_new.take(runs[:-1]))
    middle = pc.starts_with(arrays_of(moves)[0], SIDES[0]).true_count
    return moves[:middle], moves[middle:]


class Changes:
    """Each row's entry before and after, either of which may be NULL, and the age of the change."""

    def __init__(self, side: int, moves: pa.Table, state: State, timed: bool) -> None:
        join_keys = join_keys_of(arrays_of(moves)[0])
        # Where each join key's changes start, and then where the last one's end.
        self.bounds = binary.runs(join_keys)
        self.join_keys = join_keys.take(self.bounds[:-1])
        if moves["row"].null_count and not timed:
            # Removals first, or a row and its replacement could seem to collide when a chunk ends between them.
            groups = np.repeat(self.bounds[:-1], np.diff(self.bounds))
            moves = moves.take(np.lexsort((binary.is_present(arrays_of(moves)[3]), groups)))
        self.side = side
        self.keys, is_new, self.causes, rows = arrays_of(moves)
        is_known = ~binary.flags(is_new)
        stored = binary.column(state.get_many(self.keys.filter(is_known).to_pylist()))
        self.old = stored.take(pa.array(np.cumsum(is_known) - 1, mask=~is_known))
        self.new = binary.joined(self.causes, MATCHES.pack(0), rows)
        # How many rows each has matched so far.
        self.matches = np.zeros(len(moves), np.int64)
        # What pairing all the changes before each with one row counts for, apart from that row's bytes.
        more = PAIR_BYTES + binary.sizes(self.keys)
        sizes = (binary.sizes(entries) + more * binary.is_present(entries) for entries in (self.old, self.new))
        self.weights: list[int] = [0, *np.cumsum(sum(sizes)).tolist()]
        # How many have begun to meet the other side's rows, and how many have met them all.
        self.opened = self.finished = 0

    def resume(self, first: int, end: int, matches: Sequence[int]) -> None:
        """In the middle of one join key's changes."""
        self.finished, self.opened, self.matches[first:end] = first, end, matches

    def filling(self, low: int, high: int, row_bytes: int, room: int) -> int:
        """How far from `low` the changes can meet a row before the room is used up."""
        start = self.weights[low] + low * row_bytes
        return bisect_left(range(high), start + room, low, key=lambda at: self.weights[at] + at * row_bytes)
