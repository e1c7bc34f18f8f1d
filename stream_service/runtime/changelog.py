"""A shard's durable state: a compacted topic written in its transactions, and a local copy in RocksDB."""

from __future__ import annotations

import struct
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

from aiokafka.structs import TopicPartition

from stream_service.kafka.cluster import Cluster
from stream_service.kafka.pack import RecordBatch, pack
from stream_service.kafka.reader import read_range
from stream_service.kafka.records import Records, Send, TopicLimits
from stream_service.state.state import after, partition_prefix, partitions_of
from stream_service.state.stores import RocksStore, Writes
from transform_core.errors import StateLost
from transform_core.formats import binary

OffLoop = Callable[..., Awaitable[Any]]

# The copy holds a partition up to an offset, as it was at a time. It is written with each change.
_CHECKPOINT = struct.Struct("<qd")


def changelog_batches(topic: str, writes: Writes) -> Iterator[RecordBatch]:
    keys = binary.column(list(writes))
    send = Send.of(topic, partitions_of(keys), keys, list(writes.values()), time.time_ns() // 1_000_000)
    return pack(topic, send, TopicLimits().record_bytes)


class Changelog:
    def __init__(self, topic: str, store: RocksStore, off_loop: OffLoop) -> None:
        self.topic, self.store, self._off_loop = topic, store, off_loop
        # By partition, the offset after the last committed record that this shard knows of.
        self.ends: dict[int, int] = {}

    async def restore(self, cluster: Cluster, least_ends: Mapping[int, int]) -> None:
        """Brings these partitions up to date. Their last writer is fenced, and had got at least this far in each."""
        began, partitions = time.time(), [TopicPartition(self.topic, number) for number in least_ends]
        ends, earliest = await cluster.ends(partitions), await cluster.earliest(partitions)
        kept_seconds = int((await cluster.config(self.topic))["delete.retention.ms"]) / 1000
        stored = await self._off_loop(self.store.get_many, list(map(_checkpoint_key, least_ends)))
        for partition, checkpoint in zip(partitions, stored, strict=True):
            end, prefix = ends[partition], partition_prefix(partition.partition)
            offset, as_of = _CHECKPOINT.unpack(checkpoint) if checkpoint else (0, began)
            # Compaction drops old tombstones, so a copy that has long lacked more than a marker could miss deletes.
            if (offset + 1 < end and began - as_of > kept_seconds / 2) or offset > end:
                await self._off_loop(self.store.delete_range, prefix, after(prefix))
                offset, as_of = 0, began
            # Compaction leaves a topic's first offset where it is.
            if end < least_ends[partition.partition] or offset < earliest[partition]:
                raise StateLost(f"state is missing from the topic {self.topic}, partition {partition.partition}.")
            async for records in read_range(cluster, partition, offset, end):
                await self._off_loop(self._replay, records, as_of)
            self.ends[partition.partition] = end

    def checkpoints(self, ends: Mapping[TopicPartition, int]) -> dict[bytes, bytes]:
        """To be stored with a step's writes, once its records have been committed up to these offsets."""
        own, now = {each.partition: end for each, end in ends.items() if each.topic == self.topic}, time.time()
        self.ends |= own
        return {_checkpoint_key(partition): _CHECKPOINT.pack(end, now) for partition, end in own.items()}

    def _replay(self, records: Records, as_of: float) -> None:
        ((partition, end),) = records.ends.items()
        writes = dict(zip(records.keys.to_pylist(), records.values.to_pylist(), strict=True))
        # Records that Weir didn't write mustn't reach into another partition.
        own = {key: value for key, value in writes.items() if key and key.startswith(partition_prefix(partition))}
        self.store.write(own | {_checkpoint_key(partition): _CHECKPOINT.pack(end, as_of)})


def _checkpoint_key(partition: int) -> bytes:
    """No operator has the number 0."""
    return partition_prefix(partition) + b"\0checkpoint"
