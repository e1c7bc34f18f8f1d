"""The ceiling: Weir's own Kafka code copies a topic exactly once, and looks at no record.

No other part of the benchmarks uses Weir's reader or writer.
"""

import asyncio
import sys
from contextlib import AsyncExitStack

from aiokafka.structs import OffsetAndMetadata, TopicPartition

from stream_service.kafka.cluster import Cluster
from stream_service.kafka.connection import Connection
from stream_service.kafka.pack import pack
from stream_service.kafka.records import Send
from stream_service.kafka.writer import Writer
from stream_service.worker.process import keep_freed_memory


async def main(_: str, address: str, run: str, source: str, partitions: str) -> None:
    connection = Connection(address)
    async with AsyncExitStack() as stack, Writer.open(connection, run) as writer:
        readers = {}
        for partition in (TopicPartition(f"{run}_{source}", number) for number in range(int(partitions))):
            # A waiting fetch holds its connection up.
            readers[partition] = PartitionReader(
                await stack.enter_async_context(Cluster.open(connection)), partition, 0
            )
        reading = {asyncio.create_task(reader.read(1000)): partition for partition, reader in readers.items()}
        while True:
            done, _ = await asyncio.wait(reading, return_when=asyncio.FIRST_COMPLETED)
            fetched = {reading.pop(task): task.result() for task in done}
            reading |= {asyncio.create_task(readers[partition].read(1000)): partition for partition in fetched}
            if fetched := {partition: records for partition, records in fetched.items() if len(records)}:
                await writer.begin()
                for partition, records in fetched.items():
                    send = Send("", partition.partition, records.keys, records.values, records.timestamps)
                    await writer.send(pack(f"{run}_out", send, Accepts().record_bytes))
                await writer.commit(run, {p: OffsetAndMetadata(records.end, "") for p, records in fetched.items()})


keep_freed_memory()
asyncio.run(main(*sys.argv[1:]))
