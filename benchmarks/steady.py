"""A steady flow over many partitions: the cores that the engine and the broker use, and the delay of each row.

The delay runs from publishing a record to reading its committed output. The peers commit every 100 ms, which is Kafka
Streams' default for exactly once. A JVM compiles as it runs, so a short warm-up overstates its cores and the broker's.
Faust runs at least once, and has no joins.
"""

import asyncio
from dataclasses import replace
from functools import partial
from itertools import product

from benchmarks.harness import peers
from benchmarks.harness.broker import local_kafka
from benchmarks.harness.command import BASELINE, add_engines, chosen_engines, judge, options, positive
from benchmarks.harness.flow import Flow, Result, measure
from benchmarks.workloads.contacts import UNION
from benchmarks.workloads.orders import orders

_WORKLOADS = {workload.name: workload for workload in (UNION, orders(10_000))}
# Its backlog settings would hurt here: large batches for so many partitions use up the producer's buffer, and a cache
# holds each stage of a join back until the commit.
_STREAMS = {"commit.interval.ms": 100, "statestore.cache.max.bytes": 0}
_PEERS = {
    "Streams": partial(peers.streams, settings=_STREAMS),
    "Flink": partial(peers.flink, checkpoint_ms=100, mini_batches=False),
    "Quix": partial(peers.quix, commit_ms=100),
    "Faust": peers.faust,
}
_RATES, _PARTITIONS = [100, 2000, 20_000], 24
_BEHIND_MS = 2000
# The most that Weir may take of Kafka Streams' figure, by workload and rate.
_TARGETS = {("union", 2000): {"cores": 0.7, "p99": 0.8}, ("orders", 2000): {"cores": 0.7, "p99": 0.6}}


def describe(result: Result) -> str:
    cores = result.cores
    warning = ". It may have fallen behind, and then needs more cores than this" if result.p99_ms > _BEHIND_MS else ""
    return (
        f"{cores.engine:.3f} cores, broker {cores.broker:.3f}, harness {cores.harness:.3f}; "
        f"p50 {result.p50_ms:,.0f} ms, p99 {result.p99_ms:,.0f} ms{warning}"
    )


def ratios(ours: Result, theirs: Result) -> dict[str, float]:
    return {
        "cores": ours.cores.engine / theirs.cores.engine,
        "broker": ours.cores.broker / theirs.cores.broker,
        "p50": ours.p50_ms / theirs.p50_ms,
        "p99": ours.p99_ms / theirs.p99_ms,
    }


def compare(label: str, results: dict[str, Result], targets: dict[str, float]) -> None:
    for ours, theirs in (("Weir", "Streams"), (BASELINE, "Streams"), ("Weir", BASELINE)):
        if {ours, theirs} <= results.keys():
            found = ratios(results[ours], results[theirs])
            print(f"{label}{ours} / {theirs}: {', '.join(f'{name} {ratio:.2f}x' for name, ratio in found.items())}")
    if {"Weir", "Streams"} <= results.keys():
        for name, target in targets.items():
            judge(f"{label}{name} / Streams", ratios(results["Weir"], results["Streams"])[name], "at most", target)


def rates(text: str) -> list[int]:
    return [positive(int)(part) for part in text.split(",")]


def main() -> None:
    parser = options(__doc__, list(_WORKLOADS))
    add_engines(parser, list(_PEERS), default=["Streams"])
    parser.add_argument("--rates", type=rates, default=_RATES, help="records a second; by default 100,2000,20000")
    parser.add_argument("--partitions", type=positive(int), default=_PARTITIONS, help="by default %(default)s")
    parser.add_argument("--warm-up", type=positive(float), default=30, help="in seconds; by default %(default)s")
    parser.add_argument("--seconds", type=positive(float), default=30, help="that are timed; by default %(default)s")
    given = parser.parse_args()
    engines = chosen_engines(given, _PEERS)
    with local_kafka() as broker:
        for name, rate in product(given.only, given.rates):
            workload = replace(_WORKLOADS[name], partitions=given.partitions)
            flow, label, results = Flow(rate, given.warm_up, given.seconds), f"{name:7}{rate:7,}/s  ", {}
            for engine, start in engines.items():
                if peers.can_run(engine, workload):
                    results[engine] = asyncio.run(measure(broker, start, workload, flow))
                    print(f"{label}{engine:9}{describe(results[engine])}", flush=True)
            compare(label, results, _TARGETS.get((name, rate), {}) if given.partitions == _PARTITIONS else {})


if __name__ == "__main__":
    main()
