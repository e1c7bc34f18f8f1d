"""Publishes records at a steady rate, and measures what that costs and how long their output takes."""

import asyncio
import time
from contextlib import aclosing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.harness import kafka
from benchmarks.harness.broker import Broker
from benchmarks.harness.engine import Engine, cpu_seconds
from benchmarks.harness.oracle import Oracle
from benchmarks.harness.output import Output
from benchmarks.harness.run import Run, Starter, new_run
from benchmarks.workloads.workload import Workload

# Records that wait for the engine. Their output shows that it is up.
BEFORE = 200
_TICKS_A_SECOND = 100


@dataclass(frozen=True)
class Flow:
    """`rate` records a second, in a burst at each tick, for `warm_up` seconds and then `seconds` that are timed."""

    rate: int
    warm_up: float
    seconds: float

    @property
    def first_timed(self) -> int:
        return BEFORE + round(self.rate * self.warm_up)

    @property
    def end(self) -> int:
        return self.first_timed + max(round(self.rate * self.seconds), 1)

    def due(self, numbers: np.ndarray) -> np.ndarray:
        """When the records with these numbers are to be published, in seconds from the start."""
        return (numbers - BEFORE) * _TICKS_A_SECOND // self.rate / _TICKS_A_SECOND


class Cores(NamedTuple):
    engine: float
    broker: float
    # What publishing and reading take from the machine.
    harness: float


class Result(NamedTuple):
    cores: Cores
    p50_ms: float
    p99_ms: float


async def publish(run: Run, engine: Engine, flow: Flow) -> tuple[float, Cores]:
    """When it began, and the cores in use after the warm-up."""
    source, due = run.workload.source, flow.due(np.arange(BEFORE, flow.end))
    async with kafka.publishing(run.topic(source.name)) as publisher:
        began = time.monotonic()
        measuring = asyncio.create_task(cores_over(flow.seconds, run.broker, engine, after=flow.warm_up))
        sent = 0
        while sent < len(due):
            await asyncio.sleep(began + due[sent] - time.monotonic())
            # A publisher that is late sends all that is due, as a real one's batches grow.
            until = max(int(np.searchsorted(due, time.monotonic() - began, "right")), sent + 1)
            await publisher.send(*run.oracle.records(source, BEFORE + sent, BEFORE + until))
            sent = until
        return began, await measuring


async def cores_over(seconds: float, broker: Broker, engine: Engine, after: float = 0) -> Cores:
    def spent() -> np.ndarray:
        engine.check()
        return np.array([engine.cpu(), cpu_seconds(broker.process), sum(psutil.Process().cpu_times()[:2])])

    await asyncio.sleep(after)
    before, began = spent(), time.monotonic()
    await asyncio.sleep(seconds)
    return Cores(*(spent() - before) / (time.monotonic() - began))


async def measure(broker: Broker, start: Starter, workload: Workload, flow: Flow) -> Result:
    """A delay runs from when a record was due to when its row was read, so the publisher's own lateness counts."""
    oracle = Oracle(workload, flow.end)
    rows = len(oracle.expected(flow.end))
    async with new_run(broker, oracle, BEFORE) as run:
        with start(run) as engine:
            output, arrivals = Output(run, engine), _Arrivals(run)
            await output.completed(BEFORE)
            following = asyncio.create_task(arrivals.follow())
            began, cores = await publish(run, engine, flow)
            await arrivals.reach(rows, engine)
            await output.completed(flow.end)
            following.cancel()
            await asyncio.wait([following])
    numbers, times = arrivals.by_record()
    delays = (times - began - flow.due(numbers))[numbers >= flow.first_timed]
    return Result(cores, *np.percentile(delays, [50, 99]) * 1000)


class _Arrivals:
    """When each row of the target was read. Rows are parsed afterwards, to leave the machine to the engine."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._keys, self._values = [], []
        self._times, self._counts = [], []

    async def follow(self) -> None:
        async with aclosing(kafka.follow(self._run.target)) as fetches:
            async for records in fetches:
                self._times.append(time.monotonic())
                self._counts.append(len(records.values))
                self._keys += records.keys
                self._values += records.values

    async def reach(self, rows: int, engine: Engine) -> None:
        seen = None
        while len(self._values) < rows:
            if seen != len(self._values):
                seen, since, cpu = len(self._values), time.monotonic(), engine.cpu()
            engine.check_progress(since, cpu, f"with {rows - seen:,} rows due")
            await asyncio.sleep(0.1)

    def by_record(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the number of the record that it came from, and the time."""
        numbers = self._run.oracle.read(self._keys, self._values, f"{self._run.workload.number}::BIGINT")
        return numbers, np.repeat(self._times, self._counts)
