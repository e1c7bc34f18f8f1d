"""Finds the keys that a truncate removes, a chunk at a time, and knows the changes that come too late for one."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from stream_service.runtime.debezium.known_keys import KnownKeys
from transform_core.formats.source_positions import SourcePosition, Truncate
from transform_core.limits import MIB

CHUNK_KEYS = 10_000
CHUNK_BYTES = 4 * MIB


class Removal(NamedTuple):
    truncate: Truncate
    partition: int
    keys: list[bytes]


class Truncates:
    """A partition notes a truncate with its last chunk. After a crash, beginning it again finds the keys left."""

    def __init__(self, known: KnownKeys, partitions: Sequence[int]) -> None:
        self._known = known
        self._applied = {partition: known.truncates(partition) for partition in partitions}
        self._due: deque[tuple[Truncate, int]] = deque()
        self._next_key = b""

    @property
    def has_applied_any(self) -> bool:
        return any(self._applied.values())

    @property
    def is_under_way(self) -> bool:
        return bool(self._due)

    def is_outdated(self, partition: int, offset: int, position: SourcePosition, table: int) -> bool:
        return any(truncate.removes(partition, offset, position, table) for truncate in self._applied[partition])

    def lacking(self, truncate: Truncate) -> list[int]:
        """The partitions that it is still to be applied to."""
        return [number for number, own in self._applied.items() if not any(each.covers(truncate) for each in own)]

    def begin(self, truncate: Truncate) -> None:
        self._due.extend((truncate, partition) for partition in self.lacking(truncate))

    def remove_some(self) -> Removal:
        """Drops the next keys from the state."""
        (truncate, partition), removed, size = self._due[0], [], 0
        for count, (key, entry) in enumerate(self._known.scan(partition, self._next_key)):
            if count == CHUNK_KEYS or size > CHUNK_BYTES:
                self._next_key = key
                break
            if truncate.removes(partition, entry.offset, entry.position, entry.table):
                self._known.drop((partition, key), entry)
                removed.append(key)
                size += len(key)
        else:
            self._applied[partition] = [
                *(old for old in self._applied[partition] if not truncate.covers(old)),
                truncate,
            ]
            self._known.put_truncates(partition, self._applied[partition])
            self._due.popleft()
            self._next_key = b""
        return Removal(truncate, partition, removed)
