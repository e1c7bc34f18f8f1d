"""The ceiling: Weir's own Kafka code copies a topic exactly once, and looks at no record.

No other part of the benchmarks uses Weir's reader or writer.
"""

import asyncio
import sys

from aiokafka.structs import OffsetAndMetadata, TopicPartition

from stream_service.kafka.cluster import Cluster
from stream_service.kafka.connection import Connection
from stream_service.kafka.pack import pack
from stream_service.kafka.reader import Reader
from stream_service.kafka.records import Send, TopicLimits
from stream_service.kafka.writer import Writer
from stream_service.worker.process import keep_freed_memory


async def main(_: str, address: str, run: str, source: str, partitions: str) -> None:
    async with Cluster.open(Connection(address)) as cluster, Writer.open(cluster, run) as writer:
        reader = Reader(cluster, f"{run}_{source}", dict.fromkeys(range(int(partitions)), 0))
        while True:
            if len(records := await reader.read(1000)):
                send = Send("", records.partitions, records.keys, records.values, records.timestamps)
                await writer.send(pack(f"{run}_out", send, TopicLimits().record_bytes))
                ends = {TopicPartition(reader.topic, p): OffsetAndMetadata(end, "") for p, end in records.ends.items()}
                await writer.commit(run, ends)


keep_freed_memory()
asyncio.run(main(*sys.argv[1:]))
