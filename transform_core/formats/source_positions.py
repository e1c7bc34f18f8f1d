"""Where one of Debezium's changes stands in its database's history, and so which rows a truncate removes."""

from __future__ import annotations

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


class Truncate(NamedTuple):
    """Its record's place in the topic, and its own in the database."""

    partition: int
    offset: int
    timestamp: int
    position: SourcePosition

    def removes(self, partition: int, offset: int, position: SourcePosition) -> bool:
        """Whether the change there came before it. Without positions, only its own partition's order tells."""
        precedes = position.precedes(self.position)
        return (partition == self.partition and offset <= self.offset) if precedes is None else precedes

    def covers(self, other: Truncate) -> bool:
        """Whether it leaves nothing for the other to remove."""
        return self.removes(other.partition, other.offset, other.position)


class _Source(msgspec.Struct):
    lsn: int | str | None = None
    scn: int | str | None = None
    file: str | None = None
    pos: int | None = None
    ts_ms: int | None = None


_SOURCE = msgspec.json.Decoder(_Source)


def read_position(source: msgspec.Raw) -> SourcePosition:
    """From a change's `source`."""
    try:
        fields = _SOURCE.decode(source)
    except (msgspec.DecodeError, UnicodeError):
        return UNKNOWN
    log = _number(fields.lsn or fields.scn)
    if fields.file and fields.pos:
        log = _number((_number(fields.file.rpartition(".")[2]) << 32) + fields.pos)
    return SourcePosition(log, _number(fields.ts_ms))


def _number(given: int | str | None) -> int:
    if isinstance(given, str):
        given = int(given) if given.isdecimal() and len(given) < 20 else None
    return given if given and 0 < given < 2**63 else 0
