"""Conditions that can fail: which rows they are asked about, and that this costs no cross product."""

import json
from random import Random

import duckdb
import pytest

from stream_service.streaming.plan import plan_transform
from stream_service.streaming.simulation import Simulation
from tests.support.evaluating import Tables, bag
from tests.support.running import project_of
from transform_core.errors import RunFailed
from transform_core.plan.relations import Join, in_order

DEFINITIONS = "CREATE {0} a (id INT PRIMARY KEY, k INT, x VARCHAR); CREATE {0} b (id INT PRIMARY KEY, k INT, y INT);"
JOINED = "SELECT a.id, COALESCE(b.id, 0) AS other FROM a {} JOIN b ON a.k = b.k AND CAST(a.x AS INT) = b.y"
A, B = [(1, 1, "5"), (2, 9, "none"), (3, None, "none"), (4, 1, "6")], [(1, 1, 5), (2, 2, 5)]


def on_streams(query, a, b, is_lookup):
    option = "-- weir.lookup: b\n" * is_lookup
    project = project_of(DEFINITIONS.format("STREAM"), f"{option}CREATE STREAM o (PRIMARY KEY (id, other)) AS {query}")
    simulation = Simulation(project.streams, list(map(plan_transform, project.transforms.values())))
    for name, columns, rows in (("b", ("id", "k", "y"), b), ("a", ("id", "k", "x"), a)):
        simulation.publish(name, [json.dumps(dict(zip(columns, row, strict=True))).encode() for row in rows])
        simulation.settle()
    return bag(simulation.rows("o")), [problem.reason for problem in simulation.problems]


@pytest.mark.parametrize("kind", ["LEFT", "INNER"])
def test_a_table_a_stream_and_a_lookup_give_one_answer(kind):
    query, expected = JOINED.format(kind), [(1, 1), (2, 0), (3, 0), (4, 0)] if kind == "LEFT" else [(1, 1)]
    matched = [*A, (5, 1, "none")]
    with Tables(DEFINITIONS.format("TABLE"), a=A, b=B) as tables:
        assert bag(tables.rows(query)) == bag(expected)
    with Tables(DEFINITIONS.format("TABLE"), a=matched, b=B) as tables, pytest.raises(RunFailed, match="1 row"):
        tables.rows(query)
    for is_lookup in (False, True):
        assert on_streams(query, A, B, is_lookup) == (bag(expected), [])
        rows, (reason,) = on_streams(query, matched, [*B, (3, 1, 7)], is_lookup)
        assert (rows, "CAST(a.x AS INT)" in reason, "x = none" in reason) == (bag(expected), True, True)


@pytest.fixture(scope="module")
def shop():
    """Its cross product has 10^13 rows."""
    count = 2_000
    rows = {
        "item": [(n, n % 100, str(n) if n % 50 else "none") for n in range(count)],
        "inventory": [(n, n * 7 % count) for n in range(count)],
        "day": [(n, n % 12) for n in range(count)],
        "sales": [(n * 3 % count, n) for n in range(count)],
    }
    ddl = """CREATE TABLE item (i INT, price INT, code VARCHAR); CREATE TABLE inventory (inv_item INT, inv_day INT);
        CREATE TABLE day (d INT, month INT); CREATE TABLE sales (sold_item INT, amount INT);"""
    judge = duckdb.connect()
    judge.execute(ddl)
    for name, own in rows.items():
        judge.execute(f"INSERT INTO {name} VALUES {', '.join(map(repr, own))}")
    with Tables(ddl, **rows) as tables:
        yield tables, judge


TERMS = ["price BETWEEN 20 AND 20 + 30", "month * 2 < 15", "d = inv_day"]


@pytest.mark.parametrize("seed", range(8))
def test_equalities_in_where_join_first_wherever_they_stand(shop, seed):
    (tables, judge), random = shop, Random(seed)
    terms = [
        *TERMS,
        random.choice(["inv_item = i", "inv_item + 1 = i"]),
        random.choice(["(i = sold_item)", "i * 1 = sold_item"]),
    ]
    names = ", ".join(random.sample(["item", "inventory", "day", "sales"], 4))
    random.shuffle(terms)
    query = f"SELECT i, d, amount FROM {names} WHERE {' AND '.join(terms)} AND amount + month > 40"
    steps = in_order([output.relation for output in tables.plan(query).outputs])
    assert all(step.keys for step in steps if isinstance(step, Join))
    assert bag(tables.rows(query)) == bag(judge.execute(query).fetchall()) != bag([])


@pytest.mark.parametrize(
    "rows",
    [
        "item, inventory JOIN day ON d = inv_day AND month * 2 < 99 CROSS JOIN sales",
        "item, inventory, sales LEFT JOIN day ON d = amount AND month * 2 < 9",
        "(SELECT * FROM item, inventory, sales) AS t JOIN day ON d = inv_day",
    ],
)
def test_a_comma_beside_other_joins(shop, rows):
    tables, judge = shop
    query = f"SELECT i, d, amount FROM {rows} WHERE price * 2 < 50 AND inv_item = i AND i = sold_item"
    assert bag(tables.rows(query)) == bag(judge.execute(query).fetchall()) != bag([])


def test_a_failure_is_found_in_joined_rows_and_in_no_others(shop):
    tables, _ = shop
    query = "SELECT i FROM item, sales WHERE CAST(code AS INT) >= 0 AND i = sold_item AND amount {}"
    assert len(tables.rows(query.format("BETWEEN 1 AND 49"))) == 49
    with pytest.raises(RunFailed, match=r"(?s)on 1 row.*code = none"):
        tables.rows(query.format("BETWEEN 1 AND 50"))
    guarded = "SELECT i FROM item, sales WHERE {} AND CAST(code AS INT) = sold_item"
    assert len(tables.rows(guarded.format("code <> 'none'"))) == 2_000 - 40
    with pytest.raises(RunFailed, match="on 40 rows"):
        tables.rows(guarded.format("amount >= 0"))


def test_with_a_written_join_an_earlier_condition_still_fails_as_on_a_stream(shop):
    with pytest.raises(RunFailed, match="on 40 rows"):
        shop[0].rows("SELECT i FROM item JOIN sales ON i = sold_item WHERE CAST(code AS INT) >= 0 AND amount = 1")


@pytest.mark.parametrize(
    "rows",
    [
        "a JOIN c ON a.k = c.k AND c.t = 'n', b WHERE CAST(a.x AS INT) = b.y",
        "a JOIN c ON a.k >= c.k AND a.k <= c.k AND c.t = 'n' JOIN b ON CAST(a.x AS INT) = b.y WHERE b.y > 0",
        "b, a WHERE a.k <= b.k AND CAST(a.x AS INT) = b.y",
        "b, a, c WHERE a.k <= c.k AND c.t = 'n' AND CAST(a.x AS INT) = b.y",
    ],
)
def test_an_equality_that_joins_first_is_still_guarded_by_what_stands_before_it(rows):
    ddl = "CREATE TABLE a (k INT, x VARCHAR); CREATE TABLE b (k INT, y INT); CREATE TABLE c (k INT, t VARCHAR)"
    with Tables(ddl, a=[(1, "5"), (2, "none")], b=[(1, 5)], c=[(1, "n"), (2, "s")]) as tables:
        assert bag(tables.rows(f"SELECT a.k, b.y FROM {rows}")) == bag([(1, 5)])
