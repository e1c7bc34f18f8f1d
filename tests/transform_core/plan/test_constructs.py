"""Each construct gives DuckDB's rows, both as a batch transform and as a streaming one."""

import json
import math
from decimal import Decimal

import duckdb
import pytest

from stream_service import WeirError
from stream_service.runtime.simulation import Simulation
from tests.support.running import plans_of, project_of

COLUMNS = "id INT, g VARCHAR, n INT, m BIGINT, x DOUBLE, d DECIMAL(9,2)"
ROWS = [
    (1, "a", 5, 1, 1.5, "2.50"),
    (2, "a", 7, 5, -2.25, "0.10"),
    (3, "b", 5, 7, 8.0, "99.99"),
    (4, "b", None, 2, 0.5, None),
    (5, None, 2, None, None, "7.00"),
    (6, "a", 5, 3, 4.0, "1.01"),
]
QUERIES = [
    "SELECT id FROM s WHERE n = (SELECT MAX(n) FROM s)",
    "SELECT id, (SELECT COUNT(*) FROM s t WHERE t.m = s.n) AS c FROM s",
    "SELECT id, (SELECT t.g FROM s t WHERE t.id = s.n) AS other FROM s",
    "SELECT id, (SELECT n + 1) AS next FROM s",
    "SELECT id, n > ALL (SELECT m FROM s t WHERE t.g = s.g) AS over FROM s",
    "SELECT id FROM s WHERE (g, n) IN (SELECT g, m FROM s)",
    "SELECT id FROM s WHERE id IN (VALUES (1), (4)) OR EXISTS (SELECT 1 FROM s t WHERE t.m = s.id + 2)",
    "SELECT g, SUM(n) AS total FROM s GROUP BY g HAVING SUM(n) > (SELECT AVG(n) FROM s)",
    "SELECT g, (SELECT MAX(m) FROM s t WHERE t.g = s.g) + COUNT(*) AS v FROM s GROUP BY g",
    "SELECT SUM((SELECT MAX(t.m) FROM s t WHERE t.id <= s.id)) AS v FROM s",
    "SELECT (SELECT MIN(t.id) FROM s t WHERE t.g = s.g) AS first_id, COUNT(*) AS c FROM s GROUP BY first_id",
    "SELECT id FROM s ORDER BY (SELECT COUNT(*) FROM s t WHERE t.n = s.n), id LIMIT 2",
    "SELECT s.id, t.id AS other FROM s JOIN s t ON t.g = s.g AND t.id = (SELECT MAX(id) FROM s u WHERE u.g = s.g)",
    "SELECT s.id, t.id AS other FROM s JOIN s t ON t.g = s.g AND EXISTS (FROM s u WHERE u.m = t.id AND u.id > s.id)",
    "SELECT s.id, top.m FROM s, LATERAL (SELECT m FROM s t WHERE t.g = s.g ORDER BY m DESC LIMIT 1) top",
    "SELECT g, n, GROUPING(g, n) AS level, COUNT(*) AS c FROM s GROUP BY GROUPING SETS ((g), (g, n), ())",
    "SELECT g, n % 2 AS odd, GROUPING(odd) AS level, SUM(d) AS d FROM s GROUP BY g, ROLLUP (odd)",
    "SELECT DISTINCT ON (g) g, id FROM s ORDER BY g, x DESC",
    "SELECT * FROM (SELECT g, n, m FROM s) PIVOT (SUM(m) FOR n IN (5, 7 AS seven))",
    "PIVOT s ON g IN ('a', 'b') USING COUNT(*) AS c, MAX(x) AS top GROUP BY n",
    "SELECT * FROM (SELECT id, n, m FROM s) UNPIVOT (amount FOR what IN (n, m AS other))",
    "SELECT * FROM (SELECT id, n, m FROM s) UNPIVOT INCLUDE NULLS (amount FOR what IN (n, m))",
    "UNPIVOT (SELECT id, n, m FROM s) ON n, m INTO NAME what VALUE amount",
    "SELECT g, ARG_MIN(id, x) AS low, MAX_BY(n, m) AS high, FIRST(n ORDER BY m) AS f, LAST(d ORDER BY id) AS l "
    "FROM s GROUP BY g",
    "SELECT ANY_VALUE(n ORDER BY m DESC) AS v, MODE(n) AS usual, APPROX_COUNT_DISTINCT(g) AS kinds FROM s",
    "SELECT g, QUANTILE_CONT(x, 0.3) AS c, QUANTILE_DISC(n, [0.1, 0.9]) AS d, MEDIAN(m) AS m FROM s GROUP BY g",
    "SELECT PERCENTILE_CONT(0.25) WITHIN GROUP (ORDER BY x DESC) AS p, MODE() WITHIN GROUP (ORDER BY g) AS g FROM s",
    "SELECT CORR(x, m) AS r, COVAR_SAMP(x, m) AS c, REGR_SLOPE(x, m) AS b, REGR_COUNT(x, n) AS k FROM s",
    "SELECT g, STDDEV(x) AS s, VAR_POP(n) AS v, AVG(DISTINCT n) AS a, SUM(x) AS t, BOOL_AND(n > 4) AS b "
    "FROM s GROUP BY g",
    "SELECT g, STRING_AGG(id, '-' ORDER BY x) AS ids, ARRAY_AGG(DISTINCT n ORDER BY n) AS ns FROM s GROUP BY g",
    "SELECT id, ARG_MAX(id, x) OVER (PARTITION BY g) AS best, SUM(d) OVER (ORDER BY id ROWS 1 PRECEDING) AS two FROM s",
    "SELECT r.i, COUNT(s.id) AS c FROM RANGE(4, 8) r(i) LEFT JOIN s ON s.n = r.i GROUP BY r.i",
    "SELECT id, word FROM s JOIN (VALUES (5, 'five'), (2, 'two')) v(n, word) USING (n)",
    "SELECT id FROM s UNION SELECT 0 UNION SELECT * FROM GENERATE_SERIES(5, 9, 2)",
    "SELECT s.id, t.id AS other FROM s JOIN s t ON s.g IS NOT DISTINCT FROM t.g AND s.id <= t.id",
    "SELECT s.id, t.id AS other FROM s ASOF LEFT JOIN s t ON s.g = t.g AND s.x > t.x",
    "SELECT s.id, t.id AS other FROM s ASOF JOIN (SELECT id, m AS n FROM s) t USING (n)",
    "SELECT s.id, t.id AS other FROM s, s t WHERE (s.n = t.m AND s.x > 0) OR (s.n = t.m AND t.g = 'b')",
    "SELECT id FROM s ORDER BY x DESC OFFSET 1 ROWS FETCH FIRST 2 ROWS ONLY",
    "SELECT g, UNNEST([MIN(id), MAX(id) + 10]) AS edge FROM s GROUP BY g",
    "SELECT s.id FROM s JOIN s t ON t.m = s.n UNION ALL SELECT id + 10 FROM s",
]
OVER_TABLES = [
    "SELECT 1 AS one, (SELECT MAX(id) FROM s) AS top",
    "SELECT CAST(d AS DATE) AS day FROM RANGE(DATE '2031-01-30', DATE '2031-02-02', INTERVAL 1 DAY) r(d)",
    "WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r WHERE i < 40) SELECT SUM(i) AS total FROM r",
    "WITH RECURSIVE r AS (SELECT 4 AS id UNION SELECT CAST(s.m AS INT) FROM r, s WHERE s.id = r.id) FROM r",
    "SELECT id, (n, m) NOT IN (SELECT m, id FROM s WHERE m IS NOT NULL) AS apart FROM s WHERE n > 0 AND m > 0",
]


def records():
    return [dict(zip([column.split()[0] for column in COLUMNS.split(", ")], row, strict=True)) for row in ROWS]


def plain(rows):
    def value_of(value):
        if isinstance(value, float | Decimal):
            return round(float(value), 6) if math.isfinite(value) else str(value)
        return list(value) if isinstance(value, tuple | list) else value

    return sorted(([value_of(value) for value in row] for row in rows), key=repr)


def answer(query):
    with duckdb.connect() as database:
        database.execute(f"CREATE TABLE s ({COLUMNS})").executemany("INSERT INTO s VALUES (?, ?, ?, ?, ?, ?)", ROWS)
        found = database.sql(query)
        return found.columns, plain(found.fetchall())


@pytest.mark.parametrize("query", [*QUERIES, *OVER_TABLES])
async def test_over_a_table(lake, query):
    await lake.deploy(sql=f"CREATE TABLE s ({COLUMNS}, PRIMARY KEY (id)); CREATE TABLE o AS {query}")
    await lake.load("s", records())
    await lake.run("o")
    found = list(await lake.query("o"))
    assert (list(found[0]), plain(row.values() for row in found)) == answer(query)


@pytest.mark.parametrize("query", QUERIES)
def test_over_a_stream_whose_rows_were_first_wrong(query):
    # Whatever the rows' own key is, their values and a count will do.
    counted = f"SELECT *, COUNT(*) AS copies FROM ({query}) GROUP BY ALL"
    project = project_of(f"CREATE STREAM s ({COLUMNS}, PRIMARY KEY (id))", f"CREATE STREAM o AS {counted}")
    simulation = Simulation(project.streams, plans_of(project), {"s": 2})
    wrong = [row | {"id": row["id"] % 6 + 1} for row in records()]
    for rows in ([*wrong, {"id": 9, "g": "c", "n": 9}], [{"$delete": {"id": 9}}, *records()]):
        simulation.publish("s", [json.dumps(row).encode() for row in rows])
        simulation.settle()
    assert plain(row.values() for row in simulation.rows("o")) == answer(counted)[1]
    assert simulation.problems == []


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT (SELECT n FROM s) AS n", "more than one row"),
        ("WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL SELECT i FROM r) FROM r", "still gives rows after 20 rounds"),
    ],
)
async def test_a_run_fails(lake, monkeypatch, query, message):
    monkeypatch.setattr("transform_core.limits.RECURSION_ROUNDS", 20)
    await lake.deploy(sql=f"CREATE TABLE s ({COLUMNS}); CREATE TABLE o AS {query}")
    await lake.load("s", records())
    with pytest.raises(WeirError, match=message):
        await lake.run("o")
