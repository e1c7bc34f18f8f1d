"""Where a row came from, as bytes that state and internal topics hold.

An age is a record's Kafka timestamp, partition, offset and source, and ages sort from the oldest.
A row id is the row's number among its record's rows, then the record's identity: its source, and its key or
else its position. A key's later record has the same identity, and a greater offset.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.streaming.packing import packed_bytes, packed_numbers, packed_tuples
from stream_service.runtime.problems import Problem
from stream_service.kafka.records import Records
from transform_core.formats import binary
from transform_core.objects import Stream

AGE = struct.Struct(">qiqH")
OFFSET_AT = 12
NUMBER = struct.Struct(">I")

# The age and row id of the left row, those of the right, and the row's number among those of the pair.
# Without a join or a match, the missing ones are empty.
Origin = tuple[bytes, bytes, bytes, bytes, int]

_EMPTY = msgspec.msgpack.encode(b"")
_AGES = np.dtype([("timestamp", ">i8"), ("partition", ">i4"), ("offset", ">i8"), ("source", ">u2")])


def ages_of(records: Records, timestamps: np.ndarray, source: int) -> pa.Array:
    ages = np.empty(len(records), _AGES)
    ages["timestamp"], ages["offset"] = timestamps, records.offsets
    ages["partition"], ages["source"] = records.partition, source
    return binary.fixed(ages)


def row_ids(numbers: np.ndarray, ages: pa.Array, keys: pa.Array | None, source: int) -> pa.Array:
    identities = pc.binary_slice(ages, 8, AGE.size - 2) if keys is None else keys
    return binary.joined(binary.fixed(numbers.astype(">u4")), source.to_bytes(2), identities)


def packed(sides: Sequence[pa.Array], numbers: np.ndarray) -> pa.Array:
    """Origins in MessagePack, from the ages and row ids that they have."""
    fields = [*map(packed_bytes, sides), *([[_EMPTY]] * (4 - len(sides))), packed_numbers(numbers)]
    return binary.joined(*packed_tuples(*fields))


def timestamp_of(age: bytes) -> int:
    return int.from_bytes(age[:8])


def offset_of(age: bytes) -> bytes:
    return age[OFFSET_AT:-2]


def describe(origin: Origin, sources: Sequence[Stream]) -> str:
    places = (AGE.unpack(age) for age in (origin[0], origin[2]) if age)
    return " and ".join(
        f"{sources[s].topic} partition {partition} offset {offset}" for _, partition, offset, s in places
    )


def problem_at(origin: Origin, reason: str, value: bytes, sources: Sequence[Stream]) -> Problem:
    """A problem with a row after its records have been consumed. It has the later record's position."""
    age, row_id = max(origin[:2], origin[2:4])
    timestamp, partition, offset, source = AGE.unpack(age)
    key = row_id[NUMBER.size + 2 :] if sources[source].key else None
    return Problem(reason, key, value, sources[source].topic, partition, offset, timestamp)
