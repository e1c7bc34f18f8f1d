"""Checks all of Nexmark's queries, 0 to 22, against DuckDB. They run in memory, on 3 partitions."""

from collections.abc import Iterator
from dataclasses import replace

import duckdb

from batch.sandbox import Sandbox
from benchmarks.harness.command import add_scale, options
from benchmarks.harness.oracle import Oracle
from benchmarks.harness.weir import declaration
from benchmarks.tpch import verify
from benchmarks.workloads import nexmark
from benchmarks.workloads.windows import in_duckdb
from benchmarks.workloads.workload import Workload
from stream_service.deploy.project import Context, read_project
from stream_service.ingest.inputs import read_data
from stream_service.planner.planner import plan_transform
from stream_service.runtime.simulation import Simulation
from transform_core.syntax.source import Source

_EVENTS = 250_000
_SIDE_TABLE = "CREATE TABLE side (id BIGINT PRIMARY KEY, label VARCHAR)"
_SIDE = [{"id": number, "label": f"label {number}"} for number in range(10_000)]
# Those that aren't timed beside a peer. Query 5 is here as it is written, and 10 writes a table.
_OTHERS = {
    "q6": """SELECT seller, id, AVG(price) OVER (PARTITION BY seller ORDER BY ts, id ROWS 10 PRECEDING) AS average
        FROM (SELECT DISTINCT ON (a.id, a.seller) a.id, a.seller, b.price, b.ts FROM auctions AS a, bids AS b
          WHERE a.id = b.auction AND b.ts BETWEEN a.ts AND a.expires ORDER BY a.id, a.seller, b.price DESC, b.ts)""",
    "q10": """SELECT auction, bidder, price, ts, extra, STRFTIME(ts, '%Y-%m-%d') AS dt, STRFTIME(ts, '%H:%M') AS hm
        FROM bids""",
    "q13": "SELECT auction, bidder, price, ts, label FROM bids JOIN side ON auction % 10000 = side.id",
}
_HOT_ITEMS = f"""SELECT a.auction, a.num FROM ({nexmark.BIDS_BY_HOP}) AS a
    JOIN (SELECT MAX(num) AS most, window_start, window_end FROM ({nexmark.BIDS_BY_HOP}) GROUP BY ALL) AS m
    ON a.window_start = m.window_start AND a.window_end = m.window_end AND a.num >= m.most"""


def workloads() -> Iterator[Workload]:
    known = {each.name: each for each in nexmark.NEXMARK}
    known |= {name: replace(known["q0"], name=name, select=nexmark.VIEWS + query) for name, query in _OTHERS.items()}
    known["q5"] = replace(known["q5"], select=nexmark.TIMED_VIEWS.format("ts") + _HOT_ITEMS)
    return (known[f"q{number}"] for number in range(23))


def check(workload: Workload, count: int) -> None:
    source, query = workload.source, workload.statement("own")
    oracle, name = Oracle(replace(workload, select="SELECT 1", duckdb=None), count), f"own_{source.name}"
    head = "TABLE o" if workload.name == "q10" else f"STREAM o {f'(PRIMARY KEY ({workload.key}))' * bool(workload.key)}"
    text = f"{declaration(name, source)}; {_SIDE_TABLE}; CREATE {head} AS {query}"
    project = read_project([Source("nexmark.sql", text, is_file=False)], Context()).checked()
    values, times = oracle.records(source, 0, count)[1].to_pylist(), oracle.timestamps(source, 0, count)
    with Sandbox([]) as sandbox:
        sandbox.load(side := project.objects["side"], *read_data(_SIDE, side))
        plans = list(map(plan_transform, project.transforms.values()))
        simulation = Simulation(project.streams, plans, {name: 3}, stores=sandbox.stores)
        for start in range(0, count, 10_000):
            simulation.publish(name, values[start : start + 10_000], times and times[start])
            simulation.settle()
        simulation.finish()
        found = sandbox.stores.rows(project.objects["o"]) if workload.name == "q10" else simulation.rows("o")
    database = duckdb.connect().execute(
        "CREATE VIEW side AS SELECT range AS id, 'label ' || range AS label FROM range(10000)"
    )
    database.register(name, oracle.rows(source))
    rows = found.table.to_pylist()
    verify(workload.name, rows, in_duckdb(query.replace("_timestamp AS", "ts AS"), "'infinity'"), database)
    print(
        f"{workload.name:4}gives DuckDB's {len(rows):,} rows, and {len(simulation.problems)} problem records",
        flush=True,
    )


def main() -> None:
    parser = options(__doc__, [each.name for each in workloads()])
    add_scale(parser)
    given = parser.parse_args()
    for workload in (each for each in workloads() if each.name in given.only):
        check(workload, int(_EVENTS * given.scale))


if __name__ == "__main__":
    main()
