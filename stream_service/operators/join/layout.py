"""How a join's rows are laid out in its exchange and its state.

In the exchange, a row's key is its side, its join key's length, its join key, and its time if the join is bounded
in time. A row with a NULL in its join key has an empty one. In the state the side is the entry's kind, and the
row's id follows. So one side's rows are ordered by partition, join key and time.

Its entry is the number of rows that it matches, its position, and its columns.
"""

from __future__ import annotations

import struct

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators.protocol import Changes
from stream_service.operators.provenance import POSITION
from stream_service.state.state import KIND_AT, PREFIX_BYTES
from stream_service.state.timers import TIME_BYTES, times_bytes
from transform_core.formats import binary

SIDES = (b"L", b"R")
MATCHES = struct.Struct(">Q")
COLUMNS_AT = MATCHES.size + POSITION.size
# Where a key in the state has its join key.
JOIN_KEY_AT = PREFIX_BYTES + 4
# What a join key that can match starts with. The others are witnesses': see `keyed_rows.py`.
EQUAL, WITNESS = b"=", b"!"


def exchange_keys(side: int, join_keys: pa.Array, times: np.ndarray | None) -> pa.Array:
    lengths = binary.fixed(binary.sizes(join_keys).astype(">u4"))
    return binary.joined(SIDES[side], lengths, join_keys, *([] if times is None else [times_bytes(times)]))


def routes_of(changes: Changes) -> pa.Array:
    """What picks a row's partition. Rows that can match nothing are spread by their ids."""
    starts, lengths = binary.offsets(changes.keys)[:-1] + (JOIN_KEY_AT - KIND_AT), _lengths(changes.keys, 1)
    join_keys = binary.spans(binary.buffer(changes.keys), starts, starts + lengths)
    return join_keys if lengths.all() else pc.if_else(lengths > 0, join_keys, changes.origins.ids)


def groups_of(keys: pa.Array) -> pa.Array:
    """Of keys in the state: each up to the end of its join key."""
    starts = binary.offsets(keys)[:-1]
    return binary.spans(binary.buffer(keys), starts, starts + JOIN_KEY_AT + _lengths(keys, PREFIX_BYTES))


def times_of(keys: pa.Array) -> np.ndarray:
    stored = binary.read_fixed(keys, JOIN_KEY_AT + _lengths(keys, PREFIX_BYTES), ">u8")
    times: np.ndarray = (stored ^ np.uint64(2**63)).astype(np.uint64).view(np.int64)
    return times


def row_ids_of(keys: pa.Array, timed: bool) -> pa.Array:
    bounds = binary.offsets(keys)
    starts = bounds[:-1] + JOIN_KEY_AT + _lengths(keys, PREFIX_BYTES) + TIME_BYTES * timed
    return binary.spans(binary.buffer(keys), starts, bounds[1:])


def of_kind(keys: pa.Array, kind: bytes) -> pa.Array:
    """With another kind in the place of their side."""
    return pc.binary_replace_slice(keys, KIND_AT, PREFIX_BYTES, kind)


def matches_of(entries: pa.Array) -> np.ndarray:
    return binary.read_fixed(entries, 0, ">i8").astype(np.int64)


def counting(entries: pa.Array, matches: np.ndarray) -> pa.Array:
    return binary.joined(binary.fixed(matches.astype(">u8")), pc.binary_replace_slice(entries, 0, MATCHES.size, b""))


def _lengths(keys: pa.Array, at: int) -> np.ndarray:
    return binary.read_fixed(keys, at, ">u4").astype(np.int32)
