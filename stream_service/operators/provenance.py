"""Where a row came from, as bytes that state and exchanges hold.

A record position is a record's Kafka timestamp, partition, offset and source, and positions sort from the oldest.
A pair has one for each side, end to end.

A row's id stays the same when a later record of its source key replaces it. A record's id is its source, and its key
or else its partition and offset. A calc wraps that: the row's number among those of its input row, the input's id,
and that id's length. A pair's id is a mark, and the wrapped ids of its two rows.

A *derived* row is one that an aggregate, a window or one of several joins has made. Its id is a mark and a digest,
which differs for each version of the row, and its one position only says which record it followed from.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_digest

from transform_core.formats import binary

POSITION = struct.Struct(">qiqH")
NUMBER_BYTES, SOURCE_BYTES, LENGTH_BYTES = 4, 2, 4
# What an unmatched row has for the other side.
NO_POSITION = POSITION.pack(0, 0, 0, 0xFFFF)
# That of a row which is there before any record.
BEFORE_ALL = POSITION.pack(0, 0, -1, 0)
NO_ID = bytes(NUMBER_BYTES + LENGTH_BYTES)

_PAIR, _DERIVED = b"\xff\xff", b"\xfe"
_POSITIONS = np.dtype([("timestamp", ">i8"), ("partition", ">i4"), ("offset", ">i8"), ("source", ">u2")])


class SourceRecord(NamedTuple):
    timestamp: int
    partition: int
    offset: int
    source: int
    id: bytes


def record_positions(timestamps: np.ndarray, partitions: np.ndarray, offsets: np.ndarray, source: int) -> pa.Array:
    positions = np.empty(len(offsets), _POSITIONS)
    positions["timestamp"], positions["partition"] = timestamps, partitions
    positions["offset"], positions["source"] = offsets, source
    return binary.fixed(positions)


def record_ids(positions: pa.Array, keys: pa.Array | None, source: int) -> pa.Array:
    """NULL for a record whose key can't be read."""
    identities = pc.binary_slice(positions, 8, POSITION.size - SOURCE_BYTES) if keys is None else keys
    return binary.joined(source.to_bytes(SOURCE_BYTES), identities)


def row_ids(numbers: np.ndarray, input_ids: pa.Array) -> pa.Array:
    lengths = binary.sizes(input_ids).astype(">u4")
    return binary.joined(binary.fixed(numbers.astype(">u4")), input_ids, binary.fixed(lengths))


def pair_ids(left: pa.Array, right: pa.Array) -> pa.Array:
    return binary.joined(_PAIR, left, right)


def digests_of(values: pa.Array) -> pa.Array:
    return binary.fixed(np.frombuffer(b"".join(map(xxh3_128_digest, values.to_pylist())), "V16"))


def derived_ids(identities: pa.Array) -> pa.Array:
    return binary.joined(_DERIVED, digests_of(identities))


def is_derived(input_id: bytes) -> bool:
    return input_id.startswith(_DERIVED)


def later_of(pairs: pa.Array) -> pa.Array:
    """Of each pair's two positions. An absent side's doesn't count."""
    left, right = pc.binary_slice(pairs, 0, POSITION.size), pc.binary_slice(pairs, POSITION.size, 2 * POSITION.size)
    is_left = pc.and_(pc.not_equal(left, NO_POSITION), pc.or_(pc.equal(right, NO_POSITION), pc.greater(left, right)))
    return pc.if_else(is_left, left, right)


def input_ids(ids: pa.Array) -> pa.Array:
    """What `row_ids` wrapped."""
    bounds = binary.offsets(ids)
    return binary.spans(binary.buffer(ids), bounds[:-1] + NUMBER_BYTES, bounds[1:] - LENGTH_BYTES)


def numbers_of(ids: pa.Array) -> np.ndarray:
    return binary.read_fixed(ids, 0, ">u4").astype(np.int32)


def timestamps_of(values: pa.Array, width: int = 1) -> np.ndarray:
    """The latest, of values that start with this many positions."""
    own = [binary.read_fixed(values, side * POSITION.size, ">i8") for side in range(width)]
    latest: np.ndarray = np.maximum.reduce(own).astype(np.int64)
    return latest


def source_records(positions: bytes, row_id: bytes) -> list[SourceRecord]:
    """The records that made a row or a pair, from left to right."""
    present = (each for each in POSITION.iter_unpack(positions) if each[-1] != 0xFFFF)
    return [SourceRecord._make((*position, own)) for position, own in zip(present, _record_ids(row_id), strict=True)]


def describe(records: Sequence[SourceRecord], topics: Sequence[str]) -> str:
    return " and ".join(f"{topics[each.source]} partition {each.partition} offset {each.offset}" for each in records)


def _record_ids(row_id: bytes) -> Iterator[bytes]:
    inner = row_id if row_id.startswith((_PAIR, _DERIVED)) else row_id[NUMBER_BYTES:-LENGTH_BYTES]
    if inner.startswith(_PAIR):
        middle = len(inner) - len(NO_ID) - int.from_bytes(inner[-LENGTH_BYTES:])
        yield from _record_ids(inner[len(_PAIR) : middle])
        yield from _record_ids(inner[middle:])
    elif inner:
        yield inner
