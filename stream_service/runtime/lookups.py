"""Brings a transform's lookups up to date, after its records are fetched and before they are evaluated."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from aiokafka.structs import TopicPartition

from batch.stores.stores import Stores
from stream_service.catalog.models import Deployment
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.reader import read_range
from stream_service.runtime.changelog import OffLoop
from stream_service.runtime.lookup_rows import StreamRows, TableRows
from stream_service.runtime.topic_checks import CheckTopics
from transform_core.errors import Unavailable
from transform_core.objects import Stream
from transform_core.plan.relations import LookupTable


class Lookups:
    """A transform's, on one worker."""

    def __init__(self, related: Sequence[LookupTable], stores: Stores, deployment: Deployment) -> None:
        self._deployment = deployment
        self._tables = [TableRows(each, stores) for each in related if not isinstance(each.of, Stream)]
        self._streams = {each.of.topic: StreamRows(each) for each in related if isinstance(each.of, Stream)}
        self._positions: dict[TopicPartition, int] = {}
        self._turn = asyncio.Lock()

    async def refresh(self, cluster: Cluster, off_loop: OffLoop, check_topics: CheckTopics) -> None:
        async with self._turn:
            for table in self._tables:
                await off_loop(table.refresh)
            for topic, rows in self._streams.items():
                found = (await cluster.topics([topic])).get(topic)
                if found is None or not self._deployment.knows(topic, found.id):
                    await check_topics(True)
                    raise Unavailable(f"Kafka's brokers disagree about the topic {topic}.")
                # A committed record can stand behind an open transaction, so this waits for those to end.
                ends = await cluster.written_ends([TopicPartition(topic, number) for number in range(found.partitions)])
                if any(end < self._positions.get(partition, 0) for partition, end in ends.items()):
                    await off_loop(rows.clear)
                    self._positions |= dict.fromkeys(ends, 0)
                for partition, end in ends.items():
                    async for records in read_range(cluster, partition, self._positions.get(partition, 0), end):
                        await off_loop(rows.add, records)
                        self._positions[partition] = records.end
                await off_loop(rows.merge)
