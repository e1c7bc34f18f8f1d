"""Weir against itself. Rates are compared in the warm rounds.

unusual  the UNION with a tenth of its records broken, with an array in each, and with only updates
state    the join with 10 million customers, and with 100,000
workers  12 partitions on two workers, and on one, each with a core of its own (Linux only)
backlog  peak memory over 10 million records
idle     the CPU that 20 idle transforms take
start    `weir --help`, and a small `weir preview`
"""

import asyncio
import subprocess
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

from benchmarks.harness.broker import Broker, local_kafka
from benchmarks.harness.command import add_engines, add_scale, chosen_engines, judge, options
from benchmarks.harness.flow import cores_over
from benchmarks.harness.oracle import Oracle
from benchmarks.harness.output import Output
from benchmarks.harness.run import Starter, new_run
from benchmarks.harness.throughput import ROUNDS, Result, measure
from benchmarks.harness.weir import Weir
from benchmarks.workloads.contacts import KEYED_UNION, TAGGED_UNION, UNION, UPDATED_UNION
from benchmarks.workloads.orders import orders
from benchmarks.workloads.workload import Workload

_EXAMPLE = Path(__file__).parent.parent / "sql" / "flights"
_IDLE_TRANSFORMS, _IDLE_SECONDS, _FEW = 20, 20, 10


async def _measure(
    label: str, broker: Broker, start: Starter, workload: Workload, scale: float, rounds: int = ROUNDS
) -> Result:
    result = await measure(broker, start, workload, scale, rounds)
    print(f"{label:24}{result}", flush=True)
    return result


async def unusual(broker: Broker, weir: Weir, scale: float) -> None:
    spoilt = replace(UNION, source=replace(UNION.source, spoilt="hash(n) % 10 = 0"))
    usual = {"union": UNION, "union-keyed": KEYED_UNION}
    rates = {
        name: (await _measure(name, broker, weir, workload, scale / 2)).warm_rate for name, workload in usual.items()
    }
    for name, workload in (("10% broken", spoilt), ("arrays", TAGGED_UNION), ("updates", UPDATED_UNION)):
        result = await _measure(name, broker, weir, workload, scale / 2)
        judge(f"{name} / {workload.name}", result.warm_rate / rates[workload.name], "at least", 1 / 3)


async def state(broker: Broker, weir: Weir, scale: float) -> None:
    counts = (100_000, int(10_000_000 * scale) + 1)
    small, large = [await _measure(f"{count:,} customers", broker, weir, orders(count), scale / 2) for count in counts]
    judge("large / small", large.warm_rate / small.warm_rate, "at least", 0.7)
    judge("its peak memory", large.peak_rss / 1e9, "under", 1.5, " GB")


async def workers(broker: Broker, weir: Weir, scale: float) -> None:
    cores = psutil.Process().cpu_affinity()
    for workload in (UNION, orders()):
        one, two = [
            await _measure(f"{workload.name} on {count}", broker, partial(weir, cores=cores[:count]), workload, scale)
            for count in (1, 2)
        ]
        judge("CPU per record, two / one", one.warm_rate / two.warm_rate, "under", 1.15)


async def backlog(broker: Broker, weir: Weir, scale: float) -> None:
    result = await _measure("backlog", broker, weir, replace(UNION, backlog=10_000_000), scale, rounds=0)
    judge("peak memory", result.peak_rss / 1e6, "under", 600, " MB")


async def idle(broker: Broker, weir: Weir, _: float) -> None:
    """Records before and after show that every transform was awake."""
    async with new_run(broker, Oracle(replace(UNION, partitions=1), 2 * _FEW), _FEW) as run:
        others = [replace(run, name=f"{run.name}_{number}") for number in range(1, _IDLE_TRANSFORMS)]
        for other in others:
            await other.create_target()
            await other.create_sources(_FEW)
        with weir(run, others) as engine:
            for each in (run, *others):
                await Output(each, engine).completed(_FEW)
            cores = await cores_over(_IDLE_SECONDS, broker, engine)
            for each in (run, *others):
                await each.load(_FEW, 2 * _FEW)
                await Output(each, engine).completed(2 * _FEW)
    judge(f"{_IDLE_TRANSFORMS} idle transforms", cores.engine * 100, "under", 5, "% of a core")


async def start(_: Broker, weir: Weir, __: float) -> None:
    def seconds(*words: str | Path) -> float:
        with TemporaryDirectory() as folder:
            began = time.perf_counter()
            subprocess.run([*weir.command, *words], cwd=folder, check=True, capture_output=True)
            return time.perf_counter() - began

    preview = ["preview", _EXAMPLE, "--input", f"flights={_EXAMPLE / 'broken.jsonl'}"]
    for words, target in ((["--help"], 0.2), (preview, 1)):
        judge(f"weir {words[0]}", median(seconds(*words) for _ in range(7)), "under", target, " s")


def main() -> None:
    parts = {part.__name__: part for part in (unusual, state, workers, backlog, idle, start)}
    parser = options(__doc__, list(parts))
    add_engines(parser)
    add_scale(parser)
    given = parser.parse_args()
    engines = chosen_engines(given)
    with local_kafka() as broker:
        for part in given.only:
            for name, weir in engines.items():
                print(f"{part}, {name}:")
                asyncio.run(parts[part](broker, weir, given.scale))


if __name__ == "__main__":
    main()
