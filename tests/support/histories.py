"""Generated histories of streams, the ways to run them, and plain DuckDB as the judge of the result."""

import json
import os
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from unittest.mock import patch

import duckdb

from stream_service.operators.join import chunk
from stream_service.planner.planner import plan_transform
from stream_service.runtime.simulation import Simulation
from stream_service.state.stores import MemoryStore, RocksStore
from tests.support.crashing_simulation import Crashing
from tests.support.running import project_of

COLUMNS = "id INT, k INT, j INT, v INT, tags INT[]"
RIGS = ["shuffled", "crashing", "crashing on RocksDB"]


def seeds(share):
    """A test's share of WEIR_EXAMPLES, in percent."""
    return range(max(1, int(os.environ.get("WEIR_EXAMPLES", "100")) * share // 100))


def declare(name, keyed):
    return f"CREATE STREAM {name} ({COLUMNS}{', PRIMARY KEY (id)' if keyed else ''})"


class History:
    """Random changes to streams, and the rows that they leave. `keyed` says by name whether a stream has a key."""

    def __init__(self, random, keyed, unreadable=0.08):
        self._random, self._keyed, self._unreadable_share = random, keyed, unreadable
        self.rows = {name: {} for name in keyed}
        self.unreadable = 0

    def publish(self, rig, count, only=None):
        for _ in range(count):
            name = only or self._random.choice(list(self._keyed))
            rig.publish(name, [json.dumps(self._change(name)).encode()])

    def _change(self, name):
        random, rows = self._random, self.rows[name]
        id_ = random.randrange(5) if self._keyed[name] else len(rows)
        old, luck = rows.pop(id_, None), random.random()
        if luck < self._unreadable_share:
            self.unreadable += 1
            # Only what a statement reads is checked, and each reads one of these.
            return {"id": id_} | dict.fromkeys("kjv", "many")
        if luck < 0.22 and self._keyed[name]:
            return {"$delete": {"id": id_}}
        new = {column: random.choice([None, 0, 0, 1, 1, 2, 3][: 5 if column == "j" else 7]) for column in "kjv"}
        new["tags"] = random.choice([None, *(random.sample(range(4), size) for size in (0, 1, 2, 3))])
        # Most updates leave most columns alone, and some change nothing.
        rows[id_] = {"id": id_} | {c: old[c] if old and random.random() < 0.6 else new[c] for c in new}
        return rows[id_]

    def expected(self, query):
        return judge(query, COLUMNS, {name: rows.values() for name, rows in self.rows.items()})


_DUCKDB = duckdb.connect(config={"threads": 1})


def judge(query, columns, tables):
    for name, rows in tables.items():
        _DUCKDB.execute(f"CREATE OR REPLACE TABLE {name} ({columns})")
        values = ", ".join(f"({', '.join(map(repr, row.values()))})" for row in rows).replace("None", "NULL")
        if values:
            _DUCKDB.execute(f"INSERT INTO {name} VALUES {values}")
    return Counter(_DUCKDB.execute(query).fetchall())


@contextmanager
def running(kind, random, statements, materializes=None):
    """A rig with random partition counts and, often, chunks of a pair or a few."""
    project = project_of(*statements)
    plans = [plan_transform(compiled, materializes) for compiled in project.transforms.values()]
    partitions = {name: random.choice([1, 1, 2, 3]) for name in project.streams}
    with ExitStack() as stack:
        stack.enter_context(patch.object(chunk, "CHUNK_BYTES", random.choice([1, 1500, 4000, chunk.CHUNK_BYTES])))
        folder = stack.enter_context(TemporaryDirectory())

        def on_disk():
            store = RocksStore(Path(mkdtemp(dir=folder)))
            stack.callback(store.close)
            return store

        if kind == "shuffled":
            yield Simulation(project.streams, plans, partitions, random.choice([2, 8, 30]), random)
        else:
            yield Crashing(project.streams, plans, partitions, random, MemoryStore if kind == "crashing" else on_disk)


def log_of(rig, name):
    return [
        entry
        for batch in rig.records(name)
        for entry in zip(batch.keys.to_pylist(), batch.values.to_pylist(), strict=True)
    ]


def contents(rig, name):
    """What a consumer makes of a topic. It also checks that no record repeats what its key already has."""
    events, current = [], {}
    for key, value in log_of(rig, name):
        if key is None:
            events.append(value)
        else:
            assert current.get(key) != value, f"{key} was written again"
            current[key] = value
    return Counter(tuple(json.loads(value).values()) for value in [*events, *current.values()] if value)


def reasons(rig, word):
    return [problem.reason for problem in rig.problems if word in problem.reason]
