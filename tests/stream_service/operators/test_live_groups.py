"""Aggregates on a live worker: what the topic holds, problem records, rebuilds, previews and lineage."""

import json

import pytest

from stream_service import Worker
from tests.support.kafka import Kafka, fact
from tests.support.waiting import until

pytestmark = pytest.mark.broker

MOVES = "CREATE STREAM moves (id INT PRIMARY KEY, account VARCHAR, delta INT) WITH (partitions = 3);"


def moves(*rows):
    return [dict(zip(("id", "account", "delta"), row, strict=True)) for row in rows]


async def log_of(weir, name):
    await weir.wait()
    return [(json.loads(each.key), each.value and json.loads(each.value)) for each in await Kafka(weir).records(name)]


async def test_only_a_group_that_had_passed_gets_a_tombstone(weir):
    sql = "CREATE STREAM rich AS SELECT account, SUM(delta) AS total FROM moves GROUP BY account HAVING total > 10"
    assert "key account (inferred)" in str(list(await weir.deploy(sql=MOVES + sql)))
    for row in moves((1, "x", 4), (2, "x", 8), (3, "x", 0), (4, "y", 1), (2, "x", 1), (1, "x", 2)):
        await weir.publish("moves", [row])
        await weir.wait()
    assert await log_of(weir, "rich") == [({"account": "x"}, {"account": "x", "total": 12}), ({"account": "x"}, None)]
    assert {row["action"] for row in await weir.deploy(sql=MOVES + sql)} == {"keep"}


async def test_a_total_is_written_before_any_record_and_then_has_the_latest_ones_timestamp(weir):
    await weir.deploy(sql=MOVES + "CREATE STREAM total AS SELECT COUNT(*) AS n FROM moves")
    assert await log_of(weir, "total") == [({}, {"n": 0})]
    await weir.publish("moves", moves(*((n, "x", 1) for n in range(50))))
    assert (await log_of(weir, "total"))[-1] == ({}, {"n": 50})
    kafka = Kafka(weir)
    assert (await kafka.records("total"))[-1].timestamp <= max(each.timestamp for each in await kafka.records("moves"))
    assert list(await weir.query("total")) == [{"n": 50}]


async def test_a_problem_names_its_group(weir):
    await weir.deploy(sql=MOVES + "CREATE STREAM o AS SELECT account, 6 // SUM(delta) AS q FROM moves GROUP BY account")
    await weir.publish("moves", moves((1, "x", 3), (2, "y", 0)))
    assert await log_of(weir, "o") == [({"account": "x"}, {"account": "x", "q": 2})]
    (problem,) = await weir.problems("o")
    assert problem["reason"].endswith('division by zero (SUM(delta) = 0), in the group {"account":"y"}')
    assert (json.loads(problem["value"]), problem["retryable"]) == ({"account": "y", "SUM(delta)": 0}, False)


async def test_a_rebuild_writes_only_the_groups_that_differ(weir):
    sql = "CREATE STREAM o AS SELECT account, {}(delta) AS n FROM moves GROUP BY account"
    await weir.deploy(sql=MOVES)
    await weir.publish("moves", moves((1, "x", 3), (2, "y", 1), (3, "y", 5)))
    await weir.deploy(sql=sql.format("MIN"))
    before = await log_of(weir, "o")
    await weir.deploy(sql=sql.format("MAX"), rebuild=True)
    assert [each for each in await log_of(weir, "o") if each not in before] == [
        ({"account": "y"}, {"account": "y", "n": 5})
    ]
    assert len(await log_of(weir, "o")) == len(before) + 1
    assert any("MAX for each group by account" in line for line in await fact(weir, "o", "plan"))


async def test_a_preview_and_lineage_see_through_a_subquery(weir):
    sql = (
        "CREATE STREAM o AS SELECT id, (SELECT MAX(delta) FROM moves t WHERE t.account = m.account) AS top FROM moves m"
    )
    await weir.deploy(sql=MOVES + sql)
    await weir.publish("moves", moves((1, "x", 3), (2, "x", 7), (3, "y", 1)))
    assert sorted(tuple(row.values()) for row in (await weir.preview(sql=sql)).rows) == [(1, 7), (2, 7), (3, 1)]
    (flow,) = (await weir.lineage()).transforms
    assert [(link.source_column, link.target_column) for link in flow.columns] == [("delta", "top"), ("id", "id")]


async def test_a_rebuild_keeps_the_windows_that_silence_had_closed(idle):
    sql = """CREATE STREAM s (ts TIMESTAMP) WITH (time_column = 'ts', max_lateness = '1 second', idle_timeout = '{}');
    -- weir.emit: final
    CREATE STREAM o (PRIMARY KEY (day)) AS SELECT CAST(ts AS DATE) AS day, COUNT(*) AS n FROM s GROUP BY 1"""
    await idle.deploy(sql=sql.format("1 second"))
    await idle.publish("s", [{"ts": "2020-01-01"}])
    async with Worker(idle.settings):
        await until(lambda: Kafka(idle).records("o"), every=0.2)
        await idle.deploy(sql=sql.format("1 hour"), rebuild=True)
        await idle.wait()
    assert await Kafka(idle).rows("o") == [{"day": "2020-01-01", "n": 1}]
    assert await fact(idle, "o", "state rows") == 1
