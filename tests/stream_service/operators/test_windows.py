"""A join that bounds time gives DuckDB's join of the records that weren't late, and then forgets them."""

import json
from datetime import datetime, timedelta
from random import Random

import pytest

from tests.support.histories import RIGS, contents, judge, reasons, running, seeds

COLUMNS = "id INT, k INT, ts TIMESTAMP"
BOUNDS = [
    "b.ts BETWEEN a.ts AND a.ts + INTERVAL 4 SECOND",
    "a.ts > b.ts - INTERVAL 3 SECOND AND a.ts < b.ts + INTERVAL 2 SECOND",
    "(b.ts >= a.ts + INTERVAL 2 SECOND AND b.ts - a.ts <= INTERVAL 6 SECOND)",
    "a.ts BETWEEN b.ts + INTERVAL 1 SECOND AND b.ts + INTERVAL 5 SECOND AND a.id % 3 <> b.id % 3",
    "a.ts = b.ts",
]


def event(random, id_):
    time = datetime(2021, 1, 1) + timedelta(seconds=id_ // 2 - random.choice([0, 0, 0, 1, 2, 3, 7]))
    return {"id": id_, "k": random.choice([None, 0, 0, 0, 1, 1]), "ts": None if random.random() < 0.05 else str(time)}


def on_time(rig, name, lateness):
    """A source's rows, judged within the partitions that they went to."""
    kept, latest = [], {}
    for batch in rig.records(name):
        for row in map(json.loads, batch.values.to_pylist()):
            if row["ts"]:
                time = datetime.fromisoformat(row["ts"])
                latest[batch.partition] = max(time, latest.get(batch.partition, time))
                if (latest[batch.partition] - time).total_seconds() > lateness:
                    continue
            kept.append(row)
    return kept


@pytest.mark.parametrize("seed", seeds(12))
def test_a_window_gives_the_join_of_what_was_on_time(seed):
    random, kind = Random(seed), ["INNER", "LEFT", "RIGHT", "FULL"][seed % 4]
    right = random.choice("rrl")
    lateness = {name: random.choice([1, 2, 5]) for name in ("l", right)}
    query = f"SELECT a.id AS x, b.id AS y FROM l a {kind} JOIN {right} b ON a.k = b.k AND {random.choice(BOUNDS)}"
    sources = [
        f"CREATE STREAM {name} ({COLUMNS}) WITH (time_column = 'ts', max_lateness = '{seconds} seconds')"
        for name, seconds in lateness.items()
    ]
    with running(RIGS[seed % 3], random, [*sources, f"CREATE STREAM o AS {query}"]) as rig:
        for id_ in range(50):
            rig.publish(random.choice(list(lateness)), [json.dumps(event(random, id_)).encode()])
            if random.random() < 0.06:
                rig.settle()
        rig.finish()

        tables = {name: on_time(rig, name, seconds) for name, seconds in lateness.items()}
        # The target is a log, so a row that was written too early would still be there.
        assert contents(rig, "o") == judge(query, COLUMNS, tables)
        assert len(rig.problems) == len(reasons(rig, "late: ")) == 50 - sum(map(len, tables.values()))
        for task in [] if RIGS[seed % 3] == "shuffled" else rig.tasks:
            assert task.state_rows == 0
            # Only a watermark is left.
            assert len(list(task.store.scanner()(b"\0", b"\xff"))) <= 1
