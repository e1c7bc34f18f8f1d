"""A keyed target is its statement over the current rows; where rows share a key, it has the oldest."""

from random import Random

import pytest

from tests.support.histories import RIGS, History, contents, declare, log_of, reasons, running, seeds

QUERIES = [
    "SELECT id AS x, v FROM l WHERE v > 0",
    "SELECT id || '_k' AS x, k AS v FROM l WHERE k > 0 UNION SELECT id || '_j', j FROM l WHERE v <> 1",
    "SELECT 'l' || id AS x, v FROM l UNION ALL SELECT 'r' || id, k FROM r WHERE k < 3",
    "SELECT id || '/' || t AS x, v FROM l, UNNEST(tags) AS u(t)",
    "SELECT id * 10 + COALESCE(k, 9) AS x, v FROM l",
    "SELECT id AS x, v FROM l WHERE k = 0 UNION ALL SELECT id, v FROM l WHERE k > 0",
]
CHAINED = "SELECT x || '!' AS x, v // 2 AS v FROM o WHERE v IS NOT NULL"


@pytest.mark.parametrize("elects", [None, True], ids=["as planned", "elected"])
@pytest.mark.parametrize("seed", seeds(6))
def test_a_target_follows_its_sources(seed, elects):
    random, query = Random(seed), QUERIES[seed % len(QUERIES)]
    keyed = dict.fromkeys("lr" if "FROM r" in query else "l", True)
    history = History(random, keyed)
    transforms = [f"CREATE STREAM {name} (PRIMARY KEY (x)) AS {sql}" for name, sql in (("o", query), ("p", CHAINED))]
    with running(random.choice(RIGS), random, [*(declare(n, True) for n in keyed), *transforms], elects) as rig:
        for count in (20, 1, 1, 1, 15):
            before, written = contents(rig, "o"), len(log_of(rig, "o"))
            history.publish(rig, count)
            rig.settle()
            after = history.expected(query)
            assert contents(rig, "o") == after
            assert contents(rig, "p") == history.expected(f"WITH o AS ({query}) {CHAINED}")
            if count == 1:
                assert len(log_of(rig, "o")) - written == len({x for x, _ in (before - after) + (after - before)})
        assert len(rig.problems) == len(reasons(rig, "many")) == history.unreadable


@pytest.mark.parametrize("seed", seeds(6))
def test_the_oldest_of_colliding_rows_is_published_and_the_others_take_over(seed):
    random = Random(seed)
    source = random.choice(["l", "l JOIN r USING (k)", "l LEFT JOIN r USING (k)"])
    statements = [
        "CREATE STREAM l (id INT PRIMARY KEY, k INT, v INT)",
        "CREATE STREAM r (k INT PRIMARY KEY)",
        f"CREATE STREAM o (PRIMARY KEY (x)) AS SELECT id % 2 AS x, v FROM {source}",
    ]
    # Some keys get over 16 candidates, which changes how they are elected.
    ids, live = range(random.choice([6, 44])), {}
    with running(RIGS[seed % 3], random, statements) as rig:

        def change(id_, value):
            live.pop(id_, None)
            row = b'{"id":%d,"k":%d,"v":%d}' % (id_, random.randrange(3), value or 0)
            rig.publish("l", [row if value else b'{"$delete":{"id":%d}}' % id_])
            live.update({id_: value} if value else {})

        def check():
            rig.settle()
            oldest = {id_ % 2: value for id_, value in reversed(live.items())}
            assert sorted(contents(rig, "o").elements()) == sorted(oldest.items())

        rig.publish("r", [b'{"k":0}', b'{"k":1}', b'{"k":2}'])
        rig.settle()
        for id_ in ids:
            change(id_, id_ + 1)
        check()
        assert sorted(int(problem.key) for problem in rig.problems) == list(ids[2:])
        for value in range(100, 130):
            change(random.choice([*list(live)[:2], random.choice(ids)]), random.choice([None, value]))
            if random.random() < 0.2:
                check()
        for id_ in list(live):
            change(id_, None)
        check()
        assert len(reasons(rig, "key collision")) == len(rig.problems)


@pytest.mark.parametrize("seed", seeds(3))
def test_from_a_log_the_latest_row_wins(seed):
    random = Random(seed)
    history, query = History(random, {"l": False}), "SELECT k, v FROM l WHERE k IS NOT NULL"
    statements = [declare("l", False), f"CREATE STREAM o (PRIMARY KEY (k)) AS {query}"]
    with running(RIGS[seed % 3], random, statements) as rig:
        history.publish(rig, 40)
        rig.settle()
        assert contents(rig, "o") == history.expected(f"{query} QUALIFY id = max(id) OVER (PARTITION BY k)")
        assert len(rig.problems) == history.unreadable
