"""A join's target is DuckDB's join of the sources' current rows, whatever the order, batching and crashes."""

from random import Random

import pytest

from tests.support.histories import RIGS, History, contents, declare, reasons, running, seeds

KINDS = ["INNER", "LEFT", "RIGHT", "FULL"]
# Each gives rows with distinct ids.
SIDES = [
    *["{0}"] * 4,
    "(SELECT id, k, j, v FROM {0} WHERE v <> 2)",
    "(SELECT id * 10 + t AS id, t AS k, j, v FROM {0}, UNNEST(tags) AS u(t))",
    "(SELECT id * 2 AS id, k, j, v FROM {0} UNION SELECT id * 2 + 1, j, k, v FROM {0} WHERE v > 0)",
    "(SELECT id * 2 AS id, k, j, v FROM {0} UNION ALL SELECT id * 2 + 1, k, j, v FROM {1})",
]
CONDITIONS = [
    "ON a.k = b.k",
    "ON b.k = a.j + 1",
    "ON a.k = b.k AND a.j = b.j",
    "ON a.k = b.k AND a.v <= b.v",
    "ON (a.j = b.j AND a.v > 0) AND (b.v < 3 OR a.k IS NULL)",
    "USING (k)",
    "USING (j, k)",
]
IDS = "COALESCE(a.id, -1) AS x, COALESCE(b.id, -1) AS y"
AFTER = [
    *["SELECT x, y, 0 AS n, av, bv FROM p"] * 3,
    "SELECT x, y, 0 AS n, av FROM p WHERE bv IS NULL OR av > 0",
    "SELECT x, y, n, bv FROM p, UNNEST([av, bv + 10]) AS u(n) WHERE n IS NOT NULL",
    "SELECT x, y, 0 AS n, av FROM p UNION SELECT x, y, 1, bv FROM p WHERE bv > 0",
]


def check(rig_kind, random, keyed, key, query, oracle=None):
    history = History(random, keyed)
    statements = [*(declare(*stream) for stream in keyed.items()), f"CREATE STREAM o {key} AS {query}"]
    print(*statements, sep="\n")
    with running(rig_kind, random, statements) as rig:
        for _ in range(2):
            history.publish(rig, random.randint(8, 24 if all(keyed.values()) else 12))
            rig.settle()
            assert contents(rig, "o") == history.expected(oracle or query)
        assert reasons(rig, "collision") == []
        assert len(reasons(rig, "many")) == history.unreadable
        others = [problem.reason for problem in rig.problems if "many" not in problem.reason]
        assert [reason for reason in others if not (oracle and "zero" in reason and "joining" in reason)] == []


def streams(random, *names):
    return {name: random.random() < 0.75 for name in names}


@pytest.mark.parametrize("seed", seeds(24))
def test_any_join(seed):
    random = Random(seed)
    kind, on = KINDS[seed % 4], random.choice(CONDITIONS)
    first, second = random.choice(["lr", "lr", "ll"])
    left, right = random.choice(SIDES).format(first, second), random.choice(SIDES).format(second, first)
    keyed = streams(random, *dict.fromkeys([first, second]))
    value = "k" if "USING" in on else "a.v"
    pairs = f"SELECT {IDS}, {value} AS av, b.v AS bv FROM {left} AS a {kind} JOIN {right} AS b {on}"
    key = "(PRIMARY KEY (x, y, n))" if kind != "INNER" or any(keyed.values()) else ""
    check(RIGS[seed % 3], random, keyed, key, f"WITH p AS ({pairs}) {random.choice(AFTER)}")


@pytest.mark.parametrize("seed", seeds(9))
def test_a_row_keeps_its_key_as_it_moves_between_partners(seed):
    random = Random(seed)
    query = random.choice(
        [
            "SELECT a.id AS x, a.v, b.v AS w FROM l AS a JOIN {} AS b ON a.k = b.id",
            "SELECT a.id AS x, a.v, b.v AS w FROM l AS a LEFT JOIN {} AS b ON a.k = b.id",
            "SELECT a.id AS x, a.v, b.v AS w FROM {} AS b RIGHT JOIN l AS a ON a.k = b.id AND a.v <> b.v",
            "SELECT id AS x, a.v, b.v AS w FROM l AS a FULL JOIN {} AS b USING (id)",
        ]
    )
    other = random.choice("lrr")
    check(RIGS[seed % 3], random, {"l": True, other: True}, "(PRIMARY KEY (x))", query.format(other))


@pytest.mark.parametrize("seed", seeds(8))
def test_a_failing_pair_withholds_only_its_own_row(seed):
    random = Random(seed)
    join, quotient = f"FROM l AS a {KINDS[seed % 4]} JOIN r AS b ON a.k = b.k", "6 // (a.v - b.v)"
    spared = "WHERE (a.v = b.v) IS NOT TRUE"
    if random.random() < 0.5:
        query = f"SELECT {IDS}, {quotient} AS q {join}"
        oracle = f"{query} {spared}"
    else:
        query = f"SELECT {IDS} {join} AND {quotient} > 0"
        oracle = f"SELECT {IDS} {join} AND a.v >= b.v {spared}"
    check(RIGS[seed % 3], random, streams(random, "l", "r"), "(PRIMARY KEY (x, y))", query, oracle)


@pytest.mark.parametrize("seed", seeds(16))
def test_an_equality_fails_only_for_rows_that_the_earlier_ones_matched(seed):
    """Those rows are withheld. The others, failing or not, are joined as if nothing failed."""
    random = Random(seed)
    fails_on, earlier = (
        random.choice(["a", "b", "ab"]),
        random.choice(["{0}.k = {1}.k", "{0}.k = {1}.k AND {0}.j = {1}.j"]),
    )

    def joined(divisor):
        values = (f"6 // {divisor.format(side)}" if side in fails_on else f"{side}.v" for side in "ab")
        on = f"{earlier.format('a', 'b')} AND {' = '.join(values)}"
        return f"SELECT {IDS} FROM l AS a {KINDS[seed % 4]} JOIN r AS b ON {on}"

    withheld = " OR ".join(
        f"({side}.v = 0 AND EXISTS (FROM {'r' if side == 'a' else 'l'} AS c WHERE {earlier.format(side, 'c')}))"
        for side in fails_on
    )
    oracle = f"{joined('NULLIF({}.v, 0)')} WHERE ({withheld}) IS NOT TRUE"
    check(RIGS[seed % 3], random, streams(random, "l", "r"), "(PRIMARY KEY (x, y))", joined("{}.v"), oracle)
