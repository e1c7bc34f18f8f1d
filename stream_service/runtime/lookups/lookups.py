"""Brings a shard's lookups up to date, after its records are fetched and before they are evaluated."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from aiokafka.structs import TopicPartition

from stream_service.catalog.models import lookup_channel
from stream_service.kafka.cluster import Cluster
from stream_service.operators.lookup import LookupIndex
from stream_service.runtime.commits import Committer
from stream_service.runtime.lookups.stream_follower import StreamFollower
from stream_service.runtime.lookups.table_rows import TableRows
from stream_service.runtime.lookups.upstream import Upstream
from transform_core.errors import Unavailable
from transform_core.objects import Stream

_FOLLOW_SECONDS = 1.0

_Ends = Callable[[Sequence[TopicPartition]], Awaitable[dict[TopicPartition, int]]]


class Lookups:
    def __init__(self, cluster: Cluster, committer: Committer, writes_copies: bool) -> None:
        self._cluster, self._committer, self._writes_copies = cluster, committer, writes_copies
        self._host, self._deployment = committer.host, committer.deployment
        self._upstream = Upstream(cluster, self._host.catalog, self._deployment)
        self._tables: list[TableRows] = []
        self._streams: list[StreamFollower] = []
        self._read_at = time.monotonic() - _FOLLOW_SECONDS

    async def start(self) -> None:
        for index in self._committer.dataflow.indexes.values():
            await self._host.off_loop(index.keep_if_from, self._origin(index))
            if isinstance(index.lookup_table.of, Stream):
                self._streams.append(StreamFollower(self._cluster, self._committer, index, self._writes_copies))
            else:
                self._tables.append(await self._host.off_loop(TableRows, index, self._host.stores))

    async def refresh(self) -> None:
        """Until they have all that was published before now. A step must follow, to commit what the copies get."""
        if not self._deployment.transform.lookups:
            return
        self._read_at = time.monotonic()
        async for _ in self._upstream.wait():
            await self.follow()
        for table in self._tables:
            await self._read_table(table)
        # A committed record can stand behind an open transaction, so this waits for those to end.
        await self._read_streams(self._cluster.written_ends)

    async def follow(self) -> None:
        """While no record is evaluated, so that no change expires unread. It waits for nothing."""
        if not self._deployment.transform.lookups or time.monotonic() - self._read_at < _FOLLOW_SECONDS:
            return
        await self._read_streams(partial(self._cluster.ends, patience=0))
        await self._committer.flush()
        for table in self._tables:
            # That a table can't be read is a fault only once a record needs it.
            with suppress(Unavailable):
                await self._read_table(table)
        self._read_at = time.monotonic()

    async def _read_table(self, table: TableRows) -> None:
        pieces = table.refresh()
        try:
            while await self._host.off_loop(next, pieces, None) is not None:
                pass
        except BaseException:
            self._host.thread.submit(pieces.close)
            raise

    async def _read_streams(self, ends_of: _Ends) -> None:
        if not self._streams:
            return
        asked_at = time.time_ns() // 1_000_000
        found = await self._cluster.topics(stream.topic for stream in self._streams)
        for topic in (stream.topic for stream in self._streams):
            if topic not in found or not self._deployment.knows(topic, found[topic].id):
                await self._committer.check_topics(True)
                raise Unavailable(f"Kafka's brokers disagree about the topic {topic}.")
        ends = await ends_of([TopicPartition(topic, n) for topic in found for n in range(found[topic].partitions)])
        for stream in self._streams:
            await stream.read_to({p.partition: end for p, end in ends.items() if p.topic == stream.topic}, asked_at)

    def _origin(self, index: LookupIndex) -> str:
        """What its rows and keys depend on, beside the statement."""
        deployment, of = self._deployment, index.lookup_table.of
        topics = [of.topic, deployment.topic(lookup_channel(of))] if isinstance(of, Stream) else []
        return repr(([deployment.topic_ids.get(t) for t in topics], sorted(deployment.secret_fingerprints.items())))
