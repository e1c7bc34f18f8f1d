"""How rows come to their groups, and how a group's results go on.

In the exchange, a row is all key: its group's length, its group, and its columns. So a retraction has its columns too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from stream_service.operators import provenance
from stream_service.operators.calc import ROW_BYTES
from stream_service.operators.protocol import Changes, Packed, Provenance
from stream_service.state.row_format import RowFormat
from stream_service.state.state import State
from transform_core.formats import binary
from transform_core.sql.group_programs import GroupPrograms

LENGTH_BYTES = 4

# From some columns and their number of rows.
Encode = Callable[[Sequence[pa.Array], int], pa.Array]


def key_format(programs: GroupPrograms) -> RowFormat:
    return RowFormat([key.type.arrow for key in programs.keys])


def with_lengths(values: pa.Array) -> pa.Array:
    return binary.joined(binary.fixed(binary.sizes(values).astype(">u4")), values)


class GroupRows:
    """Packs what the step's input gives."""

    def __init__(self, programs: GroupPrograms, encode: Encode) -> None:
        self._key_count, self._keys, self._encode = len(programs.keys), key_format(programs), encode

    def pack(self, arrays: Sequence[pa.Array], timestamps: np.ndarray) -> Packed:
        count = len(timestamps)
        groups = with_lengths(self._keys.encode(arrays[: self._key_count], count))
        keys = binary.joined(groups, self._encode(arrays[self._key_count :], count))
        sizes = binary.sizes(keys)
        too_large = {
            row: f"a row for its group would have {sizes[row]:,} bytes, and the limit is {ROW_BYTES:,}"
            for row in np.flatnonzero(sizes > ROW_BYTES).tolist()
        }
        return Packed(keys, binary.between(np.zeros(0, np.uint8), np.zeros(count + 1)), too_large, {})


def groups_of(changes: Changes) -> pa.Array:
    """Each with its length. They pick the partitions."""
    starts = binary.offsets(changes.keys)[:-1]
    ends = starts + LENGTH_BYTES + binary.read_fixed(changes.keys, 0, ">u4").astype(np.int32)
    return binary.spans(binary.buffer(changes.keys), starts, ends)


class Batch:
    """Some changes, and the groups that they touch, which are numbered from 0."""

    def __init__(self, changes: Changes, state: State) -> None:
        groups, bounds = groups_of(changes), binary.offsets(changes.keys)
        encoded = groups.dictionary_encode()
        # By change.
        self.rows = binary.spans(binary.buffer(changes.keys), bounds[:-1] + binary.sizes(groups), bounds[1:])
        self.numbers: np.ndarray = encoded.indices.to_numpy()
        self.weights = changes.weights.astype(np.int64)
        # By group.
        self.groups: pa.Array = encoded.dictionary
        order = np.argsort(provenance.timestamps_of(changes.origins.causes), kind="stable")
        latest = np.empty(len(self.groups), np.int64)
        latest[self.numbers[order]] = order
        self._partitions, self._causes = changes.partitions[latest], changes.origins.causes.take(latest)
        self._state = state

    def __len__(self) -> int:
        return len(self.groups)

    def state_keys(self, kind: bytes, then: bytes = b"") -> pa.Array:
        """By group, what its entries of one kind start with."""
        return binary.joined(self._state.prefixes(self._partitions, kind), self.groups, then)

    def output(
        self, columns: Sequence[pa.Array | None], numbers: np.ndarray, weights: np.ndarray, identities: pa.Array
    ) -> Changes:
        """Rows of the groups with these numbers. Each identity tells a row from all others that its group can have."""
        causes = self._causes.take(numbers)
        ids = provenance.derived_ids(binary.joined(self.state_keys(b"i").take(numbers), identities))
        timestamps = provenance.timestamps_of(causes)
        return Changes(
            columns, weights.astype(np.int8), timestamps, self._partitions[numbers], Provenance(causes, causes, ids)
        )
