"""What `weir check` says closes, and the time columns that derived streams inherit."""

import pytest

from stream_service.planner.explain import explain
from stream_service.planner.planner import plan_transform
from tests.support.running import plans_of, project_of
from transform_core.plan.compile import recompile

SOURCE = "CREATE STREAM s (k INT, ts TIMESTAMP, other TIMESTAMP) WITH (time_column = 'ts', max_lateness = '7 seconds')"
TWO_SIZES = "FROM TUMBLE(s, ts, '1 hour') UNION ALL FROM HOP(s, ts, '1 hour', '3 hours')"


@pytest.mark.parametrize(
    ("key", "closes"),
    [
        ("TIME_BUCKET(INTERVAL 1 MONTH, ts - INTERVAL 6 HOUR)", True),
        ("DATE_TRUNC('day', ts AT TIME ZONE 'Asia/Tokyo') AT TIME ZONE 'Asia/Tokyo'", True),
        ("HOUR(ts)", False),
        ("DATE_TRUNC('day', other)", False),
        ("ts + INTERVAL 1 MONTH", False),
        ("ts + INTERVAL (k) SECOND", False),
        ("TIME_BUCKET(INTERVAL (k) SECOND, ts)", False),
    ],
)
def test_only_what_never_falls_as_time_rises_closes(key, closes):
    project = project_of(SOURCE, f"CREATE STREAM o AS SELECT {key} AS t, COUNT(*) AS n FROM s GROUP BY 1")
    assert ("aggregate keeps each group until it closes" in "\n".join(explain(*plans_of(project)))) == closes
    assert project.streams["o"].is_keyed != closes


@pytest.mark.parametrize(
    ("head", "query", "inherited"),
    [
        ("", "SELECT ts AS t, other FROM s WHERE k > 0", ("t", 7000)),
        ("WITH (partitions = 2)", "SELECT ts FROM s", (None, None)),
        ("", "SELECT ts FROM s UNION ALL SELECT ts FROM s", (None, None)),
        ("", "SELECT window_end, COUNT(*) AS n FROM TUMBLE(s, ts, INTERVAL 1 HOUR) GROUP BY 1", ("window_end", 0)),
        ("", "SELECT window_end, COUNT(*) AS n FROM HOP(s, ts, '1 hour', '1 day') GROUP BY 1", ("window_end", 0)),
        ("", f"SELECT window_end, COUNT(*) AS n FROM ({TWO_SIZES}) GROUP BY window_start, window_end", (None, None)),
        ("", "SELECT DISTINCT ON (k) ts FROM s", (None, None)),
    ],
)
def test_a_time_column_is_inherited_if_its_order_is_proven(head, query, inherited):
    stream = project_of(SOURCE, f"CREATE STREAM o {head} AS {query}").streams["o"]
    assert (stream.time_column, stream.max_lateness_ms) == inherited


def test_a_join_that_was_deployed_without_a_window_gets_none():
    query = "SELECT a.k FROM s a JOIN s b ON DATE_TRUNC('day', a.ts) = DATE_TRUNC('day', b.ts)"
    (compiled,) = project_of(SOURCE, f"CREATE STREAM o AS {query}").transforms.values()
    stored = compiled.transform.model_validate(compiled.transform.model_dump(exclude={"derives_time"}))
    assert [plan_transform(each).sources[0].timed for each in (compiled, recompile(stored))] == [True, False]


@pytest.mark.parametrize(("time", "keys"), [("other", "window_start"), ("ts", "k")])
def test_windows_that_never_close_are_pointed_out(time, keys):
    query = f"SELECT {keys}, COUNT(*) AS n FROM TUMBLE(s, {time}, INTERVAL 1 HOUR) GROUP BY 1"
    lines = explain(*plans_of(project_of(SOURCE, f"CREATE STREAM o AS {query}")))
    assert "its windows never close: they must be of s.ts, with a plain window_start among the keys" in lines


def test_an_interval_in_quotes_gives_a_join_no_window():
    query = "SELECT a.k FROM s a JOIN s b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + '1 hour'"
    (plan,) = plans_of(project_of(SOURCE, f"CREATE STREAM o AS {query}"))
    assert list(plan.schemas) == ["join"]
