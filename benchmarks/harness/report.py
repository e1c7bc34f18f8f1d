"""The streaming results as tables, verdicts and a chart."""

from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from statistics import geometric_mean

from benchmarks.harness.command import BASELINE, judge
from benchmarks.harness.throughput import Result, thousands, with_spread
from benchmarks.workloads.nexmark import NEXMARK

# By workload, then by engine.
Results = dict[str, dict[str, Result]]

_TABLES: dict[str, Callable[[Result], str]] = {
    "Per CPU-second, from the start": lambda result: thousands(result.rate),
    "Per second, from the start": lambda result: thousands(result.speed),
    "Per CPU-second, warm": lambda result: with_spread(result.warm_rates) if result.warm_rates else "",
    "Per second, warm": lambda result: with_spread(result.warm_speeds) if result.warm_speeds else "",
    "Peak MB; seconds to first output": lambda result: f"{result.peak_rss / 1e6:,.0f}; {result.first_output:.1f}",
}
_TIMES_THE_JVM = {"union": 2, "union-keyed": 2, "orders": 3}
_TIMES_FLINK = {
    "Nexmark's append-only queries": ({each.name for each in NEXMARK if not (each.is_updating or each.duckdb)}, 2),
    "Nexmark's windows": ({each.name for each in NEXMARK if each.duckdb}, 3),
    "Tumbling windows": ({"tumble"}, 2),
    "Nexmark's updating queries": ({each.name for each in NEXMARK if each.is_updating}, 3),
}
_COLOURS = {"Weir": "#0b7285", "Streams": "#e8590c", "Flink": "#f59f00", "Quix": "#868e96", "Faust": "#343a40"}


def print_tables(results: Results, engines: list[str]) -> None:
    for title, cell in _TABLES.items():
        rows = [[name, *(cell(own[e]) if e in own else "" for e in engines)] for name, own in results.items()]
        if not any(any(row[1:]) for row in rows):
            continue
        for row in ([title, *engines], ["---", *["---:"] * len(engines)], *rows):
            print("\n" * (row[0] == title) + f"| {' | '.join(row)} |")
    print()


def judge_targets(results: Results, is_warm: bool) -> None:
    """From the start, a JVM's figure includes compiling its code, so the warm rounds are judged too."""
    _judge(results, "from the start", attrgetter("rate"), attrgetter("speed"))
    if is_warm:
        _judge(results, "warm", attrgetter("warm_rate"), attrgetter("warm_speed"))
    for name, own in _run_by(results, "Weir", "Flink").items():
        judge(f"{name}, memory / Flink", own["Weir"].peak_rss / own["Flink"].peak_rss, "under", 0.5)


def _judge(results: Results, when: str, rate: Callable[[Result], float], speed: Callable[[Result], float]) -> None:
    for name, own in _run_by(results, "Weir", BASELINE).items():
        for unit, figure in (("CPU-s", rate), ("s", speed)):
            judge(
                f"{name}, {when}, per {unit} / {BASELINE}", figure(own["Weir"]) / figure(own[BASELINE]), "at least", 1
            )
    for name, own in _run_by(results, "Weir", "Streams", "Flink").items():
        weir, jvm = own["Weir"], (own["Streams"], own["Flink"])
        if times := _TIMES_THE_JVM.get(name):
            judge(f"{name}, {when}, per CPU-s / the faster JVM", rate(weir) / max(map(rate, jvm)), "at least", times)
        judge(f"{name}, {when}, per s / the faster JVM", speed(weir) / max(map(speed, jvm)), "at least", 1)
    if (by_weir := _run_by(results, "Weir")).keys() >= {"tumble", "hop"}:
        cost = rate(by_weir["tumble"]["Weir"]) / rate(by_weir["hop"]["Weir"])
        judge(f"a hop of 60 slides, {when}, CPU / a tumble", cost, "at most", 1.5)
    by_flink = _run_by(results, "Weir", "Flink")
    for label, (names, times) in _TIMES_FLINK.items():
        if ratios := [rate(own["Weir"]) / rate(own["Flink"]) for name, own in by_flink.items() if name in names]:
            judge(f"{label}, {when}, per CPU-s / Flink, geometric mean", geometric_mean(ratios), "at least", times)
            judge(f"{label}, {when}, per CPU-s / Flink, worst query", min(ratios), "at least", 1)


def _run_by(results: Results, *engines: str) -> Results:
    return {name: own for name, own in results.items() if own.keys() >= set(engines)}


def draw(results: Results, engines: list[str], file: Path) -> None:
    from matplotlib.figure import Figure

    figure, drawn = Figure((10, 4), layout="constrained"), [engine for engine in engines if engine in _COLOURS]
    axes, width = figure.subplots(), 0.85 / max(len(drawn), 1)
    for turn, engine in enumerate(drawn):
        own = {place: each[engine] for place, each in enumerate(results.values()) if engine in each}
        places = [place + (turn - (len(drawn) - 1) / 2) * width for place in own]
        heights = [result.rate / 1000 for result in own.values()]
        axes.bar(places, heights, width, label=engine, color=_COLOURS[engine])
    axes.set_xticks(range(len(results)), list(results))
    axes.set_ylabel("Thousand input records per CPU-second, from the start")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(drawn), frameon=False)
    figure.savefig(file, dpi=120)
