"""Pairs of a join's rows, in columns. A row that is in many pairs is held, and decoded, once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators import provenance
from stream_service.operators.join.layout import COLUMNS_AT, MATCHES, row_ids_of
from stream_service.operators.protocol import Changes, Provenance
from stream_service.state.row_format import RowFormat
from stream_service.state.state import partitions_of
from transform_core.formats import binary


@dataclass(frozen=True)
class Picked:
    """One side's rows, and which of them each pair has. An unmatched row's partner is empty."""

    keys: pa.Array
    entries: pa.Array
    picks: np.ndarray

    def only_picked(self) -> Picked:
        is_picked = np.bincount(self.picks, minlength=len(self.keys)) > 0
        if is_picked.all():
            return self
        return Picked(
            self.keys.filter(is_picked), self.entries.filter(is_picked), (np.cumsum(is_picked) - 1)[self.picks]
        )

    @classmethod
    def chained(cls, parts: Sequence[Picked]) -> Picked:
        starts = np.cumsum([0, *(len(part.keys) for part in parts)])
        picks = np.concatenate([part.picks + start for part, start in zip(parts, starts, strict=False)])
        return cls(pa.concat_arrays([p.keys for p in parts]), pa.concat_arrays([p.entries for p in parts]), picks)


@dataclass(frozen=True)
class Pairs:
    sides: tuple[Picked, ...]
    # Whether each pair is added or retracted, and the position of the record that caused it.
    adds: np.ndarray
    causes: pa.Array

    @classmethod
    def alone(cls, side: int, keys: pa.Array, entries: pa.Array, causes: pa.Array, adds: bool | np.ndarray) -> Pairs:
        own, empty = Picked(keys, entries, np.arange(len(keys))), binary.column([b""])
        nobody = Picked(empty, empty, np.zeros(len(keys), np.int64))
        return cls((nobody, own) if side else (own, nobody), np.broadcast_to(adds, len(keys)), causes)

    @classmethod
    def chained(cls, parts: Sequence[Pairs]) -> Pairs | None:
        if len(parts := [part for part in parts if len(part)]) < 2:
            return parts[0] if parts else None
        sides = tuple(map(Picked.chained, zip(*(part.sides for part in parts), strict=True)))
        return cls(sides, np.concatenate([p.adds for p in parts]), pa.concat_arrays([p.causes for p in parts]))

    def __len__(self) -> int:
        return len(self.adds)

    def __getitem__(self, which: slice | np.ndarray) -> Pairs:
        sides = tuple(Picked(side.keys, side.entries, side.picks[which]) for side in self.sides)
        return Pairs(sides, self.adds[which], self.causes.take(np.arange(len(self))[which]))


@dataclass(frozen=True)
class SideLayout:
    """What it takes to read one side's keys and entries."""

    format: RowFormat
    # Where its stored columns stand among the join's.
    places: Sequence[int]
    timed: bool


def as_changes(pairs: Pairs, layouts: Sequence[SideLayout], column_count: int) -> Changes:
    """With the join's columns, typed."""
    columns: list[pa.Array | None] = [None] * column_count
    positions, ids, partitions = [], [], np.zeros(len(pairs), np.int32)
    for layout, rows in zip(layouts, (side.only_picked() for side in pairs.sides), strict=True):
        is_row, picks = binary.sizes(rows.keys) > 0, rows.picks
        keys, entries = rows.keys, rows.entries
        if not is_row.all():
            keys, entries = keys.filter(is_row), entries.filter(is_row)
            picks = np.where(is_row, np.cumsum(is_row) - 1, -1)[picks]
        taken = pa.array(picks, mask=picks < 0)
        for place, column in zip(layout.places, layout.format.decode(entries, COLUMNS_AT), strict=False):
            columns[place] = column.take(taken)
        own = pc.binary_slice(entries, MATCHES.size, COLUMNS_AT)
        positions.append(binary.filled(own.take(taken), provenance.NO_POSITION))
        ids.append(binary.filled(row_ids_of(keys, layout.timed).take(taken), provenance.NO_ID))
        partitions[picks >= 0] = partitions_of(keys)[picks[picks >= 0]]
    origins = Provenance(pairs.causes, binary.joined(*positions), provenance.pair_ids(*ids))
    timestamps = provenance.timestamps_of(origins.positions, len(layouts))
    return Changes(columns, np.where(pairs.adds, 1, -1).astype(np.int8), timestamps, partitions, origins)
