"""How a join's rows are laid out in its topic and its state.

A row's key is its side, its join key, a zero byte, its time if the join has a window, and its row id. So one
side's rows are ordered by join key, then time. A row with a NULL in its join key has an empty one.
Its entry is its age, the number of rows that it matches, and its JSON.
"""

from __future__ import annotations

import struct

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.streaming.origins import AGE
from transform_core.formats import binary

SIDES = (b"L", b"R")
MATCHES = struct.Struct(">Q")
ROW_START = AGE.size + MATCHES.size
TIME_BYTES = 8
# Before and after every time that a record can have.
NEVER, FOR_EVER = -(2**62), 2**62

# A row's key, whether it is known to be new, the age of the change, and the row's JSON or NULL to remove it.
MOVES = pa.schema([("key", pa.binary()), ("is_new", pa.bool_()), ("age", pa.binary()), ("row", pa.binary())])


def time_bytes(microseconds: int) -> bytes:
    """Bytes that sort as the times do."""
    return (min(max(microseconds, NEVER), FOR_EVER) + 2**63).to_bytes(TIME_BYTES)


def times_bytes(microseconds: np.ndarray) -> pa.Array:
    return binary.fixed((microseconds.astype(np.uint64) + np.uint64(2**63)).astype(">u8"))


def time_of(key: bytes) -> int:
    start = key.index(0) + 1
    return int.from_bytes(key[start : start + TIME_BYTES]) - 2**63


def join_keys_of(keys: pa.Array) -> pa.Array:
    starts = binary.offsets(keys)[:-1]
    return binary.spans(binary.buffer(keys), starts + 1, starts + _zeros(keys))


def row_ids_of(keys: pa.Array, timed: bool) -> pa.Array:
    """Empty for an empty key."""
    bounds = binary.offsets(keys)
    starts = np.minimum(bounds[:-1] + _zeros(keys) + 1 + TIME_BYTES * timed, bounds[1:])
    return binary.spans(binary.buffer(keys), starts, bounds[1:])


def routes_of(keys: pa.Array) -> pa.Array:
    """What picks a row's partition. Rows that can match nothing are spread by their ids."""
    join_keys = join_keys_of(keys)
    return pc.if_else(binary.sizes(join_keys) > 0, join_keys, keys)


def matches_of(entry: bytes) -> int:
    count: int = MATCHES.unpack_from(entry, AGE.size)[0]
    return count


def counting(entry: bytes, matches: int) -> bytes:
    return entry[: AGE.size] + MATCHES.pack(matches) + entry[ROW_START:]


def _zeros(keys: pa.Array) -> np.ndarray:
    places: np.ndarray = pc.find_substring(keys, b"\0").to_numpy()
    return places
