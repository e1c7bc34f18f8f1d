"""TPC-H's 22 queries as they are written. Every answer must equal DuckDB's.

batch        at scale 1, the time of a full run against plain DuckDB on the lake's files; the best of three
incremental  at scale 0.01, a run after inserts, updates and deletes
streams      at scale 0.01, each as a streaming transform in memory, under the same changes
"""

import asyncio
import math
import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
from deltalake import DeltaTable

from benchmarks.harness.command import add_scale, judge, options, some_of
from benchmarks.workloads import tpch
from stream_service import Settings, Workspace
from stream_service.deploy.project import Context, read_project
from stream_service.planner.planner import plan_transform
from stream_service.runtime.simulation import Simulation
from transform_core.syntax.source import Source

Queries = dict[int, str]
Database = duckdb.DuckDBPyConnection
_SMALL_SCALE = 0.01
# These don't select the key of the suppliers that they list, so none can be inferred.
_DECLARED_KEYS = {2: "(PRIMARY KEY (p_partkey, s_name))", 20: "(PRIMARY KEY (s_name, s_address))"}


def named(query: str) -> str:
    """A column of a table or a stream needs a name, which one of the queries doesn't give."""
    return query.replace("sum(l_quantity)\nfrom", "sum(l_quantity) as quantity\nfrom")


def verify(label: str, found: Iterable[dict], query: str, database: Database) -> None:
    """Weir's quotient of decimals is a decimal of six places, where DuckDB's is a DOUBLE."""

    def in_order(rows: Iterable[Sequence]) -> list[list]:
        plain = [[float(value) if isinstance(value, Decimal) else value for value in row] for row in rows]
        return sorted(plain, key=lambda row: [round(v, 3) if isinstance(v, float) else v for v in row])

    def is_close(ours: object, theirs: object) -> bool:
        return math.isclose(ours, theirs, abs_tol=1e-6) if type(ours) is type(theirs) is float else ours == theirs

    ours, theirs = in_order(row.values() for row in found), in_order(database.execute(query).fetchall())
    if len(ours) != len(theirs) or not all(all(map(is_close, *rows)) for rows in zip(ours, theirs, strict=True)):
        sys.exit(f"{label} gives {len(ours):,} rows, from {ours[:2]}. DuckDB has {len(theirs):,}, from {theirs[:2]}.")


async def with_tables(folder: Path, queries: Queries, database: Database) -> Workspace:
    workspace = Workspace(Settings(folder / "home"))
    transforms = (f"CREATE TABLE q{number} AS {query}" for number, query in queries.items())
    await workspace.deploy(sql=";\n".join([*tpch.declarations("TABLE", database), *transforms]))
    for table in tpch.KEYS:
        await workspace.load(table, folder / f"{table}.parquet")
    return workspace


async def batch(queries: Queries, scale: float, folder: Path) -> None:
    workspace = await with_tables(folder, queries, tpch.generate(scale, folder))
    database, seconds = duckdb.connect().execute("SET enable_progress_bar = false"), {}
    for table in tpch.KEYS:
        database.execute(
            f"CREATE VIEW {table} AS FROM read_parquet({DeltaTable(folder / 'home/lake' / table).file_uris()})"
        )
    for number, query in queries.items():
        ours, theirs = [], []
        for _ in range(3):
            began = time.perf_counter()
            await workspace.run(f"q{number}", full=True)
            between = time.perf_counter()
            database.sql(query).to_arrow_table()
            ours.append(between - began)
            theirs.append(time.perf_counter() - between)
        verify(f"q{number}", await workspace.query(f"q{number}"), query, database)
        seconds[number] = min(ours), min(theirs)
        print(
            f"q{number:<3}{min(ours):6.2f} s, DuckDB {min(theirs):5.2f} s: {min(ours) / min(theirs):.2f}x", flush=True
        )
    ours, theirs = map(sum, zip(*seconds.values(), strict=True))
    judge(f"all, {ours:.1f} s / DuckDB's {theirs:.1f} s", ours / theirs, "at most", 1.5)
    judge("the worst query", max(ours / theirs for ours, theirs in seconds.values()), "at most", 3)


async def incremental(queries: Queries, scale: float, folder: Path) -> None:
    database = tpch.generate(scale * _SMALL_SCALE, folder)
    workspace = await with_tables(folder, queries, database)
    for number in queries:
        await workspace.run(f"q{number}")
    tpch.change(database, seed=1)
    for table in tpch.KEYS:
        database.execute(f"COPY {table} TO '{folder / table}.parquet'")
        await workspace.load(table, folder / f"{table}.parquet", mode="replace")
    for number, query in queries.items():
        run = await workspace.run(f"q{number}")
        verify(f"q{number}", await workspace.query(f"q{number}"), query, database)
        print(f"q{number:<3}is right after a run that was {run.mode}: {run.reason}", flush=True)


async def streams(queries: Queries, scale: float, folder: Path) -> None:
    database = tpch.generate(scale * _SMALL_SCALE, folder)
    transforms = (
        f"CREATE STREAM q{number} {_DECLARED_KEYS.get(number, '')} AS {query}" for number, query in queries.items()
    )
    text = ";\n".join([*tpch.declarations("STREAM", database), *transforms])
    project = read_project([Source("tpch.sql", text, is_file=False)], Context()).checked()
    plans = list(map(plan_transform, project.transforms.values()))
    simulation = Simulation(project.streams, plans, dict.fromkeys(tpch.KEYS, 3))
    for table in tpch.KEYS:
        database.execute(f"CREATE TABLE earlier_{table} AS FROM {table} LIMIT 0")
    for seed in (1, 2, 3):
        for table, key in tpch.KEYS.items():
            gone = f"SELECT {key} FROM earlier_{table} EXCEPT SELECT {key} FROM {table}"
            changes = f"""SELECT to_json(r) FROM (FROM {table} EXCEPT FROM earlier_{table}) AS r
                UNION ALL SELECT json_object('$delete', to_json(r)) FROM ({gone}) AS r"""
            simulation.publish(table, [line.encode() for (line,) in database.execute(changes).fetchall()])
            database.execute(f"CREATE OR REPLACE TABLE earlier_{table} AS FROM {table}")
        simulation.settle()
        for number, query in queries.items():
            verify(f"q{number}", simulation.rows(f"q{number}"), query, database)
        reasons = Counter(problem.reason[:80] for problem in simulation.problems)
        print(f"{len(queries)} are right after round {seed}; problem records: {dict(reasons) or 'none'}", flush=True)
        tpch.change(database, seed)


def main() -> None:
    parts = {part.__name__: part for part in (batch, incremental, streams)}
    parser = options(__doc__, list(parts))
    parser.add_argument("--queries", **some_of([str(number) for number in range(1, 23)]))
    add_scale(parser)
    given = parser.parse_args()
    queries = {number: named(query) for number, query in tpch.queries().items() if str(number) in given.queries}
    for name in given.only:
        with TemporaryDirectory(prefix="weir-bench-") as folder:
            asyncio.run(parts[name](queries, given.scale, Path(folder)))


if __name__ == "__main__":
    main()
