"""The time from publishing a record to reading its committed output, at 1,000 records a second.

The first ten seconds are a warm-up. The peers commit every 100 ms, which is Kafka Streams' default for exactly once.
"""

import asyncio
import time
from functools import partial

import numpy as np
from aiokafka import AIOKafkaProducer

from benchmarks.harness import peers
from benchmarks.harness.command import judge, options, prepare, some_of
from benchmarks.harness.oracle import Oracle
from benchmarks.harness.throughput import Output, Starter, fill
from benchmarks.harness.topics import TARGET, Run, local_kafka, new_run
from benchmarks.harness.weir import weir
from benchmarks.workloads.contacts import UNION
from benchmarks.workloads.orders import orders
from benchmarks.workloads.workload import Workload
from stream_service.kafka.cluster import Cluster

_WORKLOADS = {workload.name: workload for workload in (UNION, orders(10_000))}
_ENGINES = {
    "Weir": weir,
    "Streams": partial(peers.streams, commit_ms=100),
    "Flink": partial(peers.flink, checkpoint_ms=100, mini_batches=False),
    "Quix": partial(peers.quix, commit_ms=100),
    "Faust": peers.faust,
}
_RATE, _TICK_SECONDS = 1000, 0.005
_BEFORE, _WARM_UP, _TIMED = 100, 10_000, 15_000


async def delays(address: str, start: Starter, workload: Workload, end: int) -> np.ndarray:
    """In seconds, for each output row after the warm-up. Our own lateness counts as delay."""
    oracle, arrivals = Oracle(workload, end), []
    async with new_run(address, workload) as run, Cluster.open(run.cluster.connection) as cluster:
        await fill(run, oracle, _BEFORE)
        with start(run) as engine:
            output = Output(run, engine, oracle)
            await output.completed(oracle.expected(_BEFORE))
            reader, expected = PartitionReader(cluster, run.partitions(TARGET)[0], 0), oracle.expected(end)
            began = time.monotonic()
            publishing = asyncio.create_task(_publish(run, oracle, began, end))
            async with asyncio.timeout(end / _RATE + 120):
                while sum(len(records) for _, records in arrivals) < len(expected):
                    if len(records := await reader.read(500)):
                        arrivals.append((time.monotonic() - began, records))
            await publishing
            await output.completed(expected)
    due = [(oracle.read(r.keys, r.values, f"{workload.number}::INT") - _BEFORE) / _RATE for _, r in arrivals]
    return np.concatenate([at - own[own >= _WARM_UP / _RATE] for (at, _), own in zip(arrivals, due, strict=True)])


async def _publish(run: Run, oracle: Oracle, began: float, end: int) -> None:
    source = run.workload.source
    keys, values = (column.to_pylist() for column in oracle.records(source, _BEFORE, end))
    async with AIOKafkaProducer(bootstrap_servers=run.address, enable_idempotence=True) as producer:
        for number, (key, value) in enumerate(zip(keys, values, strict=True)):
            if number / _RATE > time.monotonic() - began:
                await asyncio.sleep(_TICK_SECONDS)
            await producer.send(f"{run.name}_{source.name}", value, key)


def main() -> None:
    parser = options(__doc__, list(_WORKLOADS))
    parser.add_argument("--engines", **some_of(list(_ENGINES)))
    given = parser.parse_args()
    prepare()
    end = _BEFORE + _WARM_UP + max(int(_TIMED * given.scale), 100)
    with local_kafka() as address:
        for workload in map(_WORKLOADS.get, given.only):
            for name in (name for name in given.engines if not (name == "Faust" and workload.preloaded)):
                p50, p99 = np.percentile(asyncio.run(delays(address, _ENGINES[name], workload, end)), [50, 99]) * 1000
                print(f"{workload.name:12}{name:8}p50 {p50:,.0f} ms, p99 {p99:,.0f} ms", flush=True)
                if name == "Weir":
                    judge("p99", p99, "under", 100, " ms")


if __name__ == "__main__":
    main()
