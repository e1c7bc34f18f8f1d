"""Weir and its peers on one broker and 12 partitions: input records per CPU-second, and per second.

Each engine starts on a backlog, and all of its CPU counts, Weir's from `weir deploy` on. Then it is warm, and gets
timed rounds. Quix Streams gets a tenth of the records, and Faust a fiftieth.
Faust has no joins. Copy is the ceiling: Weir's Kafka code with no SQL.
Peers and the flights are downloaded on first use.
"""

import asyncio
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import peers, report
from benchmarks.harness.broker import Broker, local_kafka
from benchmarks.harness.command import add_engines, add_scale, chosen_engines, options, positive
from benchmarks.harness.run import Starter
from benchmarks.harness.throughput import ROUNDS, Result, measure
from benchmarks.workloads.contacts import KEYED_UNION, UNION
from benchmarks.workloads.flights import FLIGHTS
from benchmarks.workloads.nexmark import NEXMARK
from benchmarks.workloads.orders import orders
from benchmarks.workloads.windows import HOP, TUMBLE
from benchmarks.workloads.workload import Workload

_WORKLOADS = {workload.name: workload for workload in (UNION, KEYED_UNION, orders(), FLIGHTS, TUMBLE, HOP, *NEXMARK)}
_PEERS = {"Streams": peers.streams, "Flink": peers.flink, "Quix": peers.quix, "Faust": peers.faust, "Copy": peers.copy}
_SHARES = {"Quix": 0.1, "Faust": 0.02}


async def measure_all(
    broker: Broker, workloads: list[Workload], engines: dict[str, Starter], scale: float, rounds: int
) -> report.Results:
    results: report.Results = {}
    copied: dict[object, Result] = {}
    for workload in workloads:
        own, source = results.setdefault(workload.name, {}), workload.source
        for name, start in engines.items():
            if not peers.can_run(name, workload):
                continue
            if name != "Copy":
                own[name] = await measure(broker, start, workload, scale * _SHARES.get(name, 1), rounds)
            elif source in copied:
                own[name] = copied[source]
            else:
                plain = replace(workload, select=f"FROM ${source.name}", preloaded=None, key=source.key, duckdb=None)
                own[name] = copied[source] = await measure(broker, start, plain, scale, rounds)
            print(f"{workload.name:12}{name:9}{own[name]}", flush=True)
    return results


def main() -> None:
    parser = options(__doc__, list(_WORKLOADS))
    add_engines(parser, list(_PEERS), default=list(_PEERS))
    add_scale(parser)
    parser.add_argument("--partitions", type=positive(int), default=Workload.partitions, help="by default %(default)s")
    parser.add_argument("--rounds", type=int, choices=range(10), default=ROUNDS, help="by default %(default)s")
    parser.add_argument("--chart", type=Path, help="a file to draw the results in")
    given = parser.parse_args()
    engines = chosen_engines(given, _PEERS)
    workloads = [replace(_WORKLOADS[name], partitions=given.partitions) for name in given.only]
    with local_kafka() as broker:
        results = asyncio.run(measure_all(broker, workloads, engines, given.scale, given.rounds))
    report.print_tables(results, list(engines))
    report.judge_targets(results, is_warm=given.rounds > 0)
    if given.chart:
        report.draw(results, list(engines), given.chart)


if __name__ == "__main__":
    main()
