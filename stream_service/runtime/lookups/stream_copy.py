"""A compacted copy of what a transform has read of a looked-up stream, whose own topic may let records expire.

It holds each key's record undecoded, so it serves a successor that reads other columns. Each write ends with a
record of how far the copy has got.
"""

from __future__ import annotations

import time
from collections.abc import AsyncIterator
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from aiokafka.structs import TopicPartition
from xxhash import xxh3_64_digest

from stream_service.catalog.models import Deployment, lookup_channel
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.reader import read_range
from stream_service.kafka.records import Gaps, Records, Send
from stream_service.runtime.debezium.known_keys import Gap
from stream_service.runtime.exchange import MESSAGE_BYTES
from transform_core.formats import binary
from transform_core.formats.source_positions import Truncate
from transform_core.limits import MIB
from transform_core.objects import Stream

# The most that a key and its value may have, with room for what frames them.
_RECORD_BYTES = MESSAGE_BYTES - MIB

_ROW, _PROGRESS = b"r", b"p"
_TAIL_OFFSETS = 8
# A value starts with its record's partition.
_PARTITION = np.dtype(">i4")


class Progress(msgspec.Struct, frozen=True):
    """How much of the stream's topic an index or the copy has."""

    # By partition, the offset to read next.
    offsets: dict[int, int] = {}
    # In milliseconds, when there was last nothing left to read.
    level_at: int = 0
    may_lack_deletes: bool = False
    # It rises, to at least the sum of the offsets, whenever rows are deleted that had no tombstone.
    swept_at: int = 0
    truncates: dict[int, list[Truncate]] = {}
    gaps: dict[int, list[Gap]] = {}

    def offset(self, partition: int) -> int:
        return self.offsets.get(partition, 0)


def fits_copy(records: Records) -> np.ndarray:
    """By record."""
    fits: np.ndarray = binary.sizes(records.keys) + binary.sizes(records.values) <= _RECORD_BYTES
    return fits


class StreamCopy:
    def __init__(self, cluster: Cluster, deployment: Deployment, stream: Stream) -> None:
        self._cluster, self._channel = cluster, lookup_channel(stream)
        self._partition = TopicPartition(deployment.topic(self._channel), 0)
        # What was read of an earlier topic with the stream's name doesn't count.
        topic = xxh3_64_digest(deployment.topic_ids[stream.topic].encode())
        self._rows, self._progress = topic + _ROW, topic + _PROGRESS

    def send(self, changes: Records, progress: Progress) -> Send:
        changes = changes.where(binary.sizes(changes.keys) <= _RECORD_BYTES)
        values = binary.joined(binary.fixed(changes.partitions.astype(_PARTITION)), changes.values)
        values = pc.if_else(fits_copy(changes), values, None)
        keys = pa.concat_arrays([binary.joined(self._rows, changes.keys), binary.column([self._progress])])
        values = pa.concat_arrays([values, binary.column([msgspec.json.encode(progress)])])
        return Send.of(self._channel, 0, keys, values, time.time_ns() // 1_000_000)

    async def progress(self) -> Progress:
        """It looks back from the end, past what was aborted."""
        end, length = await self._end(), _TAIL_OFFSETS
        while end:
            start, notes = max(end - length, 0), []
            async for records in read_range(self._cluster, self._partition, start, end):
                notes += records.values.filter(pc.equal(records.keys, self._progress)).to_pylist()
            if notes:
                return msgspec.json.decode(notes[-1], type=Progress)
            end, length = start, length * _TAIL_OFFSETS
        return Progress()

    async def records(self) -> AsyncIterator[Records]:
        """With the stream's keys and partitions, but no offsets. They are as new as any progress read before."""
        async for records in read_range(self._cluster, self._partition, 0, await self._end()):
            own = records.where(binary.flags(pc.equal(pc.binary_slice(records.keys, 0, len(self._rows)), self._rows)))
            partitions = binary.read_fixed(own.values.fill_null(bytes(_PARTITION.itemsize)), 0, _PARTITION)
            yield replace(
                own,
                keys=pc.binary_replace_slice(own.keys, 0, len(self._rows), b""),
                values=pc.binary_replace_slice(own.values, 0, _PARTITION.itemsize, b""),
                partitions=partitions.astype(np.int32),
                offsets=np.zeros_like(own.offsets),
                ends={},
                # A value that one of them still leaves out wasn't known, so none may take it from the one before.
                gaps=[Gaps(partition, np.array([0]), 1) for partition in np.unique(partitions).tolist()],
            )

    async def _end(self) -> int:
        return (await self._cluster.ends([self._partition]))[self._partition]
