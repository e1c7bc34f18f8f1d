"""The old candidates for a target's keys, which `materialize` now keeps. They stay in their partitions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators import provenance
from stream_service.operators.candidates import FIRST, OTHER, Candidate
from stream_service.operators.protocol import Changes, Provenance
from stream_service.operators.provenance import NO_ID, NO_POSITION, NUMBER_BYTES
from stream_service.planner.channels import MATERIALIZE
from stream_service.runtime.migration.converter import Converted, ExchangeConverter, batches_of
from stream_service.runtime.migration.row_ids import converted_ids, record_ids_of
from stream_service.runtime.positions import Position
from stream_service.state.stores import Store
from transform_core.formats import binary

OPERATOR = "materialize"

# The position and id of the left row, those of the right, and the row's number among those of the pair.
# An absent side's are empty. Without a join that is the right one, and the left id has the number 0.
_Origin = tuple[bytes, bytes, bytes, bytes, int]


class _OldCandidate(msgspec.Struct, array_like=True, gc=False):
    origin: _Origin
    value: bytes
    places: int = 1
    stale: bool = False
    reported: bool = False


_ORIGIN, _CANDIDATE = msgspec.msgpack.Decoder(_Origin), msgspec.msgpack.Decoder(_OldCandidate)
# By the old kind of entry, the new one. The rest of a key is the same.
_KINDS = {b"f": FIRST, b"o": OTHER}


class CandidatesConverter(ExchangeConverter):
    # A target key, the position of the change, a row's origin, the row or NULL to retract it, and its timestamp.
    schema = pa.schema([*((name, pa.binary()) for name in ("key", "cause", "origin", "value")), ("time", pa.int64())])

    def __init__(self, number: int, is_joined: bool) -> None:
        super().__init__(MATERIALIZE, OPERATOR, number)
        self._is_joined = is_joined

    def convert_state(self, old: Store, partition: int, position: Position) -> Iterator[Converted]:
        for old_kind, kind in _KINDS.items():
            for old_keys, old_entries in batches_of(old, old_kind):
                keys = pc.binary_replace_slice(old_keys, 0, 1, self._state.prefix(partition, kind))
                candidates = list(map(_CANDIDATE.decode, old_entries.to_pylist()))
                positions, ids = (own.to_pylist() for own in self._origins([each.origin for each in candidates]))
                entries = (
                    Candidate(origin, each.value, each.places, each.stale, each.reported).encode()
                    for origin, each in zip(zip(positions, ids, strict=True), candidates, strict=True)
                )
                self._state.writes.update(zip(keys.to_pylist(), entries, strict=True))
                self._state.gained += len(keys)
                yield self._taken()

    def _as_changes(self, changes: pa.RecordBatch, partition: int) -> Changes:
        keys, causes, origins, values, timestamps = changes.columns
        return Changes(
            [keys, values],
            np.where(binary.is_present(values), 1, -1).astype(np.int8),
            timestamps.to_numpy(),
            np.full(len(keys), partition, np.int32),
            Provenance(causes, *self._origins(list(map(_ORIGIN.decode, origins.to_pylist())))),
        )

    def _origins(self, origins: Sequence[_Origin]) -> tuple[pa.Array, pa.Array]:
        """The rows' positions and ids."""
        *fields, numbers = zip(*origins, strict=True)
        left_positions, left_ids, right_positions, right_ids = map(binary.column, fields)
        if not self._is_joined:
            return left_positions, provenance.row_ids(np.array(numbers), record_ids_of(left_ids))
        positions = (_or(own, NO_POSITION) for own in (left_positions, right_positions))
        # An empty id with the number 0 converts to `NO_ID`.
        ids = (converted_ids(_or(own, NO_ID[:NUMBER_BYTES])) for own in (left_ids, right_ids))
        return binary.joined(*positions), provenance.row_ids(np.array(numbers), provenance.pair_ids(*ids))


def _or(values: pa.Array, instead_of_empty: bytes) -> pa.Array:
    return pc.if_else(binary.sizes(values) > 0, values, instead_of_empty)
