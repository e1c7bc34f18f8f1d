"""What an old source task kept: the rows that each key last gave or, for a join that is bounded in time, event time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators import provenance
from stream_service.operators.normalize import DIGEST, ENTRY, ROW, SOURCE_KEY
from stream_service.operators.provenance import NO_POSITION, SOURCE_BYTES
from stream_service.planner.channels import source_channel
from stream_service.planner.plan import normalize_id
from stream_service.runtime.event_time import EVENT_TIME, TIMES
from stream_service.runtime.migration.converter import Converted, Converter, batches_of
from stream_service.runtime.migration.join_rows import JoinRows
from stream_service.runtime.positions import Position
from stream_service.state.stores import Store
from transform_core.formats import binary
from transform_core.objects import Stream

_SOURCE_KEY, _LATEST_TIME = b"k", b"t"
_DIGESTS_BY_KEY = msgspec.msgpack.Decoder(dict[bytes, bytes])
_BYTES_AND_KEYS = msgspec.msgpack.Decoder(tuple[bytes, list[bytes]])


class EventTimeConverter(Converter):
    def __init__(self, stream: Stream, numbers: Mapping[str, int]) -> None:
        channel = source_channel(stream)
        super().__init__(channel, channel, numbers[channel])
        self._lateness = (stream.max_lateness_ms or 0) * 1000

    def convert_state(self, old: Store, partition: int, position: Position) -> Iterator[Converted]:
        if stored := old.get_many([_LATEST_TIME])[0]:
            # An offset that was set with Kafka's own tools has no watermark.
            watermark = int(stored) - self._lateness if position.watermark is None else position.watermark
            self._state.writes[self._state.prefix(partition, EVENT_TIME)] = TIMES.pack(int(stored), watermark)
            yield self._taken()


class KeyedConverter(Converter):
    """For `normalize`. A row whose digest wasn't kept gets zeros, and so differs from its key's next one."""

    def __init__(self, stream: Stream, source_number: int, numbers: Mapping[str, int]) -> None:
        operator = normalize_id(stream)
        super().__init__(source_channel(stream), operator, numbers[operator])
        self._source = source_number.to_bytes(SOURCE_BYTES)

    def convert_state(self, old: Store, partition: int, position: Position) -> Iterator[Converted]:
        prefix = self._state.prefix(partition, SOURCE_KEY) + self._source
        for old_keys, old_entries in batches_of(old, _SOURCE_KEY):
            keys, entries = pc.binary_replace_slice(old_keys, 0, 1, prefix), self._entries(old_entries.to_pylist())
            self._state.writes.update(zip(keys.to_pylist(), entries.to_pylist(), strict=True))
            self._state.gained += len(keys)
            yield self._taken()

    def _entries(self, old_entries: Sequence[bytes]) -> pa.Array:
        raise NotImplementedError


class TargetFeeder(KeyedConverter):
    """It wrote the target itself, and kept each row's digest by its key."""

    def _entries(self, old_entries: Sequence[bytes]) -> pa.Array:
        rows = list(map(_DIGESTS_BY_KEY.decode, old_entries))
        keys, bounds = _flattened(rows)
        digests = pa.array(chain.from_iterable(own.values() for own in rows), DIGEST)
        return _encoded(pa.nulls(len(rows), pa.binary()), bounds, _in_order(bounds), keys, digests)


class CandidatesFeeder(KeyedConverter):
    """It kept the record's position, and its rows' target keys."""

    def _entries(self, old_entries: Sequence[bytes]) -> pa.Array:
        positions, rows = zip(*map(_BYTES_AND_KEYS.decode, old_entries), strict=True)
        keys, bounds = _flattened(rows)
        return _encoded(binary.column(positions), bounds, _in_order(bounds), keys)


class JoinFeeder(KeyedConverter):
    """It kept one digest of all the rows' JSON, and their keys in the join, which needs no position to retract one."""

    def __init__(self, stream: Stream, source_number: int, numbers: Mapping[str, int], rows: JoinRows) -> None:
        super().__init__(stream, source_number, numbers)
        self._rows = rows

    def _entries(self, old_entries: Sequence[bytes]) -> pa.Array:
        old_keys, bounds = _flattened([keys for _, keys in map(_BYTES_AND_KEYS.decode, old_entries)])
        positions = binary.column([NO_POSITION] * len(old_entries))
        return _encoded(positions, bounds, provenance.numbers_of(self._rows.ids(old_keys)), self._rows.keys(old_keys))


def _flattened(groups: Sequence[Sequence[bytes] | Mapping[bytes, bytes]]) -> tuple[pa.Array, np.ndarray]:
    """All the keys, and where each group's start, and then where the last one's end."""
    return binary.column(list(chain.from_iterable(groups))), np.cumsum([0, *map(len, groups)])


def _in_order(bounds: np.ndarray) -> np.ndarray:
    """Each row's number in its group."""
    numbers: np.ndarray = np.arange(bounds[-1]) - np.repeat(bounds[:-1], np.diff(bounds))
    return numbers


def _encoded(
    positions: pa.Array, bounds: np.ndarray, numbers: np.ndarray, keys: pa.Array, digests: pa.Array | None = None
) -> pa.Array:
    digests = pa.repeat(pa.scalar(bytes(DIGEST.byte_width), DIGEST), len(keys)) if digests is None else digests
    rows = pa.StructArray.from_arrays([pa.array(numbers, pa.int32()), digests, keys], fields=list(ROW))
    return ENTRY.encode([positions, pa.ListArray.from_arrays(pa.array(bounds, pa.int32()), rows)], len(positions))
