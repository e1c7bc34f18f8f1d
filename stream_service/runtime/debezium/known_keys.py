"""The state that is kept of a Debezium stream: each key's last change and large values, by partition."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
from xxhash import xxh3_128_digest

from stream_service.kafka.records import NO_END
from stream_service.state.state import PREFIX_BYTES, State, after
from transform_core.formats.source_positions import SourcePosition, Truncate

# A key's values are apart from its entry, so that they are read and written only when they must be.
_ENTRY, _VALUES, _TRUNCATES, _BACKFILL, _GAPS = b"k", b"v", b"t", b"b", b"g"
_LAYOUT = struct.Struct(">qqqqI16s")

# A partition, and a key in it.
Key = tuple[int, bytes]


class Entry(NamedTuple):
    """Of a key's last change."""

    offset: int
    position: SourcePosition
    table: int
    values_bytes: int
    values_digest: bytes


class Gap(NamedTuple):
    """An offset whose record was missed. A record before `until` may have left out a value which that one set."""

    offset: int
    until: int = NO_END


class KnownKeys:
    def __init__(self, state: State) -> None:
        self._state = state

    def entries(self, keys: Sequence[Key]) -> dict[Key, Entry]:
        """For those that have one."""
        found = self._state.get_many([self._at(_ENTRY, key) for key in keys])
        return {key: _entry(stored) for key, stored in zip(keys, found, strict=True) if stored}

    def values(self, keys: Sequence[Key]) -> list[bytes | None]:
        return self._state.get_many([self._at(_VALUES, key) for key in keys])

    def scan(self, partition: int, start: bytes) -> Iterator[tuple[bytes, Entry]]:
        """In the order of their keys, from this one."""
        prefix = self._state.prefix(partition, _ENTRY)
        for key, stored in self._state.scanner(_ENTRY)(prefix + start, after(prefix)):
            yield key[PREFIX_BYTES:], _entry(stored)

    def put(
        self, key: Key, old: Entry | None, offset: int, position: SourcePosition, table: int, values: bytes
    ) -> None:
        digest, writes = xxh3_128_digest(values), self._state.writes
        writes[self._at(_ENTRY, key)] = _LAYOUT.pack(offset, *position, table, len(values), digest)
        if digest != old.values_digest if old else values:
            writes[self._at(_VALUES, key)] = values or None
        self._state.gained += old is None

    def drop(self, key: Key, old: Entry) -> None:
        self._state.writes[self._at(_ENTRY, key)] = None
        if old.values_bytes:
            self._state.writes[self._at(_VALUES, key)] = None
        self._state.gained -= 1

    def truncates(self, partition: int) -> list[Truncate]:
        """Those whose rows have all been removed from the partition."""
        stored = self._state.get(self._state.prefix(partition, _TRUNCATES))
        return msgspec.json.decode(stored or b"[]", type=list[Truncate])

    def put_truncates(self, partition: int, truncates: Sequence[Truncate]) -> None:
        self._state.writes[self._state.prefix(partition, _TRUNCATES)] = msgspec.json.encode(truncates)

    def gaps(self, partition: int) -> list[Gap]:
        stored = self._state.get(self._state.prefix(partition, _GAPS))
        return msgspec.json.decode(stored, type=list[Gap]) if stored else []

    def add_gap(self, partition: int, gap: Gap) -> None:
        """Only those are kept that cast doubt on something which no other does."""
        old = self.gaps(partition)
        if not any(each.offset >= gap.offset and each.until >= gap.until for each in old):
            kept = [each for each in old if each.offset > gap.offset or each.until > gap.until]
            self._state.writes[self._state.prefix(partition, _GAPS)] = msgspec.json.encode([*kept, gap])

    def backfill_offset(self, partition: int) -> int | None:
        """Where the partition's backfill goes on from. None once that is done."""
        stored = self._state.get(self._state.prefix(partition, _BACKFILL))
        offset: int | None = msgspec.json.decode(stored or b"0", type=int | None)
        return offset

    def put_backfill_offset(self, partition: int, offset: int | None) -> None:
        self._state.writes[self._state.prefix(partition, _BACKFILL)] = msgspec.json.encode(offset)

    def _at(self, kind: bytes, key: Key) -> bytes:
        return self._state.prefix(key[0], kind) + key[1]


def _entry(stored: bytes) -> Entry:
    offset, log, time_ms, table, values_bytes, values_digest = _LAYOUT.unpack(stored)
    return Entry(offset, SourcePosition(log, time_ms), table, values_bytes, values_digest)
