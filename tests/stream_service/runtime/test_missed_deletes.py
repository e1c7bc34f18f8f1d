"""A keyed target equals its source, also after compaction has removed tombstones that were never read."""

import pytest

from stream_service import Worker
from tests.support.compaction import compact_until, keys_in
from tests.support.kafka import Kafka
from tests.support.pipeline import HOT, READINGS, deletion, reading
from tests.support.waiting import status_of

pytestmark = pytest.mark.broker

JOINED = "CREATE STREAM hot (PRIMARY KEY (id)) AS SELECT id, a.temp FROM readings a JOIN readings b USING (id)"


@pytest.mark.parametrize(
    ("sql", "policy", "left"),
    [(HOT, "compact", "bc"), (JOINED, "compact", "bc"), (HOT, "compact,delete", "abc")],
    ids=["keyed", "joined", "a topic that also deletes"],
)
async def test_a_key_that_was_deleted_during_a_long_pause(idle, sql, policy, left):
    kafka = Kafka(idle)
    await idle.deploy(sql=READINGS + sql)
    assert (await kafka.config("readings"))["delete.retention.ms"] == str(30 * 24 * 3600 * 1000)
    await idle.publish("readings", [reading(key, 35) for key in "ab"])
    async with Worker(idle.settings):
        await idle.wait()
    await idle.publish("readings", [deletion("a"), reading("c", 35)])
    await compact_until(kafka, "readings", lambda batches: b"a" not in keys_in(batches))
    await kafka.configure("readings", {"cleanup.policy": policy, "delete.retention.ms": "100", "retention.ms": "-1"})
    async with Worker(idle.settings):
        await idle.wait()
    expected = {key: [reading(key, 35)] + [None] * (key not in left) for key in "abc"}
    assert await kafka.log("hot") == expected
    assert (await status_of(idle, "hot"))["problems"] == 0
