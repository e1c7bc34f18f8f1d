"""Writes MessagePack in bulk, for state entries that are read one by one, and seldom."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from transform_core.formats import binary

# In MessagePack, each of these is followed by a 32-bit number.
_BYTES, _NUMBER, _LIST, _MAP = 0xC6, 0xCE, 0xDD, 0xDF
_SHORT_LIST = 0x90
_TAGGED = np.dtype([("tag", "u1"), ("number", ">u4")])

# Parts that give MessagePack when joined.
Packed = list[pa.Array | bytes]


def packed_bytes(values: pa.Array) -> Packed:
    return [_tagged(_BYTES, binary.sizes(values)), values]


def packed_numbers(numbers: np.ndarray) -> Packed:
    return [_tagged(_NUMBER, numbers)]


def packed_tuples(*fields: Packed) -> Packed:
    return [bytes([_SHORT_LIST + len(fields)]), *(part for field in fields for part in field)]


def packed_groups(bounds: np.ndarray, items: Packed, values: Packed | None = None) -> Packed:
    """A list of the items from each bound to the next. With values, a map."""
    entries = binary.joined(*items, *(values or ()))
    return [_tagged(_MAP if values else _LIST, np.diff(bounds)), binary.grouped(entries, bounds)]


def _tagged(tag: int, numbers: np.ndarray) -> pa.Array:
    tagged = np.empty(len(numbers), _TAGGED)
    tagged["tag"], tagged["number"] = tag, numbers
    return binary.fixed(tagged)
