"""What the histories don't reach: odd source positions, and the size of each part."""

import pytest

from stream_service.kafka.records import Records
from stream_service.runtime.contents import Contents
from stream_service.runtime.debezium import truncates
from stream_service.runtime.decoding import Decoder
from tests.support.debezium import LEFT_OUT, change
from tests.support.running import project_of

SOURCE = "CREATE STREAM s (id INT PRIMARY KEY, body VARCHAR) WITH (format = 'debezium')"
STREAM = project_of(SOURCE).streams["s"]
DAY_MS = 86_400_000


def records(partition, changes):
    return Records.of("s", partition, [(*each, 1000) for each in changes], 0)


@pytest.mark.parametrize("truncate_is_read_first", [False, True])
@pytest.mark.parametrize(
    ("row", "truncate", "stays"),
    [
        ({"lsn": 5}, {"lsn": 5}, False),
        ({"lsn": 6, "ts_ms": 1}, {"lsn": 5, "ts_ms": 2}, True),
        ({"lsn": None, "ts_ms": 1}, {"lsn": 5, "ts_ms": 2}, False),
        ({"file": "", "pos": 0, "ts_ms": 3}, {"file": "b.000001", "pos": 9, "ts_ms": 2}, True),
        ({"file": "b.000001", "pos": 8, "ts_ms": 3000}, {"file": "b.000001", "pos": 9, "ts_ms": 2000}, False),
        ({"file": "new.000001", "pos": 4, "ts_ms": DAY_MS}, {"file": "b.000007", "pos": 9, "ts_ms": 2}, True),
        ({"scn": "99"}, {"scn": "100"}, False),
        ({"ts_ms": 2}, {"ts_ms": 2}, True),
        ({"lsn": [1]}, {"lsn": 5}, True),
        (None, {"lsn": 5}, True),
        ({"lsn": 1}, None, True),
    ],
)
def test_a_row_of_another_partition_goes_only_if_it_is_surely_older(row, truncate, stays, truncate_is_read_first):
    contents, logs = Contents(STREAM, partitions=2), [[change("c", row, id=1)], [change("t", truncate)]]
    for partition in (1, 0) if truncate_is_read_first else (0, 1):
        contents.add(records(partition, logs[partition]))
    assert (len(contents.result()), len(contents.result().notes)) == (stays, truncate is None)


def test_a_truncates_tombstones_come_in_chunks_before_its_position_moves(monkeypatch):
    monkeypatch.setattr(truncates, "CHUNK_KEYS", 4)
    log = records(0, [*(change("c", id=key) for key in range(10)), change("t")])
    parts = [(len(part), part.ends) for part, _ in Decoder(STREAM, None, 1).read(log)]
    assert parts == [(10, {0: 10}), (4, {}), (4, {}), (2, {}), (1, {0: 11})]


def test_small_updates_of_a_large_value_are_filled_a_few_at_a_time():
    log = records(0, [change("c", id=1, body="x" * 10**6), *[change("u", id=1, body=LEFT_OUT)] * 60])
    sizes = [decoded.arrays[1].nbytes for _, decoded in Decoder(STREAM, None, 1).read(log)]
    assert sum(sizes) // 10**6 == 61 and max(sizes) < 20 * 10**6


def test_the_log_shows_whole_rows_and_a_delete_for_each_truncated_one():
    contents = Contents(STREAM, changes=True)
    contents.add(records(0, [change("c", id=1, body="a"), change("u", id=1, body=LEFT_OUT), change("t")]))
    shown = [tuple(row.values()) for row in contents.result()]
    assert shown == [("upsert", 1, "a"), ("upsert", 1, "a"), ("delete", 1, None)]


@pytest.mark.parametrize("partitions", [1, 2])
@pytest.mark.parametrize("other", [{"db": "other"}, {"schema": "other"}, {"table": "other"}])
def test_a_truncate_removes_only_its_own_tables_rows(partitions, other):
    a = {"db": "shop", "schema": "public", "table": "a"}
    b, contents = a | other, Contents(STREAM, partitions=partitions)
    log = [change("c", a | {"lsn": 1}, id=1), change("c", b | {"lsn": 2}, id=2), change("t", a | {"lsn": 9})]
    contents.add(records(0, [*log, change("c", b | {"lsn": 3}, id=3)]))
    assert [row["id"] for row in contents.result()] == [2, 3]
    contents.add(Records.of("s", 0, [(*change("t", b | {"lsn": 4}), 1000)], 4))
    assert not len(contents.result())
