"""A hot key's pairs are committed in chunks, and a successor goes on from the very pair where a crash struck."""

import json
from random import Random

import pytest

from stream_service.streaming.join import chunk
from tests.support.histories import RIGS, contents, judge, running, seeds

COLUMNS = "id INT, k INT, ts TIMESTAMP"
TIMED = "WITH (time_column = 'ts', max_lateness = '1 minute')"
WINDOW = "AND b.ts BETWEEN a.ts AND a.ts + INTERVAL 4 SECOND"
# A source's definition, the target's key, and the join. A pair met twice shows in a log, or in a count of matches.
JOINS = [
    (f"({COLUMNS})", "", "JOIN r b ON a.k = b.k"),
    (f"({COLUMNS}, PRIMARY KEY (id))", "(PRIMARY KEY (x, y))", "FULL JOIN r b ON a.k = b.k AND a.ts <= b.ts"),
    (f"({COLUMNS}) {TIMED}", "", f"FULL JOIN r b ON a.k = b.k {WINDOW}"),
]


@pytest.mark.parametrize("seed", seeds(6))
def test_no_pair_is_lost_or_met_twice(seed):
    random, (source, key, join) = Random(seed), JOINS[seed % 3]
    query = f"SELECT COALESCE(a.id, -1) AS x, COALESCE(b.id, -1) AS y FROM l a {join}"
    statements = [*(f"CREATE STREAM {name} {source}" for name in "lr"), f"CREATE STREAM o {key} AS {query}"]
    tables = {"l": {}, "r": {}}
    with running(RIGS[1 + seed % 2], random, statements) as rig, pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunk, "CHUNK_BYTES", random.choice([1, 1000, 2000]))
        for name in "lrlr":
            first = 0 if key else len(tables[name])
            rows = [
                {"id": id_, "k": random.choice([0, 0, 0, 1]), "ts": f"2021-01-01 00:00:0{random.randrange(8)}"}
                for id_ in range(first, first + 5)
            ]
            tables[name] |= {row["id"]: row for row in rows}
            rig.publish(name, [json.dumps(row).encode() for row in rows])
            rig.settle()
        if key:
            rig.publish("r", [b'{"$delete":{"id":%d}}' % id_ for id_ in tables["r"]])
            tables["r"] = {}
        rig.finish()
        assert contents(rig, "o") == judge(query, COLUMNS, {name: rows.values() for name, rows in tables.items()})
        assert rig.problems == []
