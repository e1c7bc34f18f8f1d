"""Generated expressions over times, zones, casts and JSON paths give plain DuckDB's answer.

Each is written twice. The two differ only where docs/sql.md names a difference, and there DuckDB's is spelt so as to
mean what the manual says.
"""

import json
import os
from dataclasses import dataclass
from random import Random

import duckdb
import pyarrow as pa
import pytest

from tests.support.evaluating import Tables
from tests.support.running import run

EXAMPLES = int(os.environ.get("WEIR_EXAMPLES", "100")) // 10
COLUMNS = "id INT, ts TIMESTAMP, d DATE, wall VARCHAR, zoned VARCHAR, zone VARCHAR, n VARCHAR, j JSON, k VARCHAR"

# Around both changes of the clocks in Denver and in Paris, a leap day, and before 1970.
TIMES = ["2031-03-09 02:30:00", "2031-03-09 09:00:00", "2031-11-02 01:30:00", "2031-11-02 07:59:59.5"]
TIMES += ["2031-03-30 02:30:00", "2031-10-26 02:30:00", "2032-02-29 23:45:00", "1969-12-31 23:59:59"]
PLACES = ["America/Denver", "Europe/Paris", "asia/kathmandu", "Australia/Lord_Howe", "UTC", "Etc/GMT+3", "Japan"]
# A named difference: an abbreviation is a fixed offset. In Etc/GMT zones, + is west.
ABBREVIATIONS = {"PST": "Etc/GMT+8", "PDT": "Etc/GMT+7", "CET": "Etc/GMT-1", "+09:00": "Etc/GMT-9"}
NUMBERS = ["12", " -7 ", "1e3", "2.50", "0x1F", "1_000", "007", "1.005", "true", "n", "", "x", "99999999999", "-.5"]
# A named difference: a key that looks like a path is a key.
KEYS = {"a": "a", "b": "b", "a.b": "a.b", "0": "0", "é": "é", "$oid": '$."$oid"', "/up": '$."/up"', "": "/"}
PATHS = ["$", "$.a", "$.a.b", "$.a[0]", "$[1].b", "$.b[#-1]", '$."a.b".a', "/a/b", "/b/0"]


@dataclass(frozen=True)
class Sql:
    weir: str
    duckdb: str
    # Of a time. It is None where that depends on whether a text has an offset.
    is_instant: bool | None = None


def both(template, *operands, is_instant=None):
    return Sql(*(template.format(*(getattr(o, side) for o in operands)) for side in ("weir", "duckdb")), is_instant)


class Generator:
    def __init__(self, random):
        self.random, self.pick = random, random.choice

    def zone(self):
        name = self.pick([*PLACES, *ABBREVIATIONS, None, None])
        return Sql(f"'{name}'", f"'{ABBREVIATIONS.get(name, name)}'") if name else Sql("zone", "place")

    def time(self, depth):
        if not depth:
            return self.source()
        time, other = self.time(depth - 1), self.time(self.random.randrange(depth))
        if self.random.random() < 0.45:
            template = self.pick(["({0} AT TIME ZONE {1})", "TIMEZONE({1}, {0})"])
            return both(template, time, self.zone(), is_instant=not time.is_instant)
        if self.random.random() < 0.25:
            type_ = self.pick(["TIMESTAMP", "TIMESTAMPTZ", "DATE"])
            return both(f"CAST({{}} AS {type_})", time, is_instant=type_ == "TIMESTAMPTZ")
        if self.random.random() < 0.4:
            choices = ["COALESCE({}, {})", "IF(id % 2 = 0, {}, {})", "GREATEST({}, {})", "[{}, {}][id % 2 + 1]"]
            return both(self.pick(choices), time, other, is_instant=time.is_instant or other.is_instant)
        changes = [
            "DATE_TRUNC('day', {})",
            "DATE_TRUNC('month', {})",
            "({} + INTERVAL 90 MINUTE)",
            "({} - INTERVAL 1 MONTH)",
            "DATE_ADD({}, INTERVAL 1 DAY)",
            "TIME_BUCKET(INTERVAL 6 HOUR, {} + INTERVAL 0 DAY)",
            "struct_pack(t := {}).t",
            "LIST_TRANSFORM([{}], lambda x: x + INTERVAL 1 HOUR)[1]",
        ]
        return both(self.pick(changes), time, is_instant=time.is_instant)

    def source(self):
        instants = [
            *["ts"] * 3,
            "CAST(zoned AS TIMESTAMPTZ)",
            "CAST(wall AS TIMESTAMPTZ)",
            "TO_TIMESTAMP(id * 9e7)",
            f"TIMESTAMPTZ '{self.pick(TIMES)}+02'",
            "STRPTIME(LEFT(wall, 16) || ' -0330', '%Y-%m-%d %H:%M %z')",
        ]
        local_times = [
            "d",
            f"TIMESTAMP '{self.pick(TIMES)}'",
            "STRPTIME(LEFT(wall, 16), '%Y-%m-%d %H:%M')",
            "MAKE_TIMESTAMP(2031, 3, 9, id % 24, 30, 0)",
            "CAST(wall AS DATE)",
        ]
        by_name = "STRPTIME(LEFT(wall, 16) || ' ' || {}, '%Y-%m-%d %H:%M %Z')"
        return self.pick(
            [
                *(both(sql, is_instant=True) for sql in instants),
                *(both(sql, is_instant=False) for sql in local_times),
                both(by_name, self.zone(), is_instant=True),
                Sql("CAST(wall || ' ' || zone AS TIMESTAMPTZ)", "CAST(wall || ' ' || place AS TIMESTAMPTZ)", True),
                # A named difference: a count from 1970 is an instant.
                Sql("EPOCH_MS(id * 90000000000)", "CAST(EPOCH_MS(id * 90000000000) AS TIMESTAMPTZ)", True),
            ]
        )

    def time_from_text(self):
        """A named difference: text with an offset is an instant, whichever type it is cast to."""
        time = self.pick([both("CAST(wall AS TIMESTAMP)"), Sql("CAST(zoned AS TIMESTAMP)", "zoned::TIMESTAMPTZ")])
        for _ in range(self.random.randint(1, 3)):
            change = self.pick(["{}", "DATE_TRUNC('day', {})", "({} + INTERVAL 5 HOUR)"])
            time = both(f"({change} AT TIME ZONE {{}})", time, self.zone())
        return time

    def about_time(self):
        time = self.time_from_text() if self.random.random() < 0.15 else self.time(self.random.randint(1, 4))
        results = ["EPOCH_US({0})"] * 4 + ["HOUR({0})", "STRFTIME({0} + INTERVAL 0 DAY, '%c %Z')", "{0} < {1}"]
        return both(
            self.pick([*results, "DATE_DIFF('day', {0}, {1})", "EPOCH({0} + INTERVAL 0 DAY - {1})"]), time, self.time(1)
        )

    def cast(self):
        type_ = self.pick(["DECIMAL(8,2)", "DOUBLE", "BOOLEAN", "INT", "BIGINT"])
        cast = both(f"TRY_CAST(n AS {type_})")
        if "INT" in type_:
            # A named difference: text must hold a whole number.
            cast = Sql(cast.weir, f"IF(TRY_CAST(n AS DOUBLE) % 1 <> 0, NULL, {cast.duckdb})")
        return both("CAST({} AS VARCHAR)", cast)

    def step(self):
        key, path = self.pick(list(KEYS)), self.pick(PATHS)
        by_key, by_path = Sql(f"'{key}'", f"'{KEYS[key]}'"), both(f"'{path}'")
        return self.pick([by_key, by_key, by_path, by_path, both("0"), Sql("k", "path")])

    def about_json(self):
        document = self.pick([both("j"), both("CAST(CAST(j AS VARCHAR) AS JSON)")])
        if self.random.random() < 0.4:
            document = both("({} -> {})", document, self.step())
        step = self.step()
        # What is left of a repeated key is the same JSON in other text, so only scalars are compared as text.
        results = ["IF(JSON_TYPE(JSON_EXTRACT({0}, {1})) IN ('OBJECT', 'ARRAY'), NULL, ({0} ->> {1}))"] * 3
        results += [
            "JSON_TYPE(JSON_EXTRACT({0}, {1}))",
            "JSON_KEYS(JSON_EXTRACT({0}, {1}))",
            "JSON_CONTAINS({0}, '{{\"a\":1}}')",
        ]
        results += ["LEN({0} ->> '$.*')", "LIST_TRANSFORM(JSON_EXTRACT({0}, '$[*].a'), lambda x: JSON_TYPE(x))"]
        return both(self.pick(results + ["JSON_EXISTS({0}, {1})"] * (step.weir != "0")), document, step)

    def document(self, depth):
        """JSON text, in which keys may be repeated or escaped."""
        if not depth or self.random.random() < 0.15:
            return self.pick(["1", "-20", "2.5", '"x"', '"a"', "true", "null"])
        values = [self.document(depth - 1) for _ in range(self.random.randint(1, 6))]
        if self.random.random() < 0.25:
            return f"[{','.join(values)}]"
        keys = ['"a"', '"a"', '"b"', '"\\u0061"', *map(json.dumps, KEYS)]
        return f"{{{','.join(f'{self.pick(keys)}:{value}' for value in values)}}}"

    def row(self, number):
        """As a record, and as DuckDB gets it."""
        zone, key = self.pick([*PLACES, *ABBREVIATIONS]), self.pick([*KEYS, *PATHS])
        own = {"id": number, "ts": self.pick([*TIMES, None]), "d": self.pick(TIMES)[:10], "wall": self.pick(TIMES)}
        own |= {"zoned": self.pick(TIMES) + self.pick(["Z", "-07", "+05:45"]), "n": self.pick(NUMBERS)}
        document = f"[{self.document(2)}]" if number % 5 == 0 else f'{{"a":{self.document(3)},"b":{self.document(2)}}}'
        document = self.document(3) if number % 2 else document
        record = f'{json.dumps(own | {"zone": zone, "k": key})[:-1]},"j":{document}}}'
        # A named difference: a repeated key has its last value, as it has in Python.
        last_values = None if document == "null" else json.dumps(json.loads(document))
        theirs = {"place": ABBREVIATIONS.get(zone, zone), "path": KEYS.get(key, key), "j": last_values}
        return record.encode(), own | theirs


def in_duckdb(rows, query):
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("texts", pa.Table.from_pylist(rows))
        # A named difference: a column is an instant.
        typed = "id::INT AS id, ts::TIMESTAMPTZ AS ts, d::DATE AS d, j::JSON AS j"
        connection.execute(f"SET TimeZone = 'UTC'; CREATE TABLE s AS SELECT * REPLACE ({typed}) FROM texts")
        return connection.sql(f"FROM ({query}) ORDER BY id").to_arrow_table().to_pylist()


def select(items, side, source="s"):
    return f"SELECT id, {', '.join(f'{getattr(item, side)} AS v{n}' for n, item in enumerate(items))} FROM {source}"


def assert_same(items, found, expected):
    for number, item in enumerate(items):
        name = f"v{number}"
        ours = [
            float(row[name]) if item.weir.startswith("EPOCH(") and row[name] is not None else row[name] for row in found
        ]
        assert ours == [row[name] for row in expected], item.weir


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_an_expression_on_a_stream(seed):
    make = Generator(Random(seed))
    records, rows = zip(*map(make.row, range(24)), strict=True)
    items = [build() for build in [make.about_time] * 12 + [make.cast] * 2 + [make.about_json] * 8]
    found, reasons = run(COLUMNS, select(items, "weir"), records)
    assert reasons == {}
    assert_same(items, found, in_duckdb(rows, select(items, "duckdb")))


# Each passes the times {0} and {1} on as t, with an id.
PASSAGES = [
    "SELECT id, {0} AS t FROM s",
    "WITH c AS (SELECT id, {0} AS t FROM s) SELECT * FROM c",
    "SELECT id, {0} AS t FROM s UNION ALL SELECT id + 100, {1} FROM s",
    "SELECT id, {0} AS t FROM s EXCEPT SELECT id, {1} FROM s",
    "SELECT id, UNNEST([{0}]) AS t FROM s",
    "SELECT id % 3 AS id, MAX({0}) AS t FROM s GROUP BY 1",
    "SELECT id, MEDIAN({0} + INTERVAL 0 DAY) AS t FROM s GROUP BY 1",
    "SELECT id, ARRAY_AGG({0})[1] AS t FROM s GROUP BY id",
    "SELECT MIN(id) AS id, {0} AS t FROM s GROUP BY 2",
    "SELECT id, LAG({0}) OVER (ORDER BY id) AS t FROM s",
    "SELECT a.id, b.t FROM s a LEFT JOIN (SELECT id, {0} AS t FROM s) b ON a.id = b.id + 1",
]


@pytest.mark.parametrize("seed", range(max(1, EXAMPLES // 5)))
def test_a_time_stays_what_it_is_through_a_query(seed):
    make = Generator(Random(seed))
    records, rows = zip(*map(make.row, range(12)), strict=True)
    with Tables(f"CREATE TABLE s ({COLUMNS})", s=records) as tables:
        for passage in PASSAGES:
            inner = both(f"({passage})", make.time(2), make.time(1))
            items = [both("EPOCH_US(t AT TIME ZONE 'America/Denver')")]
            found = sorted(tables.rows(select(items, "weir", inner.weir)), key=lambda row: row["id"])
            assert found == in_duckdb(rows, select(items, "duckdb", inner.duckdb)), inner.weir
