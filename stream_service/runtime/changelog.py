"""A task's durable state: a compacted topic written in its transactions, and a local copy in RocksDB."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import msgspec
from aiokafka.structs import TopicPartition

from stream_service.kafka.cluster import Cluster
from stream_service.kafka.reader import read_range
from stream_service.kafka.records import Records, entries
from stream_service.state.state import FORMAT_VERSION, State
from stream_service.state.stores import RocksStore
from transform_core.errors import StateLost

OffLoop = Callable[..., Awaitable[Any]]

# No operator's key starts with this.
_CHECKPOINT = b"\0checkpoint"


class _Checkpoint(msgspec.Struct):
    """The copy holds the changelog up to an offset, as it was at a time. It is written with each change."""

    version: int = FORMAT_VERSION
    offset: int = 0
    time: float = 0


class Changelog:
    """Its plain methods touch the disk, and belong on the task's thread."""

    def __init__(self, partition: TopicPartition, folder: Path) -> None:
        self.partition = partition
        self._folder = folder
        self._store: RocksStore | None = None

    @property
    def store(self) -> RocksStore:
        self._store = self._store or RocksStore(self._folder)
        return self._store

    async def restore(self, cluster: Cluster, committed_end: int, off_loop: OffLoop) -> State:
        """Brings the copy up to date. The caller has fenced the last writer, whose records end at `committed_end`."""
        began = time.time()
        end = (await cluster.ends([self.partition]))[self.partition]
        if end < committed_end:
            raise self._missing()
        checkpoint: _Checkpoint = await off_loop(self._checkpoint)
        # Compaction drops old tombstones, so a copy that has been behind for long could miss deletes.
        kept_seconds = int((await cluster.config(self.partition.topic))["delete.retention.ms"]) / 1000
        too_old = checkpoint.offset < max(committed_end, 1) and began - checkpoint.time > kept_seconds / 2
        if too_old or checkpoint.version != FORMAT_VERSION or checkpoint.offset > end:
            await off_loop(lambda: self.store.clear())
            checkpoint = _Checkpoint(time=began)
        # Compaction leaves a topic's first offset where it is.
        if checkpoint.offset < (await cluster.earliest([self.partition]))[self.partition]:
            raise self._missing()
        async for records in read_range(cluster, self.partition, checkpoint.offset, end):
            await off_loop(self._replay, records, checkpoint.time)
        return State(self.store)

    def settle(self, state: State, end: int | None) -> None:
        """A step has committed, and its records in the changelog, if any, end at this offset."""
        state.settle(None if end is None else {_CHECKPOINT: _encode(end, time.time())})

    def close(self) -> None:
        if self._store:
            self._store.close()

    def _missing(self) -> StateLost:
        return StateLost(
            f"state is missing from the topic {self.partition.topic}, partition {self.partition.partition}."
        )

    def _checkpoint(self) -> _Checkpoint:
        (stored,) = self.store.get_many([_CHECKPOINT])
        return msgspec.json.decode(stored, type=_Checkpoint) if stored else _Checkpoint(time=time.time())

    def _replay(self, records: Records, as_of: float) -> None:
        writes = {key: value for key, value, _ in entries(records) if key}
        self.store.write(writes | {_CHECKPOINT: _encode(records.end, as_of)})


def _encode(offset: int, as_of: float) -> bytes:
    return msgspec.json.encode(_Checkpoint(FORMAT_VERSION, offset, as_of))
