"""The ceiling: Weir's own Kafka code copies a topic exactly once, and looks at no record."""

import asyncio
import sys

from aiokafka.structs import OffsetAndMetadata, TopicPartition
from stream_service.worker.allocator import keep_freed_memory

from stream_service.kafka.cluster import Cluster
from stream_service.kafka.connection import Connection
from stream_service.kafka.pack import pack
from stream_service.kafka.reader import PartitionReader
from stream_service.kafka.records import Send, TopicLimits
from stream_service.kafka.writer import Writer


async def main(_: str, address: str, run: str, source: str) -> None:
    connection, partition = Connection(address), TopicPartition(f"{run}_{source}", 0)
    async with Cluster.open(connection) as cluster, Writer.open(connection, run) as writer:
        reader = PartitionReader(cluster, partition, 0)
        reading = asyncio.create_task(reader.read(1000))
        while True:
            records, reading = await reading, asyncio.create_task(reader.read(1000))
            if len(records):
                send = Send("", 0, records.keys, records.values, records.timestamps)
                await writer.begin()
                await writer.send(pack(f"{run}_out", send, TopicLimits().record_bytes))
                await writer.commit(run, {partition: OffsetAndMetadata(records.end, "")})


keep_freed_memory()
asyncio.run(main(*sys.argv[1:]))
