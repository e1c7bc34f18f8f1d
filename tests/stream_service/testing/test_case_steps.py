"""The steps between a case's inputs fail when they are wrong, and so does a refusal for another cause."""

import pytest

from stream_service.testing.cases import read_cases
from stream_service.testing.run import run_case

KEYED = """
sql: CREATE STREAM s (k INT PRIMARY KEY, v INT); CREATE STREAM o (PRIMARY KEY (k)) AS SELECT * FROM s
given:
  - s: [{k: 1, v: 1}, {k: 2, v: 2}, {k: 3, v: 3}]
  - changes: {o: [{k: 1, v: 1}, {k: 2, v: 2}, {k: 3, v: 3}]}
  - s: [{k: 1, v: 5}, {$delete: {k: 2}}, {k: 3, v: 3}]
  - """
TIMED = """
sql: |
  CREATE STREAM s (k INT, ts TIMESTAMP) WITH (time_column = 'ts', max_lateness = '1 minute');
  CREATE STREAM o AS SELECT a.k FROM s a LEFT JOIN s b
    ON a.k = b.k AND b.ts > a.ts AND b.ts <= a.ts + INTERVAL 1 HOUR
given:
  - s: [{k: 1, ts: 2021-01-01T00:00:00Z}]
  - """
RANDOM = "sql: CREATE STREAM zebra (k INT); CREATE STREAM o AS SELECT UUID() AS k FROM zebra\nrefused: "
TWO_FAULTS = "sql: CREATE STREAM zebra (k INT, k INT); CREATE STREAM s (k INT, PRIMARY KEY (yak))\nrefused: "


@pytest.mark.parametrize(
    ("text", "report"),
    [
        (KEYED + "changes: {o: [{k: 1, v: 5}, {$delete: {k: 2}}]}", ""),
        (KEYED + "changes: {o: [{k: 1, v: 5}]}", "at step 4, o got other tombstones"),
        (KEYED + "changes: {o: [{k: 1, v: 5}, {$delete: {k: 2}}, {$delete: {k: 3}}]}", "other tombstones"),
        (KEYED + "changes: {o: [{$delete: {k: 2}}]}", "other rows were written"),
        (KEYED + "changes: {o: [{k: 1, v: 5}, {k: 3, v: 3}, {$delete: {k: 2}}]}", "other rows were written"),
        (KEYED + "changes: {}", "map a stream's name to rows"),
        (KEYED + "expect: {o: [{k: 1, v: 5}, {k: 3, v: 3}]}", ""),
        (KEYED + "expect: {o: [{k: 1, v: 5}]}", "at step 4, o has other rows"),
        (KEYED + "o: [{k: 1}]", "can't be given rows"),
        (TIMED + "advance: 61 minutes\n  - expect: {o: []}", ""),
        (TIMED + "advance: 61 minutes\n  - expect: {o: [{k: 1}]}", "missing"),
        (TIMED + "advance: 62 minutes\n  - expect: {o: []}", "unexpected"),
        (TIMED + "advance: 31 minutes\n  - advance: 31 minutes\n  - expect: {o: [{k: 1}]}", ""),
        (TIMED + "advance: 2021-01-01T01:01:01Z\n  - expect: {o: [{k: 1}]}", ""),
        (TIMED + "advance: soon\n  - expect: {o: []}", "a duration or a timestamp"),
        (RANDOM + "replay", ""),
        (RANDOM + "zebra", "doesn't mention zebra"),
        (TWO_FAULTS + "yak", ""),
        (TWO_FAULTS + "zebra", "doesn't mention zebra"),
    ],
)
async def test_a_case_passes_only_if_it_is_right(tmp_path, text, report):
    (tmp_path / "a.test.yaml").write_text(text)
    outcome = await run_case(*read_cases(tmp_path / "a.test.yaml"))
    assert outcome.status == ("failed" if report else "passed"), outcome.report
    assert report in outcome.report
