"""Lookups in memory: against DuckDB on seeded histories, and what a batch and a change read."""

import json
from collections import Counter
from contextlib import closing
from random import Random

import duckdb
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from batch.stores.lake import Lake
from batch.stores.stores import Stores
from stream_service.operators.lookup import LookupIndex
from stream_service.planner.planner import plan_transform
from stream_service.runtime.simulation import Simulation
from stream_service.state.stores import MemoryStore, RocksStore
from tests.support.running import project_of

EVENTS = "CREATE STREAM e (n INT, k INT, t VARCHAR, d DOUBLE, ks INT[]);"
COLUMNS = "id INT{}, k INT, t VARCHAR, d DOUBLE"
EVENT_SCHEMA = pa.schema(
    {"n": pa.int32(), "k": pa.int32(), "t": pa.string(), "d": pa.float64(), "ks": pa.list_(pa.int32())}
)
ROW_SCHEMA = pa.schema({"id": pa.int32(), "k": pa.int32(), "t": pa.string(), "d": pa.float64()})
QUERIES = [
    "SELECT n, r.t FROM e {kind} JOIN r ON r.id = e.k",
    "SELECT n, r.id FROM e {kind} JOIN r ON r.k = e.k",
    "SELECT n, r.k FROM e {kind} JOIN r ON r.k = e.k",
    "SELECT n, r.id FROM e {kind} JOIN r ON r.k = e.k AND LOWER(r.t) = LOWER(e.t)",
    "SELECT n, r.id FROM e {kind} JOIN r ON r.d = e.d AND r.id > e.k",
    "SELECT n, r.id FROM e {kind} JOIN r ON r.k = e.d",
    "SELECT n, r.id FROM e {kind} JOIN r ON r.t = e.t AND r.id + 1 = e.k + 2",
    "SELECT n, r.id FROM e {kind} JOIN r ON r.id + 1 = e.k AND r.k = e.k + 1",
    "SELECT n, r.id, q.id AS next FROM e {kind} JOIN r ON r.id = e.k LEFT JOIN r AS q ON q.k = r.k AND q.t = e.t",
    "SELECT n, r.t FROM e CROSS JOIN UNNEST(ks) AS u(x) {kind} JOIN r ON r.id = x",
    "SELECT n, r.t FROM e {kind} JOIN r ON r.id = e.k UNION SELECT n, r.t FROM e JOIN r ON r.k = e.k",
    "WITH m AS (SELECT n, r.k FROM e {kind} JOIN r ON r.t = e.t) SELECT n, k FROM m UNION ALL "
    "SELECT n, r.id FROM m JOIN r ON r.k = m.k",
]


def lines(rows):
    return [json.dumps(row).encode() for row in rows]


def simulated(*statements, **options):
    project = project_of(*statements)
    return Simulation(project.streams, list(map(plan_transform, project.transforms.values())), **options)


def values(random):
    return {
        "k": random.choice([None, *range(5)]),
        "t": random.choice([None, "", "a", "A", "b"]),
        "d": random.choice([None, 0.0, -0.0, 1.0, 2.5]),
    }


def expected_of(query, events, rows):
    with duckdb.connect(config={"threads": 1}) as oracle:
        for name, table in (
            ("e", pa.Table.from_pylist(events, EVENT_SCHEMA)),
            ("r", pa.Table.from_pylist(rows, ROW_SCHEMA)),
        ):
            oracle.from_arrow(table).create(name)
        return oracle.sql(query).fetchall()


def check_history(random, query, simulation, change):
    """`change` alters what is looked up, and gives its rows."""
    expected = Counter()
    for turn in range(5):
        rows = change()
        keys = [random.choices(range(8), k=random.randrange(3)) for _ in range(10)]
        events = [{"n": turn * 10 + n, **values(random), "ks": own} for n, own in enumerate(keys)]
        simulation.publish("e", lines(events))
        simulation.settle()
        expected.update(expected_of(query, events, rows))
    assert Counter(tuple(row.values()) for row in simulation.rows("o")) == expected
    assert not simulation.problems


@pytest.mark.parametrize("seed", range(2 * len(QUERIES)))
def test_a_stream_is_looked_up_as_duckdb_joins_its_current_rows(seed, tmp_path):
    random, current = Random(seed), {}
    query = QUERIES[seed // 2].format(kind=["LEFT", "INNER"][seed % 2])

    def change():
        for key in random.choices(range(8), k=random.randrange(12)):
            row, fate = {"id": key, **values(random), "checked": 1}, random.random()
            current[key] = row if fate < 0.7 else None
            withdrawn = {"$delete": {"id": key}} if fate < 0.9 else row | {"checked": "bad"}
            simulation.publish("r", lines([current[key] or withdrawn]))
        return list(filter(None, current.values()))

    with closing(RocksStore(tmp_path)) as rocks:
        simulation = simulated(
            f"{EVENTS} CREATE STREAM r ({COLUMNS.format(' PRIMARY KEY')}, checked INT NOT NULL)",
            f"-- weir.lookup: r\nCREATE STREAM o AS {query}",
            partitions={"e": 2, "r": 3},
            batch_size=random.choice([4, 100]),
            shuffle=random,
            new_store=random.choice([MemoryStore, lambda: rocks]),
        )
        check_history(random, query, simulation, change)


@pytest.mark.parametrize("seed", range(6))
def test_a_table_is_looked_up_as_duckdb_joins_its_current_rows(seed, tmp_path):
    random, folder = Random(seed), tmp_path / "r"
    query = QUERIES[1 + 2 * seed].format(kind="LEFT")
    feed = {"delta.enableChangeDataFeed": str(seed % 2 == 0).lower()}
    write_deltalake(folder, ROW_SCHEMA.empty_table(), configuration=feed)

    def change():
        for _ in range(random.randrange(4)):
            rows = [{"id": random.randrange(8), **values(random)} for _ in range(4)]
            new, key = pa.Table.from_pylist(rows + rows[:1], ROW_SCHEMA), random.randrange(5)
            random.choice(
                [
                    *[lambda new=new: write_deltalake(folder, new, mode="append")] * 3,
                    lambda new=new: write_deltalake(folder, new, mode="overwrite"),
                    lambda key=key: DeltaTable(folder).delete(f"k = {key}"),
                    lambda key=key: DeltaTable(folder).update({"k": f"{key}"}, predicate=f"id > {key}"),
                    lambda: DeltaTable(folder).optimize.compact(),
                    lambda: DeltaTable(folder).vacuum(0, dry_run=False, enforce_retention_duration=False),
                ]
            )()
        return DeltaTable(folder).to_pyarrow_dataset().to_table().to_pylist()

    statements = (f"{EVENTS} CREATE TABLE r ({COLUMNS.format('')})", f"CREATE STREAM o AS {query}")
    check_history(random, query, simulated(*statements, stores=Stores(Lake(str(tmp_path)))), change)


class CountingStore(MemoryStore):
    reads = 0

    def get_many(self, keys):
        self.reads += len(keys)
        return super().get_many(keys)

    def scanner(self):
        scan = super().scanner()

        def counted(start, stop):
            for entry in scan(start, stop):
                self.reads += 1
                yield entry

        return counted


@pytest.mark.parametrize(
    ("on", "problems"), [("r.id = e.k", 0), ("r.k = e.k AND r.id = CAST(e.t AS INT)", 1)], ids=["by key", "late key"]
)
def test_a_batch_and_a_change_read_no_more_of_a_larger_index(on, problems):
    def reads(size):
        store = CountingStore()
        simulation = simulated(
            f"{EVENTS} CREATE STREAM r ({COLUMNS.format(' PRIMARY KEY')})",
            f"-- weir.lookup: r\nCREATE STREAM o AS SELECT n, r.t FROM e JOIN r ON {on}",
            new_store=lambda: store,
        )
        simulation.publish("r", lines({"id": n, "k": 7, "t": "old"} for n in range(size)))
        simulation.publish("e", lines([{"n": 0}]))
        simulation.settle()
        store.reads = 0
        simulation.publish("r", lines([{"id": 7, "k": 7, "t": "new"}]))
        simulation.publish("e", lines([{"n": 1, "k": 7, "t": "7"}, {"n": 2, "k": 7 if problems else -1, "t": "x"}]))
        simulation.settle()
        assert (list(simulation.rows("o")), len(simulation.problems)) == ([{"n": 1, "t": "new"}], problems)
        return store.reads

    assert reads(10) == reads(3000)


def test_only_a_tables_changes_are_read(tmp_path, monkeypatch):
    folder, added, add = tmp_path / "r", [], LookupIndex.add
    monkeypatch.setattr(LookupIndex, "add", lambda *given: added.append(len(given[2])) or add(*given))
    rows = pa.Table.from_pylist([{"id": n, "t": "old"} for n in range(500)], ROW_SCHEMA)
    write_deltalake(folder, rows, configuration={"delta.enableChangeDataFeed": "true"})
    simulation = simulated(
        f"{EVENTS} CREATE TABLE r ({COLUMNS.format('')})",
        "CREATE STREAM o AS SELECT r.t FROM e JOIN r ON r.id = e.k",
        stores=Stores(Lake(str(tmp_path))),
    )
    for text in (None, None, None, "'new'", None):
        if text:
            DeltaTable(folder).update({"t": text}, predicate="id = 7")
        simulation.publish("e", lines([{"k": 7}]))
        simulation.settle()
    assert [row["t"] for row in simulation.rows("o")] == ["old"] * 3 + ["new"] * 2
    assert added == [500, 2]


def test_only_the_record_whose_key_has_too_many_rows_is_a_problem(monkeypatch):
    monkeypatch.setattr("stream_service.operators.lookup.RESULT_BYTES", 1000)
    simulation = simulated(
        f"{EVENTS} CREATE STREAM r ({COLUMNS.format(' PRIMARY KEY')})",
        "-- weir.lookup: r\nCREATE STREAM o AS SELECT n FROM e JOIN r ON r.k = e.k",
    )
    simulation.publish("r", lines({"id": n, "k": min(n, 50)} for n in range(200)))
    simulation.publish("e", lines({"n": n, "k": n} for n in range(51)))
    simulation.settle()
    assert [row["n"] for row in simulation.rows("o")] == list(range(50))
    assert [(problem.offset, "the rows of r" in problem.reason) for problem in simulation.problems] == [(50, True)]


def test_a_key_that_depends_on_the_records_time():
    simulation = simulated(
        f"{EVENTS} CREATE STREAM r ({COLUMNS.format(' PRIMARY KEY')})",
        "-- weir.lookup: r\nCREATE STREAM o AS SELECT r.id FROM e JOIN r "
        "ON e.k = CASE WHEN NOW() > TIMESTAMP '2001-01-01 00:00:00' THEN r.k END",
    )
    simulation.publish("r", lines([{"id": 1, "k": 5}, {"id": 2, "k": 6}]))
    simulation.publish("e", lines([{"k": 6}]))
    simulation.settle()
    assert list(simulation.rows("o")) == [{"id": 2}]


@pytest.mark.parametrize("seed", range(3))
def test_a_lookup_waits_for_the_transforms_upstream(seed):
    simulation = simulated(
        "CREATE STREAM raw (id INT PRIMARY KEY); CREATE STREAM e (n INT)",
        "CREATE STREAM mid (PRIMARY KEY (id)) AS SELECT id FROM raw",
        "CREATE STREAM r (PRIMARY KEY (id)) AS SELECT id FROM mid",
        "-- weir.lookup: r\nCREATE STREAM o AS SELECT n FROM e JOIN r ON id = n",
        batch_size=3,
        shuffle=Random(seed),
    )
    simulation.publish("raw", lines({"id": n} for n in range(20)))
    simulation.publish("e", lines({"n": n} for n in range(20)))
    simulation.settle()
    assert [row["n"] for row in simulation.rows("o")] == list(range(20))
