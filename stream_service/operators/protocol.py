"""What every operator takes and gives, and what it knows of where it runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_service.operators.lookup import LookupIndex
from stream_service.state.state import State
from transform_core.plan.relations import LookupTable

# By row, why it fails.
Reasons = dict[int, str]


class Watermark(NamedTuple):
    """One partition of a sender has given all that follows from the records below this event time, in microseconds.

    The senders are the sources, and then the operators that pass watermarks on.
    """

    sender: int
    partition: int
    time: int
    # If it came from another shard: the one partition that it holds for, behind whose changes it travelled.
    received_in: int | None = None


class Awaited(NamedTuple):
    """An operator has something to close once a frontier, which is a function of the watermark, is past this time."""

    frontier: Callable[[int], int]
    time: int

    def is_passed_between(self, earlier: int, later: int) -> bool:
        return self.frontier(earlier) <= self.time < self.frontier(later)


class Provenance(NamedTuple):
    """By change: the position of the record that caused it, and its row's positions and id. See `provenance.py`."""

    causes: pa.Array
    positions: pa.Array
    ids: pa.Array


@dataclass(frozen=True)
class Changes:
    """Rows that are added, with the weight 1, or retracted, with -1, in the order in which that happened.

    Keyed rows have two columns: a key, and the rest of the row, which is NULL in a retraction.
    """

    # None for one that nothing downstream reads.
    columns: Sequence[pa.Array | None]
    weights: np.ndarray
    # In milliseconds: the Kafka timestamp that each change is written with.
    timestamps: np.ndarray
    partitions: np.ndarray
    # None where nothing downstream keeps state.
    provenance: Provenance | None = None
    # These follow the rows.
    watermarks: tuple[Watermark, ...] = ()

    @classmethod
    def no_keyed_rows(cls) -> Changes:
        nothing = pa.array([], pa.binary())
        weights, timestamps, partitions = (np.zeros(0, type_) for type_ in (np.int8, np.int64, np.int32))
        return cls([nothing, nothing], weights, timestamps, partitions, Provenance(nothing, nothing, nothing))

    @classmethod
    def concatenated(cls, parts: Sequence[Changes]) -> Changes:
        watermarks = tuple(watermark for part in parts for watermark in part.watermarks)
        filled = [part for part in parts if len(part)] or parts[:1]
        if len(filled) == 1:
            return replace(filled[0], watermarks=watermarks)
        columns = zip(*(part.columns for part in filled), strict=True)
        origins = [part.provenance for part in filled if part.provenance]
        return cls(
            [None if own[0] is None else pa.concat_arrays(own) for own in columns],
            np.concatenate([part.weights for part in filled]),
            np.concatenate([part.timestamps for part in filled]),
            np.concatenate([part.partitions for part in filled]),
            Provenance(*map(pa.concat_arrays, zip(*origins, strict=True))) if origins else None,
            watermarks,
        )

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def adds(self) -> np.ndarray:
        return self.weights > 0

    @property
    def keys(self) -> pa.Array:
        return self.columns[0]

    @property
    def values(self) -> pa.Array:
        return self.columns[1]

    @property
    def origins(self) -> Provenance:
        """Its provenance, for an operator that the planner has given one."""
        assert self.provenance is not None
        return self.provenance

    def take(self, rows: np.ndarray) -> Changes:
        picks = pa.array(rows)
        return Changes(
            [None if column is None else column.take(picks) for column in self.columns],
            self.weights[rows],
            self.timestamps[rows],
            self.partitions[rows],
            self.provenance and Provenance(*(column.take(picks) for column in self.provenance)),
            self.watermarks,
        )

    def where(self, wanted: np.ndarray) -> Changes:
        return self if wanted.all() else self.take(np.flatnonzero(wanted))


def netted(changes: Changes, identities: pa.Array) -> Changes:
    """Without the rows that both come and go, and with the retractions first. A row's changes must alternate."""
    if changes.adds.all():
        return changes
    codes = identities.dictionary_encode().indices.to_numpy()
    sums = np.bincount(codes, changes.weights)
    lasts = np.empty(len(sums), np.int64)
    lasts[codes] = np.arange(len(codes))
    return changes.take(np.concatenate([lasts[sums < 0], lasts[sums > 0]]))


def interleaved(*parts: tuple[Changes, np.ndarray]) -> Changes:
    """The changes of all parts, in the order of the places given for them. At one place, earlier parts go first."""
    whole = Changes.concatenated([changes for changes, _ in parts])
    places = np.concatenate([places for _, places in parts])
    return whole if (places[1:] >= places[:-1]).all() else whole.take(np.argsort(places, kind="stable"))


class Packed(NamedTuple):
    """Keyed rows made of typed ones. A target without a key has NULL for each."""

    keys: pa.Array
    values: pa.Array
    # By typed row.
    reasons: Reasons
    # Those that hold only for now, and so mustn't keep a retraction back.
    passing_reasons: Reasons
    # Which typed row each was made of, unless there is one for each.
    rows: np.ndarray | None = None


# It takes typed columns, and each row's timestamp.
Pack = Callable[[Sequence[pa.Array], np.ndarray], Packed]


@dataclass(frozen=True)
class OperatorContext:
    state: State
    # The shard's own, of those that the operator's input is divided into.
    partitions: Sequence[int]
    # By source number.
    source_topics: Sequence[str]
    # By the number of a sender of watermarks, how many partitions it has.
    sender_partitions: Sequence[int]
    # Makes the target's records of its rows.
    pack_target: Pack
    # Sets some of these rows aside as problem records.
    report: Callable[[Changes, Mapping[int, str]], None]
    indexes: Mapping[LookupTable, LookupIndex]
    # Of the rows whose key a lookup didn't find.
    count_misses: Callable[[int], None]


class Operator:
    """Work that is too large for one transaction is left in its state. It then gets no input until that is done."""

    def process(self, changes: Changes) -> Changes:
        raise NotImplementedError

    @property
    def unfinished(self) -> set[int]:
        """The partitions in which it has such work."""
        return set()

    def resume(self) -> Changes:
        """Does the next part of that."""
        raise NotImplementedError

    def awaited(self) -> Sequence[Awaited]:
        return ()
