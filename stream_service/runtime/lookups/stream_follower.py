"""Keeps a shard's index of a keyed stream up with its topic. The shard that has partition 0 also writes the copy."""

from __future__ import annotations

import time
from collections.abc import Mapping
from functools import partial

import msgspec
import numpy as np
from aiokafka.structs import TopicPartition
from msgspec.structs import replace

from stream_service.kafka.cluster import Cluster
from stream_service.kafka.fetch import OutOfRange
from stream_service.kafka.reader import Reader
from stream_service.kafka.records import Records
from stream_service.operators.lookup import LookupIndex
from stream_service.runtime.commits import Committer
from stream_service.runtime.lookups.stream_copy import Progress, StreamCopy
from stream_service.runtime.lookups.stream_rows import StreamRows
from stream_service.runtime.missed_deletes import may_have_missed_deletes, missing_from, read_keys, scratch_store
from stream_service.state.stores import Store
from transform_core.limits import MIB

_WAIT_MS = 100
# A fetch that waits holds its connection up. No other reader of a shard has this one.
_CONNECTION = 1000
# Less than this waits for the shard's next step, which saves a transaction.
_UNSENT_BYTES = 1 * MIB
_COMPARED_KEYS = 20_000
_NOTE = b"stream"


class StreamFollower:
    """Reading a record twice does no harm, since all those after it are read again before the index is used."""

    def __init__(self, cluster: Cluster, committer: Committer, index: LookupIndex, writes_copy: bool) -> None:
        self._cluster, self._committer, self._off_loop = cluster, committer, committer.host.off_loop
        self._index, self._rows, self._writes_copy = index, StreamRows(index), writes_copy
        self.topic = self._rows.stream.topic
        self._copy = StreamCopy(cluster, committer.deployment, self._rows.stream)
        self._progress = Progress()
        # The copy's offsets when this shard started. The index may be behind those, and mustn't set the copy back.
        self._copied: Mapping[int, int] = {}

    async def start(self) -> None:
        note, copied = await self._off_loop(self._index.note, _NOTE), await self._copy.progress()
        own, self._copied = msgspec.json.decode(note, type=Progress) if note else None, copied.offsets
        # Only an index that still has some rows can tell the copy that they are gone.
        if own is None or (self._writes_copy and own.swept_at > copied.swept_at):
            await self._restore(copied)
        elif self._writes_copy:
            offsets = {partition: min(offset, copied.offset(partition)) for partition, offset in own.offsets.items()}
            in_doubt = own.may_lack_deletes or copied.may_lack_deletes
            level_at = min(own.level_at, copied.level_at or own.level_at)
            self._progress = Progress(offsets, level_at, in_doubt, copied.swept_at)
        else:
            self._progress = own

    async def read_to(self, ends: Mapping[int, int], asked_at: int) -> None:
        """`ends` are those of all its partitions, as they were at that time in milliseconds, or later."""
        if any(end < max(self._progress.offset(p), self._copied.get(p, 0)) for p, end in ends.items()):
            # Kafka has lost records, and others may take their offsets.
            self._progress, self._copied = replace(self._progress, offsets={}), {}
        while behind := {p: self._progress.offset(p) for p, end in ends.items() if self._progress.offset(p) < end}:
            check_topic = partial(self._committer.check_topics, True)
            reader = Reader(self._cluster, self.topic, behind, check_topic, _CONNECTION)
            try:
                await self._read(reader, ends)
            except OutOfRange:
                await self._pass_expired(behind)
            finally:
                reader.close()
        self._progress = replace(self._progress, level_at=asked_at)
        if self._progress.may_lack_deletes:
            await self._compare_keys(len(ends))

    async def _read(self, reader: Reader, ends: Mapping[int, int]) -> None:
        """It doesn't wait for more at a broker whose partitions have all been read, but takes what has come."""
        while any(position < ends[partition] for partition, position in reader.positions.items()):
            records = await reader.read(_WAIT_MS)
            if records.compacted and not self._progress.may_lack_deletes:
                in_doubt = await may_have_missed_deletes(self._cluster, self.topic, self._progress.level_at)
                self._progress = replace(self._progress, may_lack_deletes=in_doubt)
            if records.ends:
                await self._committer.flush(_UNSENT_BYTES)
                await self._off_loop(self._apply, records)

    async def _pass_expired(self, partitions: Mapping[int, int]) -> None:
        """The copy may have the records that have left the topic."""
        earliest = await self._cluster.earliest([TopicPartition(self.topic, number) for number in partitions])
        expired = {each.partition: at for each, at in earliest.items() if at > self._progress.offset(each.partition)}
        copied = await self._copy.progress()
        if any(copied.offset(partition) > self._progress.offset(partition) for partition in expired):
            await self._restore(copied)
        else:
            self._progress = replace(self._progress, offsets=self._progress.offsets | expired)

    async def _restore(self, copied: Progress) -> None:
        began = time.time_ns() // 1_000_000
        await self._off_loop(self._index.clear)
        async for records in self._copy.records():
            await self._off_loop(self._rows.add, records)
        # One that starts from nothing has no row whose delete it could have missed.
        self._progress = copied if copied.offsets else replace(copied, level_at=began)
        await self._off_loop(self._index.write_note, _NOTE, msgspec.json.encode(self._progress))

    async def _compare_keys(self, partitions: int) -> None:
        async with scratch_store(self._committer.host) as present:
            for partition in range(partitions):
                await read_keys(self._cluster, self._rows.stream, partition, present, self._off_loop)
            last = None
            while keys := await self._off_loop(self._index.names, last, _COMPARED_KEYS):
                await self._off_loop(self._delete_missing, keys, present)
                await self._committer.flush(_UNSENT_BYTES)
                last = keys[-1]
        self._progress = replace(self._progress, may_lack_deletes=False)
        await self._off_loop(self._note, Records.none(self.topic))

    def _delete_missing(self, keys: list[bytes], present: Store) -> None:
        if gone := missing_from(present, keys):
            self._progress = replace(self._progress, swept_at=sum(self._progress.offsets.values()))
            # Noted first, so that no crash can hide from the next start that rows went.
            self._note(Records.of(self.topic, 0, [(key, None, 0) for key in gone], 0))
            self._index.delete(gone)

    def _apply(self, records: Records) -> None:
        latest = self._rows.add(records)
        self._progress = replace(self._progress, offsets=self._progress.offsets | dict(records.ends))
        copied = np.array([self._copied.get(partition, 0) for partition in range(max(records.ends) + 1)])
        self._note(latest.where(latest.offsets >= copied[latest.partitions]))

    def _note(self, changes: Records) -> None:
        """Notes the progress with the index, and sends it to the copy with the changes."""
        progress = self._progress
        self._index.write_note(_NOTE, msgspec.json.encode(progress))
        if self._writes_copy:
            further = {partition: at for partition, at in self._copied.items() if at > progress.offset(partition)}
            self._committer.dataflow.send(
                self._copy.send(changes, replace(progress, offsets=progress.offsets | further))
            )
