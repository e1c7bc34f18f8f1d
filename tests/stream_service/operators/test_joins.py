"""What a join's cases can't show: its records' timestamps, its problems' text, and the size of its state."""

import json
from collections import Counter
from datetime import datetime, timedelta
from random import Random

import pytest

from stream_service.streaming.plan import plan_transform
from stream_service.streaming.state.stores import MemoryStore
from tests.support.crashing_simulation import START, Crashing
from tests.support.histories import contents, log_of
from tests.support.running import project_of

KEYED = [f"CREATE STREAM {name} (id INT PRIMARY KEY, k INT, v INT, t VARCHAR)" for name in "lr"]


def rig_of(*statements, **partitions):
    project = project_of(*statements)
    plans = list(map(plan_transform, project.transforms.values()))
    return Crashing(project.streams, plans, dict.fromkeys(project.streams, 1) | partitions, Random(0), MemoryStore, 0)


def give(rig, name, *rows):
    rig.publish(name, [json.dumps(row).encode() for row in rows])
    rig.settle()


def test_a_pair_has_the_later_timestamp():
    rig = rig_of(*KEYED, "CREATE STREAM o (PRIMARY KEY (id)) AS SELECT l.id FROM l JOIN r ON l.k = r.id")
    for name, row in [("l", {"id": 1, "k": 7}), ("r", {"id": 7}), ("l", {"id": 2, "k": 7})]:
        give(rig, name, row)
    assert [batch.timestamps.tolist() for batch in rig.records("o")] == [[START + 10, START + 20]]


@pytest.mark.parametrize(
    ("value", "reason"), [("l.v // r.v", "zero"), ("l.t || r.t", "the limit is")], ids=["fails", "too large"]
)
def test_a_pairs_problem_names_both_records(value, reason):
    rig = rig_of(*KEYED, f"CREATE STREAM o (PRIMARY KEY (id)) AS SELECT r.id, {value} AS x FROM l JOIN r ON l.id = r.k")
    give(rig, "l", {"id": 1, "v": 8, "t": "x" * 600_000})
    give(rig, "r", {"id": 5, "k": 1, "v": 2, "t": ""}, {"id": 6, "k": 1, "v": 0, "t": "y" * 600_000})
    give(rig, "r", {"$delete": {"id": 6}})
    (problem,) = rig.problems
    assert reason in problem.reason
    assert problem.reason.endswith("l partition 0 offset 0 and r partition 0 offset 1")
    assert [key for key, _ in log_of(rig, "o")] == [b"5"]


@pytest.mark.parametrize("kind", ["INNER", "LEFT", "FULL"])
def test_an_update_that_leaves_a_row_unchanged_writes_nothing(kind):
    query = f"SELECT COALESCE(l.id, -r.id) AS id, l.v + r.v > 0 AS up FROM l {kind} JOIN r ON l.k = r.id AND r.v < 9"
    rig = rig_of(*KEYED, f"CREATE STREAM o (PRIMARY KEY (id)) AS {query}", l=2, r=3)
    give(rig, "r", {"id": 1, "v": 1}, {"id": 3, "v": 1})
    give(rig, "l", {"id": 1, "k": 1, "v": 1}, {"id": 2, "k": 2, "v": 1})
    before = log_of(rig, "o")
    give(rig, "l", {"id": 1, "k": 1, "v": 2}, {"id": 2, "k": 2, "v": 2})
    give(rig, "r", {"id": 1, "v": 2}, {"id": 3, "v": 2})
    assert log_of(rig, "o") == before != []


def test_every_match_is_found_between_3_and_5_partitions():
    sources = [f"CREATE STREAM {name} (k INT)" for name in "lr"]
    rig = rig_of(*sources, "CREATE STREAM o AS SELECT k FROM l JOIN r USING (k)", l=3, r=5)
    give(rig, "l", *({"k": k} for k in range(60)))
    give(rig, "r", *({"k": k % 30 * 3} for k in range(60)))
    assert contents(rig, "o") == Counter({(k,): 2 for k in range(0, 60, 3)})


def test_state_stays_about_the_size_of_the_window():
    options = "WITH (time_column = 'TS', max_lateness = '5 seconds')"
    sources = [f"CREATE STREAM {name} (k INT, ts TIMESTAMP) {options}" for name in "lr"]
    query = "SELECT l.k FROM l JOIN r ON l.k = r.k AND r.ts BETWEEN l.ts AND l.ts + INTERVAL 10 SECOND"
    rig = rig_of(*sources, f"CREATE STREAM o AS {query}")
    for name in "lr":
        give(rig, name, *({"k": k, "ts": str(datetime(2021, 1, 1) + timedelta(seconds=k))} for k in range(300)))
    assert contents(rig, "o") == Counter((k,) for k in range(300))
    # Left rows wait for the window and the lateness, and right rows only for the lateness. Both ends count.
    assert sum(task.state_rows for task in rig.tasks) == (10 + 5 + 1) + (5 + 1)
