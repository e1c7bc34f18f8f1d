"""Moves keyed rows to the partitions of their routes: by a function call within a shard, and a topic between shards.

The topic carries many changes in each Kafka record, which costs far less than one each.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.kafka.partitioning import partitions_for
from stream_service.kafka.records import Records, Send
from stream_service.operators.protocol import Changes, Provenance, Watermark
from stream_service.planner.plan import ExchangeNode
from transform_core.errors import StateLost
from transform_core.formats import binary
from transform_core.limits import MIB

FORMAT_VERSION = 2
# What an internal topic takes.
MESSAGE_BYTES = 8 * MIB

_USUAL_BYTES = 900_000
# More than a change's offsets, flags and numbers take.
_CHANGE_BYTES = 40
_BYTES = ("key", "value", *Provenance._fields)
_SCHEMA = pa.schema([*((name, pa.binary()) for name in _BYTES), ("timestamp", pa.int64())])


class _Message(msgspec.Struct, array_like=True, gc=False):
    version: int
    # An Arrow record batch.
    changes: bytes
    # Each a source, one of its partitions, and a time.
    watermarks: list[tuple[int, int, int]] = []


class Exchange:
    def __init__(self, node: ExchangeNode, count: int, own_partitions: Sequence[int]) -> None:
        self._node, self._count = node, count
        self._is_own = np.isin(np.arange(count), own_partitions)
        self.is_local = bool(self._is_own.all())
        # From other shards.
        self.waiting: deque[Records] = deque()

    def route(self, changes: Changes) -> tuple[Changes, Send | None]:
        """The changes that stay in this shard, and the records for the others."""
        if len(changes):
            changes = replace(changes, partitions=self._partitions_of(self._node.route(changes)))
        if self.is_local:
            return changes, None
        stays = self._is_own[changes.partitions]
        others = np.flatnonzero(~self._is_own).tolist()
        return changes.where(stays), to_records(self._node.id, changes.where(~stays), others)

    def _partitions_of(self, routes: pa.Array) -> np.ndarray:
        """Many rows share a route, and hashing one costs several times as much as finding its like."""
        if self._count == 1:
            return partitions_for(routes, self._count)
        distinct = binary.filled(routes).dictionary_encode()
        partitions: np.ndarray = partitions_for(distinct.dictionary, self._count)[distinct.indices.to_numpy()]
        return partitions


def to_records(channel: str, changes: Changes, partitions: Sequence[int]) -> Send:
    """Each change goes to its partition, and the watermarks follow to all of these."""
    messages = [(own, _Message(FORMAT_VERSION, part)) for own, part in _parts(changes)] if len(changes) else []
    if watermarks := [each[:3] for each in changes.watermarks]:
        messages += [(partition, _Message(FORMAT_VERSION, b"", watermarks)) for partition in partitions]
    values = [msgspec.msgpack.encode(message) for _, message in messages]
    return Send.of(channel, [partition for partition, _ in messages], None, values, time.time_ns() // 1_000_000)


def from_records(records: Records) -> Changes:
    batches, watermarks, counts = [], [], np.zeros(len(records), np.int64)
    for index, (value, partition) in enumerate(
        zip(records.values.to_pylist(), records.partitions.tolist(), strict=True)
    ):
        try:
            message = msgspec.msgpack.decode(value or b"", type=_Message)
            if message.version != FORMAT_VERSION:
                raise ValueError
            if message.changes:
                batches.append(pa.ipc.read_record_batch(pa.py_buffer(message.changes), _SCHEMA))
                batches[-1].validate(full=True)
                counts[index] = len(batches[-1])
        except (ValueError, OSError, EOFError, msgspec.DecodeError):
            place = f"offset {records.offsets[index]} of the internal topic {records.topic}"
            cause = f"{place} wasn't written by this version of Weir."
            raise StateLost(cause, "If a newer Weir wrote it, upgrade and resume. If not:") from None
        watermarks += [Watermark(*each, partition) for each in message.watermarks]
    if not batches:
        return replace(Changes.no_keyed_rows(), watermarks=tuple(watermarks))
    keys, values, *origins, timestamps = pa.concat_batches(batches).columns
    weights, partitions = (
        np.where(binary.is_present(values), 1, -1).astype(np.int8),
        np.repeat(records.partitions, counts),
    )
    return Changes([keys, values], weights, timestamps.to_numpy(), partitions, Provenance(*origins), tuple(watermarks))


def _parts(changes: Changes) -> Iterator[tuple[int, bytes]]:
    """One key's changes stay together if they can, so that a row's retraction and return are seen as one."""
    places = binary.joined(binary.fixed(changes.partitions.astype(">u4")), changes.keys)
    order = pc.sort_indices(places).to_numpy()
    changes, runs = changes.take(order), binary.runs(places.take(order))
    arrays = [changes.keys, changes.values, *changes.origins]
    reached = (
        sum(binary.offsets(array).astype(np.int64) for array in arrays) + np.arange(len(changes) + 1) * _CHANGE_BYTES
    )
    whole, start = pa.record_batch([*arrays, changes.timestamps], schema=_SCHEMA), 0
    for stop in (*(np.flatnonzero(np.diff(changes.partitions)) + 1).tolist(), len(changes)):
        while start < stop:
            end = stop
            if reached[stop] - reached[start] > _USUAL_BYTES:
                usual, most = (
                    np.searchsorted(reached, reached[start] + np.array([_USUAL_BYTES, MESSAGE_BYTES - MIB]), "right")
                    - 1
                )
                first, last = np.searchsorted(runs, [start, usual], "right")
                end = max(int(min(runs[max(first, last - 1)], most)), start + 1)
            yield int(changes.partitions[start]), whole[start:end].serialize().to_pybytes()
            start = end
