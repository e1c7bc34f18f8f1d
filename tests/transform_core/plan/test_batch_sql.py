"""Aggregates, windows and the SQL that needs all rows. Where Weir's meaning is DuckDB's, plain DuckDB is the oracle."""

from datetime import UTC, datetime
from decimal import Decimal as D
from math import sqrt

import duckdb
import pytest

from tests.support.evaluating import Tables, bag, graph
from transform_core.errors import Refused, RunFailed

DDL = """
CREATE TABLE t (id INT PRIMARY KEY, g VARCHAR, x INT, y INT);
CREATE TABLE u (k INT, v VARCHAR);
CREATE TABLE nothing (k INT, d DECIMAL(10,2));
CREATE TABLE money (g INT, d DECIMAL(30,2), seen TIMESTAMP);
CREATE TABLE texts (id INT PRIMARY KEY, kind VARCHAR, raw VARCHAR, big BIGINT);
"""
T = [(4, "b", 10, 2), (1, "a", 10, 1), (6, None, 5, 1), (3, "a", 30, 2), (2, "a", None, 0), (5, "b", 10, None)]
U = [(1, "p"), (1, "p"), (2, "q"), (None, "r"), (9, "s")]
MONEY = [
    (1, "1234567890123456789012345.01", "2031-01-01"),
    (1, "9876543210987654321098765.04", "2031-01-02"),
    *((2, d, None) for d in ("-0.01", "-0.02", "-0.02", None)),
    *((3, d, None) for d in ("0.01", "0.02", "0.05", "9")),
]
TEXTS = [(1, "number", "2", 2**62), (2, "word", "two", 2**62), (3, None, "0", None)]


@pytest.fixture(scope="module")
def tables():
    with Tables(DDL, t=T, u=U, money=MONEY, texts=TEXTS) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def oracle():
    with duckdb.connect() as connection:
        connection.execute(DDL)
        connection.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", T)
        connection.executemany("INSERT INTO u VALUES (?, ?)", U)
        yield connection


@pytest.mark.parametrize(
    "query",
    """\
SELECT g, COUNT(*) a, COUNT(x) b, COUNT(DISTINCT x) c, SUM(x) d, SUM(DISTINCT x) e, AVG(x) f FROM t GROUP BY g
SELECT g, MIN(x) a, MAX(g) b, MEDIAN(x) c, BOOL_AND(y > 0) d, BOOL_OR(y > 1) e, COUNT_IF(y > 0) f FROM t GROUP BY g
SELECT SUM(x) FILTER (WHERE y > 1) a, COUNT(*) FILTER (WHERE x IS NULL) b, MAX(x) FILTER (WHERE false) c FROM t
SELECT STRING_AGG(g, '{}''' ORDER BY id DESC) a, STRING_AGG(DISTINCT g, '' ORDER BY g DESC) b FROM t
SELECT g, STRING_AGG(DISTINCT y * 5, ', ' ORDER BY y * 5) a FROM t GROUP BY g, id > 4
SELECT ARRAY_AGG(x ORDER BY id) a, ARRAY_AGG(DISTINCT x ORDER BY x DESC NULLS FIRST) b FROM t
SELECT x + 1 a, COUNT(*) n FROM t GROUP BY t.X + 1
SELECT UPPER(g) h, COUNT(*) n FROM t GROUP BY h
SELECT 5 c, g, COUNT(*) n FROM t GROUP BY 1, 2
SELECT g, SUM(x) s, s * 2 d FROM t GROUP BY ALL
SELECT *, COUNT(*) n FROM u GROUP BY ALL
SELECT 'a' c, COUNT(*) n FROM nothing GROUP BY 1
SELECT x + 1 b, COUNT(*) n FROM t WHERE b > 10 GROUP BY b
SELECT g FROM t GROUP BY g HAVING COUNT(*) > 1 AND MAX(x) < 30
SELECT g, SUM(x) total FROM t GROUP BY g HAVING total > 5
SELECT COUNT(*) n FROM t HAVING COUNT(*) > 9
SELECT DISTINCT k, v FROM u
SELECT DISTINCT t.x + 1 a FROM t ORDER BY t.x + 1 DESC LIMIT 2
SELECT id FROM t ORDER BY ALL DESC LIMIT 2 OFFSET 1
SELECT id FROM t ORDER BY x NULLS FIRST, id LIMIT 2
SELECT x + 1 b FROM t WHERE b > 10 ORDER BY id LIMIT 2
SELECT id FROM t ORDER BY 1 OFFSET 4
SELECT id FROM t LIMIT 0
SELECT id FROM t UNION ALL SELECT k FROM u ORDER BY 1 DESC LIMIT 2
(SELECT id FROM t ORDER BY id LIMIT 1) UNION ALL (SELECT k FROM u ORDER BY k DESC LIMIT 1)
SELECT k FROM u UNION SELECT y FROM t
SELECT k FROM u EXCEPT SELECT y FROM t
SELECT k FROM u EXCEPT ALL SELECT id FROM t
SELECT k FROM u INTERSECT ALL SELECT y FROM t
SELECT k FROM u EXCEPT SELECT id FROM t INTERSECT SELECT y FROM t
SELECT COUNT(*) n FROM (SELECT k FROM u INTERSECT SELECT y FROM t)
SELECT id FROM t SEMI JOIN u ON id = k
SELECT id FROM t ANTI JOIN u ON y > k
SELECT k FROM u ANTI JOIN nothing USING (k)
SELECT COUNT(*) n FROM t CROSS JOIN u
SELECT id, v FROM t, u WHERE id = k
SELECT id, v FROM t FULL JOIN u ON id > k + 3
SELECT id, v FROM t LEFT JOIN u ON id = k AND x > 5
SELECT * FROM u FULL JOIN (SELECT id k, x FROM t) USING (k)
WITH s AS (SELECT g, SUM(x) n FROM t GROUP BY g) SELECT a.g, b.g h FROM s a JOIN s b ON a.n < b.n
SELECT id, RANK() OVER w a, DENSE_RANK() OVER w b, PERCENT_RANK() OVER w c FROM t WINDOW w AS (ORDER BY x)
SELECT id, CUME_DIST() OVER (ORDER BY x) a, NTILE(4) OVER (ORDER BY id) b, SUM(id) OVER (ORDER BY x) c FROM t
SELECT id, LAG(x IGNORE NULLS) OVER w a, LEAD(x, 2, 0) OVER w b, NTH_VALUE(y, 2) OVER w c FROM t WINDOW w AS (ORDER BY id)
SELECT id, FIRST_VALUE(x) OVER w a, LAST_VALUE(x IGNORE NULLS) OVER w b FROM t WINDOW w AS (PARTITION BY g ORDER BY id)
SELECT id, SUM(x) OVER b s FROM t WINDOW a AS (PARTITION BY g), b AS (a ORDER BY id)
SELECT id, STRING_AGG(id, '-') OVER w a, ARRAY_AGG(x) OVER w b FROM t WINDOW w AS (ORDER BY id DESC)
SELECT id, SUM(x) OVER (ORDER BY y RANGE 1 PRECEDING) a, MAX(x) OVER (ORDER BY id ROWS 1 PRECEDING) b FROM t
SELECT id, COUNT(DISTINCT x) OVER (PARTITION BY g) a, AVG(x) FILTER (WHERE y > 0) OVER () b FROM t
SELECT g, SUM(x) s, SUM(SUM(x)) OVER () total, RANK() OVER (ORDER BY s) r FROM t GROUP BY g
SELECT id, ROW_NUMBER() OVER (PARTITION BY g ORDER BY id DESC) r FROM t QUALIFY r = 1""".splitlines(),  # noqa: E501
)
def test_it_gives_what_duckdb_gives(tables, oracle, query):
    assert bag(tables.rows(query)) == bag(oracle.execute(query).fetchall())


def test_aggregates_of_no_rows(tables):
    others = "SUM(k) AVG(d) MIN(k) MAX(d) MEDIAN(d) STDDEV(k) VAR_POP(k) BOOL_AND(k>0) STRING_AGG(k) ARRAY_AGG(k)"
    calls = ["COUNT(*)", "COUNT(k)", "COUNT_IF(k > 0)", *others.split()]
    rows = tables.rows(f"SELECT {', '.join(f'{call} c{n}' for n, call in enumerate(calls))} FROM nothing")
    assert bag(rows) == bag([(0, 0, 0, *[None] * 10)])


def test_statistics(tables):
    (row,) = tables.rows("SELECT VAR_POP(x) a, VARIANCE(x) b, STDDEV_POP(x) c, STDDEV(x) d FROM t")
    squares = sum((x - 13) ** 2 for x in (10, 10, 10, 5, 30))
    assert [*row.values()] == pytest.approx([squares / 5, squares / 4, sqrt(squares / 5), sqrt(squares / 4)])


def test_decimals_never_pass_through_a_float(tables):
    halfway = D("5555555550555555555055555.025")
    assert bag(tables.rows("SELECT g, SUM(d) s, AVG(d) a, MEDIAN(d) m, MEDIAN(seen) t FROM money GROUP BY g")) == bag(
        [
            (1, D("11111111101111111110111110.05"), halfway, halfway, datetime(2031, 1, 1, 12, tzinfo=UTC)),
            (2, D("-0.05"), D("-0.016667"), D("-0.02"), None),
            (3, D("9.08"), D("2.27"), D("0.035"), None),
        ]
    )


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("ROW_NUMBER() OVER (ORDER BY x)", [1, 2, 3]),
        ("LAG(id) OVER (ORDER BY x RANGE CURRENT ROW)", [None, 1, 4]),
        ("SUM(id) OVER (ORDER BY x ROWS UNBOUNDED PRECEDING)", [1, 5, 10]),
        ("FIRST_VALUE(id) OVER (ORDER BY x RANGE CURRENT ROW)", [1, 1, 1]),
        ("LAST_VALUE(id) OVER (ORDER BY x)", [5, 5, 5]),
        ("LAST_VALUE(id) OVER ()", [5, 5, 5]),
        ("NTH_VALUE(id, 2) OVER (ORDER BY x)", [4, 4, 4]),
        ("STRING_AGG(id, '' ORDER BY x) OVER ()", ["145"] * 3),
    ],
)
def test_ties_go_by_the_rows_values(tables, call, expected):
    tied = " UNION ALL ".join(f"SELECT id, x FROM t WHERE id = {number}" for number in (5, 1, 4))
    assert bag(tables.rows(f"SELECT id, {call} v FROM ({tied})")) == bag(zip((1, 4, 5), expected, strict=True))


def test_a_limit_among_ties_goes_by_the_rows_values(tables):
    assert tables.rows("SELECT id FROM t WHERE x = 10 ORDER BY x LIMIT 1") == [{"id": 1}]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("SELECT g, x FROM t GROUP BY g", "x is neither grouped"),
        ("SELECT g, SUM(x) s FROM t GROUP BY 2", "an aggregate can't be grouped by"),
        ("SELECT g FROM t GROUP BY 2", "position"),
        ("SELECT SUM(MAX(x)) s FROM t", "inside another"),
        ("SELECT id FROM t WHERE SUM(x) > 1", "HAVING"),
        ("SELECT id FROM t WHERE RANK() OVER () = 1", "QUALIFY"),
        ("SELECT b + 1 a, x b FROM t LIMIT 1", "no column b"),
        ("SELECT SUM(g) s FROM t", "takes numbers"),
        ("SELECT COUNT(DISTINCT *) n FROM t", "can't stand here"),
        ("SELECT FIRST(x) a FROM t", "each run"),
        ("SELECT RANK() r FROM t", "needs a window"),
        ("SELECT NTILE(0) OVER () r FROM t", "too small"),
        ("SELECT SUM(x) OVER a s FROM t WINDOW a AS (b), b AS (a)", "builds on itself"),
        ("SELECT SUM(x) OVER (ORDER BY g RANGE 1 PRECEDING) s FROM t", "frame"),
        ("SELECT SUM(x) OVER (ORDER BY x, y RANGE 1 PRECEDING) s FROM t", "frame"),
        ("SELECT id FROM t LIMIT -1", "negative"),
        ("SELECT id FROM t LEFT JOIN u", "no condition"),
        ("SELECT id FROM t JOIN u", "no condition"),
        ("SELECT id FROM t RIGHT ANTI JOIN u ON id = k", "Swap the sides"),
        ("SELECT v FROM t a, t b RIGHT JOIN u ON b.id = k", "after a comma"),
    ],
)
def test_refusals(tables, query, words):
    with pytest.raises(Refused, match=words):
        tables.plan(query)


NUMBER = "CAST(raw AS INT)"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (f"SELECT {NUMBER} n FROM texts WHERE kind = 'number'", [2]),
        (f"SELECT id FROM texts WHERE kind = 'number' AND 4 // {NUMBER} = 2", [1]),
        (f"SELECT id FROM texts WHERE kind = 'word' OR {NUMBER} = 2", [1, 2]),
        (f"SELECT id FROM (SELECT * FROM texts WHERE kind <> 'word') WHERE 4 // {NUMBER} = 2", [1]),
        (f"SELECT {NUMBER} n FROM texts JOIN u ON id = k AND v = 'p'", [2, 2]),
        (f"SELECT id FROM texts JOIN u ON id = k + 2 WHERE {NUMBER} = 0", [3, 3]),
        (f"SELECT id FROM texts ANTI JOIN u ON id = k WHERE {NUMBER} = 0", [3]),
        (f"SELECT v FROM texts JOIN u ON kind = 'number' AND {NUMBER} = k", ["q"]),
        (f"SELECT v FROM texts LEFT JOIN u ON id = k + 2 AND {NUMBER} < k", [None, None, "p", "p"]),
        (f"SELECT SUM({NUMBER}) FILTER (WHERE kind = 'number') s FROM texts", [2]),
        (f"SELECT SUM({NUMBER}) OVER () s FROM texts WHERE id <> 2", [2, 2]),
        (f"SELECT {NUMBER} n FROM texts QUALIFY RANK() OVER (ORDER BY id) = 1", [2]),
        (f"SELECT {NUMBER} n FROM texts ORDER BY id LIMIT 1", [2]),
        ("SELECT 6 // SUM(y - 1) n FROM t GROUP BY g HAVING SUM(y - 1) <> 0", [6]),
    ],
)
def test_an_excluded_row_never_fails(tables, query, expected):
    assert bag(tables.rows(query)) == bag((value,) for value in expected)


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT id FROM texts WHERE {NUMBER} = 2 AND kind = 'number'",
        f"SELECT n FROM (SELECT kind, {NUMBER} n FROM texts) WHERE kind = 'number'",
        f"SELECT id FROM (SELECT id, {NUMBER} n FROM texts)",
        f"SELECT v FROM texts JOIN u ON {NUMBER} = k",
        f"SELECT v FROM texts LEFT JOIN u ON id = k AND {NUMBER} < k",
        f"SELECT COUNT(*) n FROM texts GROUP BY {NUMBER}",
        f"SELECT SUM({NUMBER}) s FROM texts HAVING COUNT(*) = 0",
        f"SELECT RANK() OVER (ORDER BY {NUMBER}) r FROM texts",
        f"SELECT id FROM texts ORDER BY {NUMBER} LIMIT 1",
        f"SELECT e FROM texts, UNNEST([{NUMBER}]) AS x(e)",
    ],
)
def test_a_later_condition_hides_no_failure(tables, query):
    with pytest.raises(RunFailed, match=r'(?s)fails on 1 row.*"raw":"two"'):
        tables.rows(query)


def test_a_sum_that_overflows_fails(tables):
    with pytest.raises(RunFailed, match=r"SUM\(big\)"):
        tables.rows("SELECT SUM(big) s FROM texts")


def test_a_failed_run_names_the_node_and_the_rows(tables):
    text = graph("""
        a: {input: texts}
        parsed: {formula: a, columns: {ratio: 4 / CAST(raw AS INT)}}
        n: {filter: parsed, where: kind = 'number'}""")
    with pytest.raises(RunFailed, match="the node parsed failed: an expression fails on 2 rows") as caught:
        tables.run(text)
    assert [row[:7] for row, _ in caught.value.rows] == ['{"id":2', '{"id":3']
