"""Operators compose, and state is bound to them by their ids and schemas."""

from random import Random

import pytest

from stream_service.planner.planner import plan_transform
from stream_service.query.operator_tree import operator_tree
from tests.support.histories import RIGS, History, contents, declare, reasons, running, seeds
from tests.support.running import project_of

KINDS = ["INNER", "LEFT", "RIGHT", "FULL"]


@pytest.mark.parametrize("seed", seeds(12))
def test_a_joins_output_feeds_another(seed):
    random = Random(seed)
    ids = ", ".join(f"COALESCE({side}.id, -1) AS {side}_id" for side in "abc")
    first, second = KINDS[seed % 4], random.choice(KINDS)
    query = f"SELECT {ids}, a.v, c.v AS w FROM a {first} JOIN b ON a.k = b.k {second} JOIN c ON b.j = c.j"
    keyed = {name: random.random() < 0.8 for name in "abc"}
    statements = [declare(*stream) for stream in keyed.items()]
    history = History(random, keyed)
    with running(
        RIGS[seed % 3], random, [*statements, f"CREATE STREAM o (PRIMARY KEY (a_id, b_id, c_id)) AS {query}"], True
    ) as rig:
        for _ in range(3):
            history.publish(rig, 14)
            rig.settle()
            assert contents(rig, "o") == history.expected(query)
        assert len(rig.problems) == len(reasons(rig, "many")) == history.unreadable


def test_the_tree_of_a_keyed_join():
    project = project_of(
        "CREATE STREAM orders (id INT PRIMARY KEY, customer INT); CREATE STREAM people (id INT PRIMARY KEY, name TEXT)",
        "CREATE STREAM o (PRIMARY KEY (id)) AS SELECT o.id, name FROM orders o JOIN people p ON p.id = o.customer",
    )
    (plan,) = map(plan_transform, project.transforms.values())
    assert [line.partition(":")[0] for line in operator_tree(plan, None)] == [
        "write.o",
        "└ materialize",
        "  └ exchange.materialize",
        "    └ calc.join",
        "      └ join",
        "        └ exchange.join",
        "          ├ normalize.orders",
        "          │ └ source.orders",
        "          └ normalize.people",
        "            └ source.people",
    ]
    assert plan.schemas["join"] == "key (INT), left (id INT), right (name VARCHAR)"


def test_a_null_safe_term_beside_an_equality_is_no_part_of_the_stored_key():
    project = project_of(
        "CREATE STREAM a (k INT, v INT); CREATE STREAM b (k INT, v INT)",
        "CREATE STREAM o AS SELECT a.k FROM a JOIN b ON a.k = b.k AND a.v IS NOT DISTINCT FROM b.v",
    )
    (plan,) = map(plan_transform, project.transforms.values())
    assert plan.schemas["join"] == "key (INT), left (k INT, v INT), right (v INT)"
