"""A broker of the benchmark's own, and the topics of each run on it."""

import signal
import sys
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from aiokafka import TopicPartition

from benchmarks.workloads.workload import Workload
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.connection import Connection
from stream_service.kafka.local import LocalBroker
from stream_service.kafka.pack import pack
from stream_service.kafka.records import Send
from stream_service.kafka.writer import Writer

TARGET = "out"

_BATCH_BYTES = 256 * 1024
_SLICE = 50_000


@dataclass(frozen=True)
class Run:
    """One engine's turn: a name that starts each of its topics, and a folder."""

    name: str
    folder: Path
    cluster: Cluster
    workload: Workload

    @property
    def address(self) -> str:
        return self.cluster.connection.address

    def partitions(self, name: str) -> list[TopicPartition]:
        return [TopicPartition(f"{self.name}_{name}", number) for number in range(self.workload.partitions)]

    async def create_topics(self) -> None:
        for name, key in (
            *((source.name, source.key) for source in self.workload.sources),
            (TARGET, self.workload.key),
        ):
            config = {"cleanup.policy": "compact"} if key else {"retention.ms": "-1"}
            await self.cluster.create(f"{self.name}_{name}", self.workload.partitions, config)

    async def load(self, name: str, keys: pa.ChunkedArray, values: pa.ChunkedArray) -> None:
        """In one transaction, so that the records all appear as this returns."""
        topic, count = f"{self.name}_{name}", self.workload.partitions
        async with Writer.open(self.cluster.connection, f"{topic}-loader", 900) as writer:
            await writer.begin()
            for turn, start in enumerate(range(0, len(values), _SLICE)):
                part, now = slice(start, start + _SLICE), time.time_ns() // 1_000_000
                send = Send.of(name, turn % count, keys[part].combine_chunks(), values[part].combine_chunks(), now)
                for own in [send] if keys.null_count else by_key(send, count):
                    await writer.send(pack(topic, own, _BATCH_BYTES))
            await writer.commit()


@contextmanager
def local_kafka() -> Iterator[str]:
    """The address of a broker in a temporary folder (under TMPDIR), gone afterwards."""
    # Unwind on SIGTERM too, or the broker and the engine would outlive us.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))
    with tempfile.TemporaryDirectory(prefix="weir-benchmark-") as folder:
        broker = LocalBroker(Path(folder))
        try:
            yield broker.join()
        finally:
            broker.leave()


@asynccontextmanager
async def new_run(address: str, workload: Workload) -> AsyncIterator[Run]:
    async with Cluster.open(Connection(address)) as cluster:
        with tempfile.TemporaryDirectory(prefix="weir-benchmark-") as folder:
            run = Run(f"run{uuid.uuid4().hex[:8]}", Path(folder), cluster, workload)
            await run.create_topics()
            yield run
        # Leave the next engine no compaction to share the machine with.
        await cluster.delete([name for name in await cluster.topics(None) if not name.startswith("__")])
