"""One engine's turn at a workload: its topics, its folder and its input."""

import tempfile
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from pyarrow import parquet

from benchmarks.harness import kafka
from benchmarks.harness.broker import Broker
from benchmarks.harness.engine import Engine
from benchmarks.harness.oracle import Oracle
from benchmarks.workloads.workload import Source, Workload

_COMPACTED, _KEPT = {"cleanup.policy": "compact"}, {"retention.ms": "-1"}


@dataclass(frozen=True)
class Run:
    """`name` starts each of its topics. Runs that share it read the same sources, and differ in `target_name`."""

    name: str
    folder: Path
    broker: Broker
    oracle: Oracle
    target_name: str = "out"

    @property
    def workload(self) -> Workload:
        return self.oracle.workload

    @property
    def target(self) -> kafka.Topic:
        return self.topic(self.target_name)

    def topic(self, name: str) -> kafka.Topic:
        return kafka.Topic(self.broker.address, f"{self.name}_{name}", self.workload.partitions)

    def file(self, table: Source) -> Path:
        return self.folder / f"{self.name}_{table.name}.parquet"

    async def create_sources(self, backlog: int) -> None:
        """With that many records of the main source, and all of any other."""
        for source in reversed(self.workload.sources):
            if source.is_table:
                parquet.write_table(self.oracle.rows(source), self.file(source))
            else:
                await kafka.create({self.topic(source.name): _COMPACTED if source.key else _KEPT})
                await self.load(0, source.count or backlog, source)

    async def create_target(self) -> None:
        await kafka.create({self.target: _COMPACTED if self.workload.key else _KEPT})

    async def load(self, start: int, end: int, source: Source | None = None) -> None:
        """By default, of the main source."""
        part = source or self.workload.source, start, end
        await kafka.load(self.topic(part[0].name), *self.oracle.records(*part), self.oracle.timestamps(*part))


Starter = Callable[[Run], AbstractContextManager[Engine]]


@asynccontextmanager
async def new_run(broker: Broker, oracle: Oracle, backlog: int) -> AsyncIterator[Run]:
    with tempfile.TemporaryDirectory(prefix="weir-benchmark-") as folder:
        run = Run(f"run{uuid.uuid4().hex[:8]}", Path(folder), broker, oracle)
        await run.create_target()
        await run.create_sources(backlog)
        yield run
    # Leave the next engine no compaction to share the machine with.
    await kafka.delete_all(broker.address)
