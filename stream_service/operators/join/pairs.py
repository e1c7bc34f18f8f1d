"""Pairs of a join's rows, in columns. A row that is in many pairs is held, and decoded, once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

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
class Paired:
    sides: tuple[Picked, ...]
    # Whether each pair is added or retracted, and the age of the change that caused it.
    adds: np.ndarray
    causes: pa.Array

    @classmethod
    def alone(cls, side: int, keys: pa.Array, entries: pa.Array, causes: pa.Array, adds: bool | np.ndarray) -> Paired:
        own, empty = Picked(keys, entries, np.arange(len(keys))), binary.column([b""])
        nobody = Picked(empty, empty, np.zeros(len(keys), np.int64))
        return cls((nobody, own) if side else (own, nobody), np.broadcast_to(adds, len(keys)), causes)

    @classmethod
    def chained(cls, parts: Sequence[Paired]) -> Paired | None:
        if len(parts := [part for part in parts if len(part)]) < 2:
            return parts[0] if parts else None
        sides = tuple(map(Picked.chained, zip(*(part.sides for part in parts), strict=True)))
        return cls(sides, np.concatenate([p.adds for p in parts]), pa.concat_arrays([p.causes for p in parts]))

    def __len__(self) -> int:
        return len(self.adds)

    def __getitem__(self, which: slice | np.ndarray) -> Paired:
        sides = tuple(Picked(side.keys, side.entries, side.picks[which]) for side in self.sides)
        return Paired(sides, self.adds[which], self.causes.take(np.arange(len(self))[which]))

    def halves(self) -> tuple[Paired, Paired]:
        return self[: len(self) // 2], self[len(self) // 2 :]
