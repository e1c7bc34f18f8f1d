"""The old join's state and topic. Join keys are other bytes now, so most rows change partition."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.kafka.partitioning import partitions_for
from stream_service.kafka.records import Records
from stream_service.operators import provenance
from stream_service.operators.join.backlog import Backlog, Bookmark
from stream_service.operators.join.intervals import timer_keys
from stream_service.operators.join.layout import MATCHES, SIDES, groups_of, routes_of
from stream_service.operators.join.side_changes import NetChanges
from stream_service.operators.protocol import Changes, Provenance, interleaved
from stream_service.operators.provenance import NO_POSITION, POSITION
from stream_service.planner.channels import exchange_channel
from stream_service.runtime.migration.converter import Converted, ExchangeConverter, batches_of
from stream_service.runtime.migration.join_rows import JoinRows
from stream_service.runtime.positions import Position
from stream_service.state.stores import Store, Writes
from transform_core.formats import binary

JOIN = "join"

_BOOKMARK = b"b"
# An old entry is the row's position, the number of rows that it matches, and its JSON.
_ROW_AT = POSITION.size + MATCHES.size


class OldBookmark(msgspec.Struct, array_like=True):
    """How far a task had got with a batch of its topic that took several transactions. Its position is the start.

    It paired the left changes, then the right ones, each in the order of their keys, and then expired rows.
    """

    start: int
    end: int
    # 2 while it was expiring rows.
    side: int = 0
    other_key: bytes = b""
    change: int = 0
    matches: list[int] = []


def bookmark_in(old: Store) -> OldBookmark | None:
    (stored,) = old.get_many([_BOOKMARK])
    return msgspec.msgpack.decode(stored, type=OldBookmark) if stored else None


class JoinConverter(ExchangeConverter):
    """The old timers are made again from the rows, and the watermarks come from the sources."""

    # A row's key, whether it is known not to be stored, the change's position, and the row or NULL to remove it.
    schema = pa.schema([("key", pa.binary()), ("is_new", pa.bool_()), ("position", pa.binary()), ("row", pa.binary())])

    def __init__(self, rows: JoinRows, number: int, partitions: int) -> None:
        super().__init__(exchange_channel(JOIN), JOIN, number)
        self._rows, self._partitions = rows, partitions

    def convert_state(self, old: Store, partition: int, position: Position) -> Iterator[Converted]:
        for side, kind in enumerate(SIDES):
            for old_keys, old_entries in batches_of(old, kind):
                positions = pc.binary_slice(old_entries, 0, POSITION.size)
                rows = self._routed(old_keys, positions, pc.binary_replace_slice(old_entries, 0, _ROW_AT, b""))
                keys = self._state_keys(side, rows)
                entries = binary.joined(pc.binary_slice(old_entries, POSITION.size, _ROW_AT), positions, rows.values)
                self._state.writes.update(zip(keys.to_pylist(), entries.to_pylist(), strict=True))
                if self._rows.is_timed:
                    self._state.writes.update(dict.fromkeys(timer_keys(side, keys).to_pylist(), b""))
                self._state.gained += len(keys)
                yield self._taken()

    def convert_batch(self, bookmark: OldBookmark, batch: Sequence[Records]) -> Writes:
        """What is left to do of the batch that a task was in the middle of, as the join's backlog."""
        if bookmark.side >= len(SIDES):
            return {}
        old_changes = self._read(*batch)
        # The left side's keys sort before the right's, so this is all that wasn't finished.
        first_key = SIDES[bookmark.side] + bookmark.other_key[1 : bookmark.other_key.index(0) + 1]
        changes = self._as_changes(old_changes.filter(pc.greater_equal(old_changes["key"], first_key)), 0)
        backlog, sides = Backlog(self._state, ()), binary.read_fixed(changes.keys, 0, "S1")
        for side in (side for side, name in enumerate(SIDES) if name in sides):
            own = changes.where(sides == SIDES[side])
            entries = binary.joined(MATCHES.pack(0), own.origins.positions, own.values)
            backlog.add(side, NetChanges.of(self._state_keys(side, own), own.origins.causes, entries))
        other = self._routed(binary.column([bookmark.other_key]), binary.column([NO_POSITION]), binary.column([None]))
        other_key = self._state_keys(1 - bookmark.side, other)
        mark = Bookmark(bookmark.side, other_key[0].as_py(), bookmark.change, bookmark.matches)
        backlog.mark(groups_of(other_key)[0].as_py(), mark)
        return self._taken()[0]

    def _as_changes(self, changes: pa.RecordBatch, partition: int) -> Changes:
        """A row used to replace the one with its key. Now that is retracted first."""
        old_keys, is_new, positions, old_rows = changes.columns
        rows = self._routed(old_keys, positions, old_rows)
        replacing = np.flatnonzero(rows.adds & ~binary.flags(is_new))
        own = rows.take(replacing)
        retractions = replace(own, columns=[own.keys, pa.nulls(len(own), pa.binary())], weights=-own.weights)
        return interleaved((retractions, replacing), (rows, np.arange(len(rows))))

    def _routed(self, old_keys: pa.Array, positions: pa.Array, old_rows: pa.Array) -> Changes:
        changes = Changes(
            [self._rows.keys(old_keys), self._rows.values(old_keys, old_rows)],
            np.where(binary.is_present(old_rows), 1, -1).astype(np.int8),
            provenance.timestamps_of(positions),
            np.zeros(len(old_keys), np.int32),
            Provenance(positions, positions, self._rows.ids(old_keys)),
        )
        return replace(changes, partitions=partitions_for(routes_of(changes), self._partitions))

    def _state_keys(self, side: int, rows: Changes) -> pa.Array:
        prefixes = self._state.prefixes(rows.partitions, SIDES[side])
        return binary.joined(prefixes, pc.binary_replace_slice(rows.keys, 0, 1, b""), rows.origins.ids)
