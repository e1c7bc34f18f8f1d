"""What a worker holds and spends, in the shapes that real deployments have.

files          the most open files of a keyed join on 48 partitions, sockets included
memory         peak memory over a backlog of 4 million records on 200 partitions
idle           the CPU and lag of an idle windowed join on 16 partitions
transforms     the CPU of 50 transforms on one source of 12 partitions, at 100 records a second
lookup-stream  the CPU per record of a lookup in a keyed stream of 3 million rows and of 10,000, once it is loaded
lookup-table   the same in a table
"""

import asyncio
import time
from argparse import Namespace
from dataclasses import replace
from functools import partial

from benchmarks.harness.broker import Broker, local_kafka
from benchmarks.harness.command import add_engines, add_scale, chosen_engines, judge, options, positive
from benchmarks.harness.engine import Engine
from benchmarks.harness.flow import BEFORE, Flow, cores_over, publish
from benchmarks.harness.oracle import Oracle
from benchmarks.harness.output import Output
from benchmarks.harness.run import new_run
from benchmarks.harness.throughput import measure
from benchmarks.harness.weir import Weir
from benchmarks.workloads.contacts import UNION, segment
from benchmarks.workloads.orders import enriched_orders, orders
from benchmarks.workloads.payments import IDLE_SECONDS, UNPAID
from benchmarks.workloads.workload import Workload

_WORKER_MEMORY_MB = 768
_SETTLE_SECONDS = 5
_LAG_SAMPLES = 3


def _spread(workload: Workload, given: Namespace, partitions: int | None = None) -> Workload:
    return replace(workload, partitions=given.partitions or partitions or workload.partitions)


async def files(label: str, broker: Broker, weir: Weir, given: Namespace) -> None:
    async def count(engine: Engine) -> None:
        while True:
            counts.append(engine.open_files())
            await asyncio.sleep(0.1)

    workload, counts = _spread(orders(), given, 48), []
    records = max(int(500_000 * given.scale), BEFORE)
    async with new_run(broker, Oracle(workload, records), records) as run:
        with weir(run) as engine:
            counting = asyncio.create_task(count(engine))
            await Output(run, engine).completed(records)
            await asyncio.sleep(_SETTLE_SECONDS)
            counting.cancel()
    judge(f"{label}open files on {workload.partitions} partitions", max(counts), "under", 200, "")


async def memory(label: str, broker: Broker, weir: Weir, given: Namespace) -> None:
    workload = replace(_spread(UNION, given, 200), backlog=4_000_000)
    result = await measure(broker, weir, workload, given.scale, rounds=0)
    print(f"{label}{result}")
    judge(f"{label}peak on {workload.partitions} partitions", result.peak_rss / 1e6, "under", _WORKER_MEMORY_MB, " MB")


async def idle(label: str, broker: Broker, weir: Weir, given: Namespace) -> None:
    """Timed once every partition has been silent for its `idle_timeout`, so that the watermark follows the clock."""
    workload = _spread(UNPAID, given, 16)
    async with new_run(broker, Oracle(workload, workload.backlog), workload.backlog) as run:
        with weir(run) as engine:
            await Output(run, engine).completed(workload.backlog)
            cores = await cores_over(given.seconds, broker, engine, after=IDLE_SECONDS + _SETTLE_SECONDS)
            lag = max(weir.lag(run) for _ in range(_LAG_SAMPLES))
    print(f"{label}broker {cores.broker:.1%} of a core")
    judge(f"{label}CPU on {workload.partitions} partitions", cores.engine * 100, "under", 2, "% of a core")
    judge(f"{label}lag", lag, "at most", 0, "")


async def transforms(label: str, broker: Broker, weir: Weir, given: Namespace) -> None:
    flow = Flow(given.rate, _SETTLE_SECONDS, given.seconds)
    first, *rest = [Oracle(_spread(segment(number), given), flow.end) for number in range(given.transforms)]
    async with new_run(broker, first, BEFORE) as run:
        others = [replace(run, oracle=oracle, target_name=f"out_{number}") for number, oracle in enumerate(rest)]
        for other in others:
            await other.create_target()
        with weir(run, others) as engine:
            outputs = [Output(each, engine) for each in (run, *others)]
            for output in outputs:
                await output.completed(BEFORE)
            _, cores = await publish(run, engine, flow)
            ended = time.monotonic()
            # A worker that fell behind would seem to need fewer cores than it does.
            behind = (await outputs[-1].completed(flow.end)).time - ended
            for output in outputs:
                await output.completed(flow.end)
    print(f"{label}broker {cores.broker:.2f} cores; the last transform caught up within {behind:.1f} s")
    judge(f"{label}{given.transforms} at {given.rate:,} records a second", cores.engine, "under", 1, " cores")


async def lookup(label: str, broker: Broker, weir: Weir, given: Namespace, is_table: bool) -> None:
    """Only the warm rounds count: by then the backlog has looked up rows from all over, so they are loaded."""
    rates = []
    for rows in (10_000, given.rows):
        result = await measure(broker, weir, _spread(enriched_orders(rows, is_table), given), given.scale)
        rates.append(result.warm_rate)
        print(f"{label}{rows:9,} rows: {1e6 / result.warm_rate:.1f} µs a record; {result}", flush=True)
    judge(f"{label}CPU per record, large / small", rates[0] / rates[1], "at most", 1.5)


_PARTS = {
    **{part.__name__: part for part in (files, memory, idle, transforms)},
    "lookup-stream": partial(lookup, is_table=False),
    "lookup-table": partial(lookup, is_table=True),
}


def main() -> None:
    parser = options(__doc__, list(_PARTS))
    add_engines(parser)
    add_scale(parser)
    parser.add_argument("--partitions", type=positive(int), help="in place of each part's own number")
    parser.add_argument("--seconds", type=positive(float), default=30, help="that idle and transforms are timed for")
    parser.add_argument("--transforms", type=positive(int), default=50, help="that share the source")
    parser.add_argument("--rate", type=positive(int), default=100, help="records a second on that source")
    parser.add_argument("--rows", type=positive(int), default=3_000_000, help="of the larger lookup")
    given = parser.parse_args()
    engines = chosen_engines(given)
    with local_kafka() as broker:
        for part in given.only:
            for name, weir in engines.items():
                asyncio.run(_PARTS[part](f"{part:14}{name:9}", broker, weir, given))


if __name__ == "__main__":
    main()
