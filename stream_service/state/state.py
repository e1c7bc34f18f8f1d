"""What an operator reads and writes. Only committed writes reach the store, so an abort needs no undoing.

All of a shard's operators share one store. A key is a partition, the operator's number, a byte for the kind of
entry, and then what the operator likes. So one partition's state can be moved or dropped alone.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from heapq import merge

import numpy as np
import pyarrow as pa

from stream_service.state.stores import Scan, Store, Writes
from transform_core.formats import binary

FORMAT_VERSION = 2
KIND_AT = 3
PREFIX_BYTES = 4

_NO_PARTITION = 0xFFFF
_PREFIX = np.dtype([("partition", ">u2"), ("operator", "u1"), ("kind", "S1")])


def partitions_of(keys: pa.Array) -> np.ndarray:
    return binary.read_fixed(keys, 0, ">u2").astype(np.int32)


def partition_prefix(partition: int) -> bytes:
    return partition.to_bytes(2)


def shared_prefix(number: int) -> bytes:
    """For what belongs to no partition, and so isn't in the changelog."""
    return partition_prefix(_NO_PARTITION) + number.to_bytes(2)


def after(prefix: bytes) -> bytes:
    """The first key that is greater than all that start with the prefix."""
    kept = prefix.rstrip(b"\xff")
    return kept[:-1] + bytes([kept[-1] + 1])


class State:
    """One operator's. Their numbers start at 1."""

    def __init__(self, store: Store, number: int) -> None:
        self._store, self._number = store, number
        self._sealed: deque[dict[bytes, bytes | None]] = deque()
        # The step under way. An operator assigns to it, and None deletes.
        self.writes: dict[bytes, bytes | None] = {}
        # Keys that it is known to have created in that step. One that is deleted again is never written.
        self.created: set[bytes] = set()
        # How many more rows it holds after that step, as the operator counts them.
        self.gained = 0

    def prefix(self, partition: int, kind: bytes) -> bytes:
        return partition_prefix(partition) + bytes([self._number]) + kind

    def prefixes(self, partitions: np.ndarray, kinds: bytes | np.ndarray) -> pa.Array:
        prefixes = np.empty(len(partitions), _PREFIX)
        prefixes["partition"], prefixes["operator"], prefixes["kind"] = partitions, self._number, kinds
        return binary.fixed(prefixes)

    def get(self, key: bytes) -> bytes | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        values = self._store.get_many(keys)
        for layer in (*self._sealed, self.writes):
            if layer:
                values = list(map(layer.get, keys, values))
        return values

    def scanner(self, kind: bytes) -> Scan:
        """For ascending ranges of the keys of one kind, as they are now."""
        stored = self._store.scanner()
        layers = (*self._sealed, self.writes)
        newer = {key: value for layer in layers for key, value in layer.items() if key[KIND_AT] == kind[0]}
        keys = sorted(newer)

        def scan(start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]:
            first, last = bisect_left(keys, start), bisect_left(keys, stop)
            if first == last:
                return stored(start, stop)
            own = ((key, value) for key in keys[first:last] if (value := newer[key]) is not None)
            return merge(own, (entry for entry in stored(start, stop) if entry[0] not in newer))

        return scan if keys else stored

    def entries(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Those whose keys start with the prefix, which includes their kind."""
        return self.scanner(prefix[KIND_AT:PREFIX_BYTES])(prefix, after(prefix))

    def seal(self) -> tuple[Writes, int]:
        """Ends a step, and gives its writes and the rows gained. They stay visible until `forget`."""
        for key in [key for key in self.created if self.writes[key] is None]:
            del self.writes[key]
        self.created = set()
        self._sealed.append(self.writes)
        gained, self.writes, self.gained = self.gained, {}, 0
        return self._sealed[-1], gained

    def forget(self) -> None:
        """The oldest sealed step has committed, and is in the store."""
        self._sealed.popleft()
