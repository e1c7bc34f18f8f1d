"""What a group keeps for an aggregate function, so that a row comes or goes without a look at the others.

Each works on all of a batch's groups at once, in columns.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators.groups.batch import Batch
from stream_service.operators.groups.ranked_rows import RankedRows
from stream_service.operators.protocol import Reasons
from stream_service.state.multiset import count_in, members_of
from stream_service.state.state import State
from transform_core.expressions.expression import Slot
from transform_core.formats import binary
from transform_core.plan.relations import Call, SortKey

CANDIDATE = b"x"


@dataclass(frozen=True)
class Taken:
    """A batch as one call takes it. A row that doesn't count for the call has the weight 0."""

    batch: Batch
    columns: Mapping[Slot, pa.Array]
    weights: np.ndarray

    def counts(self, old: pa.Array, only: np.ndarray | None = None) -> np.ndarray:
        """By group, the old count and the weights, of all rows or `only` of some."""
        gains = np.bincount(self.batch.numbers, self.weights if only is None else self.weights * only, len(self.batch))
        counts: np.ndarray = old.fill_null(0).to_numpy() + gains.astype(np.int64)
        return counts


@dataclass(frozen=True)
class Folded:
    """By group: what the accumulator now keeps, its result, and why that can't be computed."""

    kept: Sequence[pa.Array | np.ndarray]
    result: pa.Array
    reasons: Reasons = field(default_factory=dict)


class Accumulator(ABC):
    # Of the columns that it keeps in a group's entry.
    types: Sequence[pa.DataType]

    @abstractmethod
    def fold(self, old: Sequence[pa.Array], taken: Taken) -> Folded:
        """`old` is NULL for a new group."""


class Count(Accumulator):
    types = (pa.int64(),)

    def fold(self, old: Sequence[pa.Array], taken: Taken) -> Folded:
        counts = pa.array(taken.counts(old[0]))
        return Folded([counts], counts)


class First(Accumulator):
    """The value in a group's first row, in some order. That is also what MIN and MAX are.

    If rows can be taken back, all candidates are kept in that order, so that the next one is at hand.
    """

    types = (pa.binary(),)

    def __init__(self, call: Call, number: int, state: State, is_updating: bool) -> None:
        order = call.order or [SortKey(call.operands[0], descending=call.function in ("max", "bool_or"))]
        self._rows = RankedRows(order, (), call.operands[0].reads)
        self._number, self._state, self._is_updating = number, state, is_updating

    def fold(self, old: Sequence[pa.Array], taken: Taken) -> Folded:
        picks, count = np.flatnonzero(taken.weights), len(taken.batch)
        numbers, rows = taken.batch.numbers[picks], self._rows.encode(taken.columns, len(taken.weights)).take(picks)
        firsts = old[0]
        if self._is_updating:
            prefixes = taken.batch.state_keys(CANDIDATE, self._number.to_bytes(2))
            counted = count_in(self._state, binary.joined(prefixes.take(numbers), rows), taken.weights[picks, None])
            is_gone = counted.after[:, 0] == 0
            gone, staying = counted.changes[is_gone], counted.changes[~is_gone]
            firsts = self._without(firsts, prefixes, numbers[gone], rows.take(gone))
            numbers, rows = numbers[staying], rows.take(staying)
        both = pa.table({"group": np.concatenate([np.arange(count), numbers]), "row": pa.concat_arrays([firsts, rows])})
        least = both.group_by("group", use_threads=False).aggregate([("row", "min")])
        firsts = least["row_min"].combine_chunks().take(np.argsort(least["group"].to_numpy()))
        return Folded([firsts], self._rows.decode(firsts)[0])

    def _without(self, firsts: pa.Array, prefixes: pa.Array, numbers: np.ndarray, gone: pa.Array) -> pa.Array:
        """With the next candidate in the place of each first row that is gone."""
        bereft = numbers[binary.flags(pc.equal(firsts.take(numbers), gone))]
        if not len(bereft):
            return firsts
        rows, scan = firsts.to_pylist(), self._state.scanner(CANDIDATE)
        for prefix, number in sorted(zip(prefixes.take(bereft).to_pylist(), bereft.tolist(), strict=True)):
            rows[number] = next(members_of(scan, prefix, rows[number]), None)
        return binary.column(rows)
