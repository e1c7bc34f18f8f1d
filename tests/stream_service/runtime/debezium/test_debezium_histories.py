"""Random histories of a table, through shards that crash, judged by a dict that plays the database."""

from collections import Counter
from random import Random
from unittest.mock import patch

import pytest

from stream_service.planner.planner import plan_transform
from stream_service.runtime.contents import Contents
from stream_service.runtime.debezium import last_values, truncates
from stream_service.state.stores import MemoryStore
from tests.support.crashing_simulation import Crashing
from tests.support.debezium import LEFT_OUT, change
from tests.support.histories import contents
from tests.support.running import project_of

SOURCE = "CREATE STREAM s (id INT PRIMARY KEY, n INT, body VARCHAR, tags VARCHAR[]) WITH (format = 'debezium')"
# Each with what it makes of the table's rows.
STATEMENTS = {
    "SELECT id, n, body, tags[1] AS tag FROM s WHERE n > 0": lambda rows: [
        (row["id"], row["n"], row["body"], row["tags"][0]) for row in rows if row["n"] > 0
    ],
    "SELECT a.id, b.body FROM s a LEFT JOIN s b ON b.id = a.n": lambda rows: [
        (a["id"], next((b["body"] for b in rows if b["id"] == a["n"]), None)) for a in rows
    ],
    "SELECT LOWER(CAST(id AS VARCHAR)) AS id, body FROM s": lambda rows: [(str(r["id"]), r["body"]) for r in rows],
}
POSITIONS = [
    lambda count: {"lsn": count, "ts_ms": 1000},
    lambda count: {"scn": str(count)},
    lambda count: {"file": f"binlog.{999_998 + count // 10:06}", "pos": 4 + count % 10},
    lambda count: {"ts_ms": count},
]


class Database:
    def __init__(self, random):
        self.rows, self._random, self._count = {}, random, 0
        self._position = random.choice(POSITIONS)

    def truncate(self):
        self.rows, self._count = {}, self._count + 1
        return change("t", self._position(self._count))

    def next_change(self):
        random, self._count = self._random, self._count + 1
        key, source = random.randrange(12), self._position(self._count)
        if random.random() < 0.06:
            return self.truncate()
        if key in self.rows and random.random() < 0.2:
            del self.rows[key]
            return change("d", source, id=key)
        old = self.rows.get(key)
        row = {"id": key, "n": random.randrange(6), "body": f"body {self._count}", "tags": [f"tag {self._count}"]}
        same = [name for name in ("body", "tags") if old and random.random() < 0.6]
        self.rows[key] = row | {name: old[name] for name in same}
        placeholders = {"body": LEFT_OUT, "tags": [LEFT_OUT]}
        return change("u" if old else "c", source, **row | {name: placeholders[name] for name in same})


@pytest.mark.parametrize("seed", range(36))
def test_a_target_and_a_query_follow_the_table(seed):
    random, (query, meaning) = Random(seed), list(STATEMENTS.items())[seed % len(STATEMENTS)]
    project = project_of(SOURCE, f"CREATE STREAM o (PRIMARY KEY (id)) AS {query}")
    plans, partitions = list(map(plan_transform, project.transforms.values())), {"s": random.randint(1, 4), "o": 2}
    rig, database = Crashing(project.streams, plans, partitions, random, MemoryStore), Database(random)
    with (
        patch.object(truncates, "CHUNK_KEYS", random.choice([1, 3, 1000])),
        patch.object(last_values, "BATCH_BYTES", random.choice([1, 1000, 10**6])),
    ):
        for _ in range(4):
            for key, value in (database.next_change() for _ in range(random.randint(1, 25))):
                rig.produce("s", key, value)
            rig.settle()
            rows = list(database.rows.values())
            assert contents(rig, "o") == Counter(meaning(rows))
            assert queried(rig, project.streams["s"], partitions["s"], random) == database.rows
        rig.produce("s", *database.truncate())
        rig.settle()
    assert (contents(rig, "o"), rig.problems, rig.transforms[0].state_rows) == (Counter(), [], 0)
    assert not [key for key, _ in rig.transforms[0].store.scanner()(b"", b"\xff") if key[2:4] in (b"\1k", b"\1v")]


def queried(rig, stream, partitions, random):
    found, logs = Contents(stream, partitions=partitions), list(rig.records(stream.id))
    for records in random.sample(logs, len(logs)):
        found.add(records)
    assert not found.result().notes
    return {row["id"]: row for row in found.result()}
