"""Joins on a live worker: partitions, windows, hot keys, and what they leave behind."""

import signal
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from stream_service import Worker
from stream_service.kafka import reader
from tests.support.kafka import Kafka, fact, internal_topic
from tests.support.waiting import status_of, until, until_status

pytestmark = pytest.mark.broker

PAIRS = "CREATE STREAM pairs AS SELECT a.n AS a, b.n AS b FROM a JOIN b ON a.k = b.k"
WITHIN = " AND b.ts BETWEEN a.ts AND a.ts + INTERVAL 10 SECOND"
TIMED = ", time_column = 'ts', max_lateness = '5 seconds'"


def sources(left=1, right=1, options=""):
    stream = "CREATE STREAM {} (n INT, k INT, ts TIMESTAMP) WITH (partitions = {}{});"
    return stream.format("a", left, options) + stream.format("b", right, options)


def at(second):
    return f"{datetime(2020, 1, 1, tzinfo=UTC) + timedelta(seconds=second):%Y-%m-%dT%H:%M:%SZ}"


async def pairs(workspace):
    return sorted((row["a"], row["b"]) for row in await Kafka(workspace).rows("pairs"))


async def test_three_partitions_meet_five(weir):
    await weir.deploy(sql=sources(3, 5) + PAIRS)
    for name, count in (("a", 3), ("b", 5)):
        for partition in range(count):
            rows = [{"n": n, "k": n % 7} for n in range(partition, 60, count)]
            await Kafka(weir).produce(name, rows, partition=partition, key=b"unrelated")
    await weir.wait()
    assert await pairs(weir) == [(a, b) for a in range(60) for b in range(60) if a % 7 == b % 7]


async def test_state_shrinks_to_about_the_window(weir):
    await weir.deploy(sql=sources(options=TIMED) + PAIRS + WITHIN)
    rows = [{"n": n, "k": n % 5, "ts": at(n)} for n in range(10_000)]
    await weir.publish("a", rows)
    await weir.wait()
    assert await fact(weir, "pairs", "state rows") == 10_000
    await weir.publish("b", rows)
    await weir.wait()
    assert await pairs(weir) == [(a, b) for a in range(10_000) for b in (a, a + 5, a + 10) if b < 10_000]
    # The watermark is 5 seconds behind. Rows of b are kept from there, and rows of a from 10 seconds before.
    assert await fact(weir, "pairs", "state rows") == 6 + 16
    assert [mark.rpartition(" ")[2] for mark in await fact(weir, "pairs", "watermarks")] == [at(9_994)] * 2


async def test_windows_wait_for_the_slowest_partition(weir):
    kafka, began = Kafka(weir), datetime.now(UTC).replace(microsecond=0)
    await weir.deploy(sql=sources(1, 2, TIMED) + PAIRS.replace("JOIN", "LEFT JOIN") + WITHIN)
    await kafka.produce("a", [{"n": 1, "k": 1, "ts": at(0)}, {"n": 2, "k": 2, "ts": at(100)}])
    await kafka.produce("b", [{"n": 3, "k": 3, "ts": at(100)}])
    await kafka.produce("b", [{"n": 4, "k": 4, "ts": at(6)}], partition=1)
    await weir.wait()
    status = await status_of(weir, "pairs")
    assert (status["waits_for"], status["watermark"]) == (f"{kafka.topic('b')}, partition 1", at(1))
    assert status["freed_by"] == "setting idle_timeout on b"
    assert began <= datetime.fromisoformat(status["waiting_since"]) <= datetime.now(UTC)
    assert await pairs(weir) == []
    await kafka.produce("b", [{"n": 5, "k": 5, "ts": at(50)}], partition=1)
    await weir.wait()
    assert await pairs(weir) == [(1, None)]


async def test_an_idle_timeout_closes_windows(idle):
    kafka = Kafka(idle)
    streams = sources(1, 2, f"{TIMED}, idle_timeout = '1 second'")
    await idle.deploy(sql=streams + PAIRS.replace("JOIN", "LEFT JOIN") + WITHIN)
    await kafka.produce("a", [{"n": 1, "k": 1, "ts": at(0)}, {"n": 2, "k": 2, "ts": at(0)}])
    await kafka.produce("b", [{"n": 3, "k": 2, "ts": at(1)}])

    async def closed():
        return (1, None) in await pairs(idle)

    async with Worker(idle.settings):
        await until(closed, every=0.2)
        await idle.wait()
    assert await pairs(idle) == [(1, None), (2, 3)]
    assert await fact(idle, "pairs", "state rows") == 0


async def test_a_stall_after_a_fetch_makes_no_record_late(weir, monkeypatch):
    fetch, clock = reader.fetch, SimpleNamespace(time_ns=time.time_ns)
    await weir.deploy(sql=sources(options=f"{TIMED}, idle_timeout = '1 second'") + PAIRS + WITHIN)
    await until_status(weir, "pairs", lambda row: row["watermark"])

    async def stalling_fetch(*arguments):
        answer = await fetch(*arguments)
        if answer.topic == Kafka(weir).topic("a") and clock.time_ns is time.time_ns:
            await Kafka(weir).produce("a", [{"n": 1, "k": 1, "ts": datetime.now(UTC).isoformat()}])
            clock.time_ns = lambda: time.time_ns() + 3600 * 10**9
        return answer

    monkeypatch.setattr("stream_service.runtime.inputs.time", clock)
    monkeypatch.setattr(reader, "fetch", stalling_fetch)
    assert (await until_status(weir, "pairs", lambda row: row["read"]))["problems"] == 0


async def test_a_hot_key_survives_a_kill_between_chunks(idle, serve):
    await idle.deploy(sql=sources() + PAIRS)
    await idle.publish("a", [{"n": n, "k": 1} for n in range(400)])
    async with Worker(idle.settings):
        await idle.wait()
    await idle.publish("b", [{"n": n, "k": 1} for n in range(300)])
    # The first chunk commits with the position, and the next is left open.
    assert await serve(idle.settings, crash=("before", 2)).exited() == -signal.SIGKILL
    assert 0 < (await status_of(idle, "pairs"))["written"] < 400 * 300
    await idle.publish("b", [{"n": 300, "k": 1}])
    async with Worker(idle.settings):
        await idle.wait()
    assert await pairs(idle) == [(a, b) for a in range(400) for b in range(301)]


async def test_one_shard_needs_no_exchange_topic_and_its_topics_go_with_the_transform(weir):
    kafka = Kafka(weir)
    keyed = "CREATE STREAM pairs (PRIMARY KEY (a, b)) AS SELECT a.n AS a, b.n AS b FROM a JOIN b ON a.k = b.k"
    await weir.deploy(sql=sources() + keyed)
    for name in "ab":
        await weir.publish(name, [{"n": 1, "k": 1}])
    await weir.wait()
    for suffix in ("exchange.join", "exchange.materialize"):
        assert set((await kafka.ends(await internal_topic(weir, "pairs", suffix))).values()) == {0}
    assert await pairs(weir) == [(1, 1)]
    state, problems = weir.settings.home / "workers" / "1" / "state", await fact(weir, "pairs", "problem topic")
    assert list(state.iterdir())
    positions = await internal_topic(weir, "pairs", "positions")
    await weir.delete("pairs")
    left = {kafka.topic(topic) for topic in await kafka.topics() if not topic.startswith("claim.")}
    assert left == set(map(kafka.topic, ("a", "b", "pairs", problems, positions)))
    await until(lambda: not list(state.iterdir()))
