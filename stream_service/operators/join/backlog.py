"""The changes that a join has taken and not yet paired, because one transaction had no room for more.

They are in the state, by partition, so that whoever has that partition next finishes them.
"""

from __future__ import annotations

from collections.abc import Sequence

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators.join.layout import SIDES, of_kind
from stream_service.operators.join.side_changes import NetChanges
from stream_service.operators.provenance import POSITION
from stream_service.state.state import KIND_AT, PREFIX_BYTES, State, after, partitions_of
from transform_core.formats import binary

# By side, under their rows' keys: whether the row is new, the cause, and the new entry, if there is one.
WAITING = (b"p", b"q")
# Under a join key.
BOOKMARK = b"b"

_ENTRY_AT = 1 + POSITION.size


class Bookmark(msgspec.Struct, array_like=True):
    """Where a chunk ended among one join key's pairs: at a row of the other side, before one of this side's changes."""

    side: int
    other_key: bytes
    change: int
    # How many rows each of those changes has matched so far.
    matches: list[int]


class Backlog:
    def __init__(self, state: State, partitions: Sequence[int]) -> None:
        self._state = state
        self.partitions = set(partitions)
        self.refresh()

    def refresh(self) -> None:
        """Drops the partitions in which nothing waits any more."""
        waiting: set[int] = set()
        for kind in WAITING:
            scan = self._state.scanner(kind)
            prefixes = {partition: self._state.prefix(partition, kind) for partition in sorted(self.partitions)}
            waiting.update(p for p, prefix in prefixes.items() if next(scan(prefix, after(prefix)), None))
        self.partitions = waiting

    def add(self, side: int, changes: NetChanges) -> None:
        is_new = binary.fixed(changes.is_new.astype(np.uint8))
        values = binary.joined(is_new, changes.causes, changes.entries.fill_null(b""))
        self._state.writes.update(
            zip(of_kind(changes.keys, WAITING[side]).to_pylist(), values.to_pylist(), strict=True)
        )
        self.partitions.update(partitions_of(changes.keys).tolist())

    def remove(self, side: int, keys: pa.Array) -> None:
        self._state.writes.update(dict.fromkeys(of_kind(keys, WAITING[side]).to_pylist()))

    def mark(self, group: bytes, bookmark: Bookmark | None) -> None:
        key = group[:KIND_AT] + BOOKMARK + group[PREFIX_BYTES:]
        self._state.writes[key] = msgspec.msgpack.encode(bookmark) if bookmark else None

    def marked(self) -> tuple[bytes, Bookmark] | None:
        """A join key that is half done, as `groups_of` gives it."""
        for partition in self.partitions:
            for key, value in self._state.entries(self._state.prefix(partition, BOOKMARK)):
                return key, msgspec.msgpack.decode(value, type=Bookmark)
        return None

    def waiting(self, side: int, group: bytes | None = None) -> NetChanges:
        """One side's: all of them, or those of one join key."""
        kind, scan = WAITING[side], self._state.scanner(WAITING[side])
        prefixes = [self._state.prefix(partition, kind) for partition in sorted(self.partitions)]
        prefixes = [group[:KIND_AT] + kind + group[PREFIX_BYTES:]] if group else prefixes
        found = dict(entry for prefix in prefixes for entry in scan(prefix, after(prefix)))
        keys, values = binary.column(list(found)), binary.column(list(found.values()))
        entries = pc.if_else(binary.sizes(values) > _ENTRY_AT, pc.binary_replace_slice(values, 0, _ENTRY_AT, b""), None)
        is_new = binary.read_fixed(values, 0, "u1") > 0
        return NetChanges(of_kind(keys, SIDES[side]), is_new, pc.binary_slice(values, 1, _ENTRY_AT), entries)
