"""A backlog of sources of very different sizes is read in step, on a live worker."""

import json
from datetime import datetime, timedelta

import pytest

from stream_service import Worker
from stream_service.kafka import fetch, reader
from tests.support.kafka import Kafka, internal_topic
from tests.support.waiting import status_of

pytestmark = pytest.mark.broker

SETTINGS = "WITH (partitions = 2, time_column = 'ts', max_lateness = '1 second')"
SQL = f"""CREATE STREAM large (n INT, ts TIMESTAMP) {SETTINGS}; CREATE STREAM small (n INT, ts TIMESTAMP) {SETTINGS};
CREATE STREAM o AS SELECT l.n FROM large l JOIN small s ON l.n = s.n AND l.ts = s.ts"""
LARGE, EVERY = 60_000, 10


def rows(step):
    return [{"n": n, "ts": str(datetime(2020, 1, 1) + timedelta(seconds=n))} for n in range(0, LARGE, step)]


async def test_the_small_source_waits_for_the_large_one(idle, monkeypatch):
    monkeypatch.setattr(fetch, "FETCH_BYTES", 40_000)
    monkeypatch.setattr(reader, "_EVEN_SHARE_BYTES", 20_000)
    await idle.deploy(sql=SQL)
    kafka = Kafka(idle)
    for name, own in (("large", rows(1)), ("small", [*rows(EVERY), {"n": "unreadable"}])):
        for partition in (0, 1):
            await kafka.produce(name, own[partition::2], partition=partition)
    async with Worker(idle.settings):
        await idle.wait()
    assert sorted(await kafka.column("o", "n")) == list(range(0, LARGE, EVERY))
    status = await status_of(idle, "o")
    assert (status["read"], status["problems"], status["lag"]) == (LARGE + LARGE // EVERY + 1, 1, 0)
    positions = await kafka.records(await internal_topic(idle, "o", "positions"))
    most_held = max(sum(json.loads(each.value).get("held", {}).values()) for each in positions)
    # At the pace of its own fetches, nearly all of the small source would be held at once.
    assert most_held < LARGE // EVERY // 2
