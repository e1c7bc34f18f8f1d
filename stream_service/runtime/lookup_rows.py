"""Keeps the rows that a lookup sees: only the columns that it reads, in memory."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from batch.stores.delta import Mark
from batch.stores.stores import Stores
from stream_service.kafka.records import Records
from transform_core.errors import Unavailable
from transform_core.formats.stream import StreamCodec
from transform_core.objects import Stream, Table
from transform_core.plan.relations import LookupTable

_MOST_CHUNKS = 32


class TableRows:
    def __init__(self, related: LookupTable, stores: Stores) -> None:
        assert isinstance(related.of, Table)
        self._related, self._table, self._stores = related, related.of, stores
        self._mark: Mark | None = None

    def refresh(self) -> None:
        """Reads the table again, if a commit has touched those columns. One that has left the lake isn't empty."""
        columns = [self._table.columns[number] for number in sorted(self._related.wanted)]
        version, old = self._stores.readable(self._table, columns), self._mark
        if version.delta is None and ((old and old[0]) or self._stores.has_left(self._table)):
            name = self._table.name
            raise Unavailable(
                f"{version.described} is gone, and every lookup in {name} would find nothing.",
                f"Check WEIR_LAKE, or put the table back. Or else write it afresh, with its transform or with "
                f"`weir load {name} FILE`: a file that holds [] leaves it empty.",
            )
        since = list(version.commits(old[1])) if old and old[0] == version.mark[0] else []
        is_known = old == version.mark or (old and len(since) == version.mark[1] - old[1] > 0)
        if not is_known or any(commit.touches({column.name for column in columns}) for commit in since):
            with self._stores.session() as session:
                self._related.rows = session.table(version.scan(session, columns))
        self._mark = version.mark


class StreamRows:
    """A record that doesn't fit the checked columns withdraws its key's row, as it does from any keyed source."""

    def __init__(self, related: LookupTable) -> None:
        assert isinstance(related.of, Stream)
        self._related, self._codec = related, StreamCodec(related.of, related.wanted)
        self._new: list[pa.Table] = []
        self._pending = 0
        self.clear()

    def clear(self) -> None:
        self._related.rows = self._related.no_rows().append_column("key", pa.array([], pa.binary()))
        self._new, self._pending = [], 0

    def add(self, records: Records) -> None:
        if not len(records):
            return
        decoded = self._codec.decode(records.keys, records.values)
        unusable = set(decoded.unusable)
        columns = {f"v{number}": decoded.arrays[number] for number in sorted(self._related.wanted)}
        present = [index not in unusable for index in range(len(records))]
        self._new.append(pa.table({**columns, "key": decoded.keys, "present": present}))
        self._pending += len(records)
        # Merging costs as much as the rows held, so a backlog is merged only each time it has doubled them.
        if self._pending > len(self._related.rows):
            self.merge()

    def merge(self) -> None:
        if not self._new:
            return
        new, held = pa.concat_tables(self._new), self._related.rows
        latest = {key: row for row, key in enumerate(new["key"].to_pylist())}
        new = new.take(list(latest.values()))
        kept = held.filter(pc.invert(pc.is_in(held["key"], new["key"].combine_chunks())))
        rows = pa.concat_tables([kept, new.filter(new["present"]).drop_columns("present")])
        self._related.rows = rows.combine_chunks() if rows["key"].num_chunks > _MOST_CHUNKS else rows
        self._new, self._pending = [], 0
