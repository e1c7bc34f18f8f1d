"""Generated statements about time, over disordered, late and idle partitions, with crashes. DuckDB is the judge."""

import json
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from random import Random
from unittest.mock import patch

import pytest

from stream_service.operators.time import waiting
from tests.support.histories import contents, judge, reasons, running, seeds
from tests.support.time_statements import COLUMNS, TimeStatements

START, LATENESS = datetime(2021, 3, 1), 6
SOURCES = [
    f"CREATE STREAM {n} ({COLUMNS}) WITH (time_column = 'ts', max_lateness = '{LATENESS} seconds')" for n in "ab"
]


class Events:
    """Times drift upwards, and some fall behind. A partition that is idle follows the clock."""

    def __init__(self, random, rig):
        self._random, self._rig, self._now = random, rig, 0
        (self._transform,) = rig.transforms
        self._sources = {source.stream.id: source for source in self._transform.plan.sources}
        self._latest = defaultdict(lambda: -LATENESS - 99)
        self.rows, self.late = {"a": [], "b": []}, 0

    def publish(self, count):
        random = self._random
        for name in random.choices(list(self._sources), k=count):
            self._now += random.choice([0, 0, 1, 2, 3, 9])
            time, partition = self._now - random.choice([0, 0, 0, 1, 4, 6, 7, 15]), self._partition(name)
            row = {"k": random.choice([None, 0, 0, 1, 1]), "v": random.choice([None, 0, 1, 2, 3])}
            row["ts"] = str(START + timedelta(seconds=time))
            self._rig.append(name, partition, json.dumps(row).encode())
            is_late = self._sources[name].timed and time < self._latest[name, partition] - LATENESS
            self.rows[name] += [] if is_late else [row]
            self._latest[name, partition], self.late = max(time, self._latest[name, partition]), self.late + is_late

    def idle(self):
        name = self._random.choice(list(self._sources))
        if self._sources[name].timed:
            partition = self._partition(name)
            self._latest[name, partition] = self._now
            microseconds = (START - datetime(1970, 1, 1) + timedelta(seconds=self._now)) // timedelta(microseconds=1)
            self._rig.advance(self._transform, self._sources[name].id, {partition: microseconds})

    def _partition(self, name):
        return self._random.randrange(self._transform.counts[self._sources[name].id])


def as_written(rows):
    return Counter(
        {tuple(f"{v.isoformat()}Z" if isinstance(v, datetime) else v for v in row): n for row, n in rows.items()}
    )


def check(seed, head, template):
    random = Random(seed)
    query = TimeStatements(random).query(random.randint(1, 3)).within(template)
    kind = "crashing on RocksDB" if seed % 5 == 0 else "crashing"
    with (
        patch.object(waiting, "_STEP_BYTES", random.choice([1, 1000, waiting._STEP_BYTES])),
        running(kind, random, [*SOURCES, f"CREATE STREAM o {head} AS {query.weir}"]) as rig,
    ):
        events = Events(random, rig)
        for _ in range(4):
            events.publish(12)
            events.idle()
        rig.finish()
        assert contents(rig, "o") == as_written(judge(query.duckdb, COLUMNS, events.rows)), query.weir
        assert len(rig.problems) == len(reasons(rig, "late")) == events.late
        return query.weir, *rig.transforms


@pytest.mark.parametrize("seed", seeds(40))
def test_each_row_is_written_once_when_it_is_final(seed):
    query, transform = check(seed, "", "{rows}")
    assert not transform.plan.compiled.transform.target.is_keyed, query
    # Only what goes on from its last result has anything left to keep.
    assert transform.state_rows == 0 or any(node.id.startswith("ordered") for node in transform.plan.nodes), query


@pytest.mark.parametrize("seed", seeds(20))
def test_a_keyed_target_ends_with_the_same_rows(seed):
    counted = "SELECT COALESCE(k, -1) AS k, COALESCE(v, -1) AS v, ts, COUNT(*) AS n FROM ({rows}) GROUP BY 1, 2, 3"
    check(10_000 + seed, "(PRIMARY KEY (k, v, ts))", counted)
