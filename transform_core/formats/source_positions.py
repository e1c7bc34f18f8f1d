"""Where one of Debezium's changes stands in its database's history, and so which rows a truncate removes."""

from __future__ import annotations

from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import msgspec

# A change that was made this long after another is the later one, even if a failover has set the log back.
# MySQL gives a statement the time at which it began, so a truncate that waited for a lock seems older than it is.
_SURELY_LATER_MS = 3_600_000


class SourcePosition(NamedTuple):
    """Each part is 0 where the change doesn't give it."""

    # PostgreSQL's LSN, Oracle's SCN, or the number of MySQL's binlog file and the place in it.
    log: int = 0
    time_ms: int = 0

    def precedes(self, truncate: SourcePosition) -> bool | None:
        """None if the two can't be told apart. A snapshot has the place in the log of the first change after it."""
        has_times = self.time_ms and truncate.time_ms
        if self.log and truncate.log:
            return self.log <= truncate.log and not (has_times and self.time_ms > truncate.time_ms + _SURELY_LATER_MS)
        return self.time_ms < truncate.time_ms if has_times and self.time_ms != truncate.time_ms else None


UNKNOWN, EARLIEST = SourcePosition(), SourcePosition(1, 1)
# In the place of a table's digest, where a change names none.
ANY_TABLE = 0


class Truncate(NamedTuple):
    """Its record's place in the topic, and its own in the database."""

    partition: int
    offset: int
    timestamp: int
    position: SourcePosition
    # Several tables can share a topic.
    table: int = ANY_TABLE

    def removes(self, partition: int, offset: int, position: SourcePosition, table: int) -> bool:
        """Whether the change there is an earlier one of its table. Without positions, its partition's order says."""
        if self.table != table and ANY_TABLE not in (self.table, table):
            return False
        precedes = position.precedes(self.position)
        return (partition == self.partition and offset <= self.offset) if precedes is None else precedes

    def covers(self, other: Truncate) -> bool:
        """Whether it leaves nothing for the other to remove."""
        return self.table in (ANY_TABLE, other.table) and self.removes(
            other.partition, other.offset, other.position, other.table
        )


class _Table(msgspec.Struct):
    db: str | None = None
    schema: str | None = None
    table: str | None = None


class _Source(_Table):
    lsn: int | str | None = None
    scn: int | str | None = None
    file: str | None = None
    pos: int | None = None
    ts_ms: int | None = None


_SOURCE, _TABLE = msgspec.json.Decoder(_Source), msgspec.json.Decoder(_Table)


def read_source(source: msgspec.Raw) -> tuple[SourcePosition, int]:
    """From a change's `source`: its position, and its table's digest."""
    try:
        fields = _SOURCE.decode(source)
    except (msgspec.DecodeError, UnicodeError):
        return UNKNOWN, _table_alone(source)
    log = _number(fields.lsn or fields.scn)
    if fields.file and fields.pos:
        log = _number((_number(fields.file.rpartition(".")[2]) << 32) + fields.pos)
    return SourcePosition(log, _number(fields.ts_ms)), _digest(fields.db, fields.schema, fields.table)


def _table_alone(source: msgspec.Raw) -> int:
    try:
        fields = _TABLE.decode(source)
    except (msgspec.DecodeError, UnicodeError):
        return ANY_TABLE
    return _digest(fields.db, fields.schema, fields.table)


@lru_cache(maxsize=1024)
def _digest(db: str | None, schema: str | None, table: str | None) -> int:
    if not table:
        return ANY_TABLE
    return int.from_bytes(blake2b(msgspec.json.encode([db or "", schema or "", table]), digest_size=7).digest()) + 1


def _number(given: int | str | None) -> int:
    if isinstance(given, str):
        given = int(given) if given.isdecimal() and len(given) < 20 else None
    return given if given and 0 < given < 2**63 else 0
