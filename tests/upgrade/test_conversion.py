"""The released operators are cut short in a generated history. Converted, today's go on to DuckDB's answer."""

import json
from collections import Counter
from random import Random

import pyarrow as pa
import pytest

from stream_service.kafka.records import Records
from stream_service.operators.join import chunk
from stream_service.planner.planner import plan_transform
from stream_service.runtime.migration import converter as converting
from stream_service.runtime.migration.channels import converters_for
from stream_service.runtime.migration.converter import ExchangeConverter
from stream_service.runtime.migration.join import JOIN, bookmark_in
from stream_service.runtime.migration.join_rows import JoinRows
from stream_service.runtime.positions import Position
from stream_service.state.stores import MemoryStore
from tests.stream_service.operators import test_chunks as chunks
from tests.stream_service.operators import test_join_histories as joins
from tests.stream_service.operators import test_key_histories as keys
from tests.stream_service.operators import test_windows as windows
from tests.support.crashing_simulation import Crashing, append
from tests.support.histories import History, contents, declare, judge, log_of, reasons, seeds
from tests.support.running import project_of
from transform_core.errors import StateLost
from transform_core.sql.join_programs import JoinPrograms

pytestmark = pytest.mark.upgrade


class Upgrade:
    """Takes rounds of lines for the released engine, and then gives a rig that goes on from where that stopped."""

    def __init__(self, released_engine, monkeypatch):
        self._released, self._monkeypatch = released_engine, monkeypatch
        self._rounds = [[]]
        self.bookmarks = 0

    def publish(self, name, lines):
        self._rounds[-1] += [(name, line) for line in lines]

    def settle(self):
        self._rounds.append([])

    def rig(self, random, statements, materializes=None):
        print(*statements, sep="\n")
        project, sizes = project_of(*statements), [1, 1500, 4000, 10**7]
        partitions = {name: random.choice([1, 2, 3]) for name in project.streams}
        arguments = (statements, materializes, partitions, random.choice(sizes[:3]), self._rounds, random.random())
        stored = self._released("run", *arguments)
        self.reasons = stored["reasons"]
        self._monkeypatch.setattr(chunk, "CHUNK_BYTES", random.choice(sizes))
        self._monkeypatch.setattr(converting, "_BATCH_ENTRIES", random.choice([3, 1000]))
        materializes = any(task["channel"] == "candidates" for task in stored["tasks"])
        plans = [plan_transform(compiled, materializes) for compiled in project.transforms.values()]
        rig = Crashing(project.streams, plans, partitions, random, MemoryStore)
        (transform,) = rig.transforms
        transform.logs["target"].update(stored["target"])
        converters = converters_for(transform.plan, transform.counts, transform.numbers)
        for task in stored["tasks"]:
            if task["channel"] in transform.counts:
                transform.logs[task["channel"]][task["partition"]] = task["input"]
                transform.committed[task["channel"], task["partition"]] = task["offset"]
            if task["channel"] in converters:
                self._convert(task, converters[task["channel"]], transform)
        assert transform.state_rows == sum(task["state_rows"] for task in stored["tasks"])
        transform.deal(random)
        return rig

    def _convert(self, task, converter, transform):
        old, offset = MemoryStore(), task["offset"]
        old.write(task["state"])

        def unread(end):
            return Records.of("old", task["partition"], task["input"][offset:end], offset)

        for writes, held in converter.convert_state(old, task["partition"], Position(watermark=task["watermark"])):
            transform.store.write(writes)
            transform.state_rows += held
        if task["channel"] == JOIN and (bookmark := bookmark_in(old)):
            transform.store.write(converter.convert_batch(bookmark, [unread(bookmark.end)]))
            offset, self.bookmarks = bookmark.end, self.bookmarks + 1
        if isinstance(converter, ExchangeConverter):
            append(transform.logs[converter.channel], converter.convert_records(unread(None)))


@pytest.fixture
def upgrade(released_engine, monkeypatch):
    return Upgrade(released_engine, monkeypatch)


def check(upgrade, random, keyed, key, query, materializes=None, oracle=None):
    history, most = History(random, keyed), 20 if all(keyed.values()) else 10
    history.publish(upgrade, random.randint(8, most))
    upgrade.settle()
    history.publish(upgrade, random.randint(8, most))
    statements = [*(declare(*stream) for stream in keyed.items()), f"CREATE STREAM o {key} AS {query}"]
    rig = upgrade.rig(random, statements, materializes)
    for count in (random.choice([0, 5]), most):
        history.publish(rig, count)
        rig.settle()
        assert contents(rig, "o") == history.expected(oracle or query)
    assert sum("many" in reason for reason in upgrade.reasons) + len(reasons(rig, "many")) == history.unreadable
    assert len(reasons(rig, "many")) == len(rig.problems)
    if all(keyed.values()):
        for name in keyed:
            rig.publish(name, [b'{"$delete":{"id":%d}}' % id_ for id_ in range(5)])
        rig.settle()
        assert list(rig.transforms[0].store.scanner()(b"\0", b"\xff")) == []
        assert (contents(rig, "o"), rig.transforms[0].state_rows) == (Counter(), 0)


@pytest.mark.parametrize("materializes", [None, True], ids=["as planned", "materialized"])
@pytest.mark.parametrize("seed", seeds(6))
def test_a_keyed_target(upgrade, seed, materializes):
    query = keys.QUERIES[seed % len(keys.QUERIES)]
    keyed = dict.fromkeys("lr" if "FROM r" in query else "l", True)
    check(upgrade, Random(seed), keyed, "(PRIMARY KEY (x))", query, materializes)


@pytest.mark.parametrize("seed", seeds(2))
def test_the_latest_row_of_a_log(upgrade, seed):
    query = "SELECT k, v FROM l WHERE k IS NOT NULL"
    oracle = f"{query} QUALIFY id = max(id) OVER (PARTITION BY k)"
    random, history = Random(seed), History(Random(seed), {"l": False})
    history.publish(upgrade, 30)
    rig = upgrade.rig(random, [declare("l", False), f"CREATE STREAM o (PRIMARY KEY (k)) AS {query}"])
    for count in (0, 4):
        history.publish(rig, count)
        rig.settle()
        assert contents(rig, "o") == history.expected(oracle)


@pytest.mark.parametrize("seed", seeds(16))
def test_any_join(upgrade, seed):
    random = Random(seed)
    kind, on = joins.KINDS[seed % 4], random.choice(joins.CONDITIONS)
    first, second = random.choice(["lr", "lr", "ll"])
    left, right = random.choice(joins.SIDES).format(first, second), random.choice(joins.SIDES).format(second, first)
    keyed = joins.streams(random, *dict.fromkeys([first, second]))
    value = "k" if "USING" in on else "a.v"
    pairs = f"SELECT {joins.IDS}, {value} AS av, b.v AS bv FROM {left} AS a {kind} JOIN {right} AS b {on}"
    key = "(PRIMARY KEY (x, y, n))" if kind != "INNER" or any(keyed.values()) else ""
    check(upgrade, random, keyed, key, f"WITH p AS ({pairs}) {random.choice(joins.AFTER)}")


@pytest.mark.parametrize("seed", seeds(3))
def test_a_join_that_reads_the_clock_or_has_an_equality_that_can_fail(upgrade, seed):
    on = "a.k = b.k AND a.j + 1 = b.j + 1"
    query = f"SELECT {joins.IDS}, NOW() > TIMESTAMP '2000-01-01' AS z FROM l a FULL JOIN r b ON {on}"
    oracle = f"SELECT {joins.IDS}, true FROM l a FULL JOIN r b ON {on}"
    check(upgrade, Random(seed), {"l": True, "r": True}, "(PRIMARY KEY (x, y))", query, oracle=oracle)


@pytest.mark.parametrize("seed", seeds(9))
def test_a_hot_key_in_mid_chunk(released_engine, monkeypatch, seed):
    random, (source, key, join) = Random(seed), chunks.JOINS[seed % 3]
    query = f"SELECT COALESCE(a.id, -1) AS x, COALESCE(b.id, -1) AS y FROM l a {join}"
    statements = [*(f"CREATE STREAM {name} {source}" for name in "lr"), f"CREATE STREAM o {key} AS {query}"]

    def publish(rig, name):
        first = 0 if key else len(tables[name])
        rows = [
            {"id": id_, "k": random.choice([0, 0, 0, 1, 2]), "ts": f"2021-01-01 00:00:0{random.randrange(8)}"}
            for id_ in range(first, first + 6)
        ]
        tables[name] |= {row["id"]: row for row in rows}
        rig.publish(name, [json.dumps(row).encode() for row in rows])

    upgrade = None
    while not (upgrade and upgrade.bookmarks):
        upgrade, tables = Upgrade(released_engine, monkeypatch), {"l": {}, "r": {}}
        for name in "lr":
            publish(upgrade, name)
        upgrade.settle()
        for name in random.choice(["l", "r", "lr"]):
            publish(upgrade, name)
        rig = upgrade.rig(random, statements)
    publish(rig, "r")
    rig.finish()
    assert contents(rig, "o") == judge(query, chunks.COLUMNS, {name: rows.values() for name, rows in tables.items()})
    assert rig.problems == []


@pytest.mark.parametrize("seed", seeds(8))
def test_a_join_that_bounds_time(upgrade, seed):
    random, kind = Random(seed), joins.KINDS[seed % 4]
    right, bound = random.choice("rrl"), random.choice(windows.BOUNDS)
    lateness = {name: random.choice([1, 2, 5]) for name in ("l", right)}
    query = f"SELECT a.id AS x, b.id AS y FROM l a {kind} JOIN {right} b ON a.k = b.k AND {bound}"
    sources = [
        f"CREATE STREAM {name} ({windows.COLUMNS}) WITH (time_column = 'ts', max_lateness = '{seconds} seconds')"
        for name, seconds in lateness.items()
    ]
    rig = upgrade
    for id_ in range(60):
        rig.publish(random.choice(list(lateness)), [json.dumps(windows.event(random, id_)).encode()])
        if id_ == 20:
            rig.settle()
        if id_ == 45:
            rig = upgrade.rig(random, [*sources, f"CREATE STREAM o AS {query}"])
    rig.finish()

    tables = {name: windows.on_time(rig, name, seconds) for name, seconds in lateness.items()}
    assert contents(rig, "o") == judge(query, windows.COLUMNS, tables)
    assert len(upgrade.reasons) + len(rig.problems) == 60 - sum(map(len, tables.values()))
    assert rig.transforms[0].state_rows == 0


@pytest.mark.parametrize("source", ["l", "l LEFT JOIN r USING (k)"])
def test_colliding_rows_take_over_in_their_order_and_are_reported_once(upgrade, source):
    statements = [
        "CREATE STREAM l (id INT PRIMARY KEY, k INT, v INT)",
        "CREATE STREAM r (k INT PRIMARY KEY)",
        f"CREATE STREAM o (PRIMARY KEY (x)) AS SELECT id // 10 AS x, v FROM {source}",
    ]
    upgrade.publish("r", [b'{"k":0}'])
    for id_ in range(6):
        upgrade.settle()
        upgrade.publish("l", [b'{"id":%d,"k":%d,"v":%d}' % (id_, id_ % 2, id_)])
    upgrade.settle()
    rig = upgrade.rig(Random(1), statements)
    for id_ in range(6):
        assert contents(rig, "o") == Counter([(0, id_)])
        rig.publish("l", [b'{"$delete":{"id":%d}}' % id_])
        rig.settle()
    assert (contents(rig, "o"), len(upgrade.reasons), rig.problems) == (Counter(), 5, [])


PAIRS = "l a LEFT JOIN r b ON a.k = b.k"
UNION = "SELECT x, y, 'a' AS n, av FROM p UNION SELECT x, y, {}, bv FROM p"
BOTH = f"WITH p AS (SELECT a.id AS x, b.id AS y, a.v AS av, b.v AS bv, a.tags FROM {PAIRS})"


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT a.id AS x, b.id AS y FROM {PAIRS} AND a.v < b.v WHERE a.j > 0",
        f"SELECT x, y FROM (SELECT a.id AS x, b.id AS y, a.v > 0 AS safe, 6 // b.j AS risky FROM {PAIRS})",
        f"SELECT x, y FROM (SELECT a.id AS x, b.id AS y, TRY(6 // b.j) AS z, CAST(a.v AS BIGINT) AS w FROM {PAIRS})",
        "SELECT a.id AS x, b.id AS y, k FROM l a FULL JOIN r b USING (k, j)",
        "SELECT a.id AS x, b.id AS y FROM l a JOIN r b ON a.k = b.k AND b.j > 0 WHERE a.v = b.v + 1",
        f"{BOTH} SELECT x, y FROM p, UNNEST(tags) AS u(t) WHERE t = 1",
        f"{BOTH} SELECT x, y FROM ({UNION.format(repr('b'))})",
        f"{BOTH} SELECT x, y FROM ({UNION.format(repr('a'))})",
    ],
)
def test_a_join_keeps_the_columns_that_it_kept(released_engine, query):
    """Their names weren't stored. A compiler that prunes otherwise must tell the migration which they were."""
    statements = [declare("l", False), declare("r", False), f"CREATE STREAM o (PRIMARY KEY (x, y)) AS {query}"]
    (compiled,) = project_of(*statements).transforms.values()
    kept = [[slot.name for slot in side.slots] for side in JoinPrograms(*compiled.joins, [compiled.plan]).sides]
    assert kept == released_engine("kept_columns", statements)


@pytest.mark.parametrize(("row", "words"), [(b'{"0":1,"1":2}', "kept 2 column"), (b'{"0":"one"}', "doesn't fit")])
def test_a_stored_row_that_the_statement_would_misread_is_refused(row, words):
    query = "CREATE STREAM o AS SELECT a.id FROM l a JOIN r b ON a.k = b.k"
    (compiled,) = project_of(declare("l", False), declare("r", False), query).transforms.values()
    with pytest.raises(StateLost, match=words):
        JoinRows(compiled).values(pa.array([b'L{"0":1}\0']), pa.array([row]))


VALUES = {
    "BOOLEAN": [True, False],
    "BIGINT": [-(2**63), 2**63 - 1],
    "DOUBLE": [0.1, 1e308, 5e-324, "NaN", "-Infinity"],
    "DECIMAL(38, 18)": [1.5, 0],
    "VARCHAR": ["", 'a"\\\0\n\u00e9\U0001f600', "null"],
    "DATE": ["0001-01-01", "9999-12-31"],
    "TIMESTAMP": ["0001-01-01T00:00:00Z", "2021-01-01T00:00:00.000001Z"],
    "JSON": [{"a": [1, None]}, "text", 1],
    "VARCHAR[]": [[], [None, ""], ["a", "b"]],
    "STRUCT(j JSON)": [{"j": {"b": 1}}, {"j": None}],
    "STRUCT(a DOUBLE[], s STRUCT(d DATE))": [{"a": [1.5, None], "s": {"d": "2021-01-01"}}, {"a": None, "s": None}],
}


@pytest.mark.parametrize("type_", VALUES)
def test_a_stored_value_of_any_type_is_still_found_and_given(upgrade, type_):
    key = "CAST({}.v AS VARCHAR)" if "JSON" in type_ else "{}.v"
    query = f"SELECT a.id AS x, b.id AS y, a.v FROM l a JOIN r b ON {key.format('a')} = {key.format('b')}"
    statements = [*(f"CREATE STREAM {name} (id INT, v {type_})" for name in "lr"), f"CREATE STREAM o AS {query}"]
    lines = [json.dumps({"id": id_, "v": value}).encode() for id_, value in enumerate([*VALUES[type_], None])]
    upgrade.publish("l", lines)
    upgrade.settle()
    rig = upgrade.rig(Random(1), statements)
    rig.publish("r", lines)
    rig.settle()
    rows = sorted((json.loads(value) for _, value in log_of(rig, "o")), key=lambda row: row["x"])
    assert rows == [{"x": id_, "y": id_, "v": value} for id_, value in enumerate(VALUES[type_])]
