"""Reads one partition's committed records, a batch at a time.

aiokafka's consumer builds two Python objects for each record, which costs more than evaluating it, and can't
get past the empty control batches that compaction leaves. So this sends its fetch requests itself.
"""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing
from functools import partial

from aiokafka import errors
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.structs import TopicPartition

from stream_service.kafka.cluster import Cluster
from stream_service.kafka.connection import check, retrying
from stream_service.kafka.unpack import unpack
from stream_service.kafka.records import Records
from transform_core.limits import MIB

_FETCH_BYTES = 8 * MIB
_READ_COMMITTED = 1


class OutOfRange(Exception):
    """The partition no longer has the reader's position."""


class PartitionReader:
    """A waiting fetch holds its connection up, so a reader that waits needs a cluster of its own.

    After a failed fetch, `check_topic` raises if the topic is gone or is a namesake. By default, only if it is gone.
    """

    def __init__(
        self,
        cluster: Cluster,
        partition: TopicPartition,
        position: int,
        check_topic: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        self._check_topic = check_topic or partial(cluster.partitions_of, partition.topic)
        self._cluster = cluster
        self._partition = partition
        self._fetched: Iterator[Records] = iter(())
        self._end = position
        # From the last answer that showed it: where the partition ended, and the time before that was asked.
        self._written_end = position
        self._asked_at: int | None = None
        self.position = position

    @property
    def behind(self) -> bool:
        return self.position < self._end

    @property
    def drained_at(self) -> int | None:
        """In milliseconds, a time at which nothing was left to read, not even in an open transaction."""
        return self._asked_at if self.position >= self._written_end else None

    async def read(self, wait_ms: int = 0) -> Records:
        """The next records; none if the wait ends first."""
        records = next(self._fetched, None)
        if records is None:
            data, aborted = await retrying(self._cluster.client, lambda: self._fetch(wait_ms))
            self._fetched = unpack(self._partition, self.position, data, aborted)
            records = next(self._fetched)
        self.position = records.end
        return records

    async def _fetch(self, wait_ms: int) -> tuple[bytes, Sequence[tuple[int, int]]]:
        topic, partition = self._partition
        wanted = [(topic, [(partition, self.position, _FETCH_BYTES)])]
        request = FetchRequest(wait_ms, 1, _FETCH_BYTES, _READ_COMMITTED, wanted)
        # Read after the fetch, the clock could be past records that came while this process was frozen.
        leader, asked_at = self._cluster.leader(self._partition), time.time_ns() // 1_000_000
        response = await self._cluster.client.send(leader, request, held_seconds=wait_ms / 1000)
        check(getattr(response, "error_code", 0), topic)
        if not response.topics:
            # That is how a broker answers a client that is over its quota, whatever is waiting.
            return b"", ()
        _, code, written_end, stable_end, _, aborted, *_, data = response.topics[0][1][0]
        if code:
            # Retrying a deleted topic would read its next namesake from this one's position.
            await self._check_topic()
        if code == errors.OffsetOutOfRangeError.errno:
            raise OutOfRange
        check(code, topic)
        self._end, self._written_end, self._asked_at = stable_end, written_end, asked_at
        return data or b"", aborted or ()


async def read_range(cluster: Cluster, partition: TopicPartition, start: int, end: int) -> AsyncIterator[Records]:
    """What is left between two offsets."""
    reader = PartitionReader(cluster, partition, start)
    while reader.position < end:
        try:
            records = await reader.read(wait_ms=100)
        except OutOfRange:
            earliest = (await cluster.earliest([partition]))[partition]
            if earliest <= reader.position:
                return
            reader.position = earliest
            continue
        yield records.split_at(end)[0] if records.end > end else records


async def read_topic(
    cluster: Cluster, topic: str, latest: int | None = None
) -> AsyncGenerator[tuple[Records, float], None]:
    """Everything committed so far, or about that many of the latest offsets, with the fraction done."""
    partitions = await cluster.partitions_of(topic)
    starts, ends = await cluster.earliest(partitions), await cluster.ends(partitions)
    if latest is not None:
        # A transaction's marker takes an offset too.
        starts = {p: max(start, ends[p] - max(2, latest // len(partitions))) for p, start in starts.items()}
    total, done = sum(ends.values()) - sum(starts.values()), 0
    for partition in partitions:
        async for records in read_range(cluster, partition, starts[partition], ends[partition]):
            yield records, (done + records.end - starts[partition]) / total
        done += ends[partition] - starts[partition]


async def holds_records(cluster: Cluster, topic: str) -> bool:
    async with aclosing(read_topic(cluster, topic)) as batches:
        async for records, _ in batches:
            if len(records):
                return True
    return False
