"""A transform stops, saying why, rather than skip or repeat."""

import pytest

from stream_service import Worker
from tests.support.kafka import Kafka
from tests.support.pipeline import COPIED, NUMBERS, numbered, partitioned, sql_file
from tests.support.waiting import until_state
from transform_core.errors import Stopped

pytestmark = pytest.mark.broker

PAUSING = "-- weir.on_problem: pause\n" + COPIED


async def test_expired_records_stop_it_until_they_are_skipped(weir):
    kafka = Kafka(weir)
    await weir.deploy(sql=NUMBERS + COPIED)
    await kafka.produce("numbers", numbered(3))
    await weir.wait()
    await weir.pause("copied")
    await kafka.produce("numbers", numbered(3, 10))
    await kafka.expire("numbers", before=7)

    await weir.resume("copied")
    reason = (await until_state(weir, "copied", "stopped"))["reason"]
    for part in (kafka.topic("numbers"), "partition 0", "offset 3", "is 7", "weir resume --skip copied"):
        assert part in reason
    with pytest.raises(Stopped, match="expired"):
        await weir.wait()

    assert "offset 7" in (await weir.resume("copied", skip=True))[0]
    await weir.wait()
    assert await kafka.column("copied", "n") == [0, 1, 2, 7, 8, 9]


async def test_on_problem_pause_stops_at_each_problem(weir, tmp_path):
    kafka = Kafka(weir)
    await weir.deploy(sql_file(tmp_path, "copied", PAUSING), sql=NUMBERS)
    await kafka.produce("numbers", [{"n": 0}, b"first", {"n": 1}, b"second", {"n": 2}])
    for passed, offset in enumerate((1, 3)):
        assert f"offset {offset}:" in (await until_state(weir, "copied", "paused"))["reason"]
        assert await kafka.rows("copied") == numbered(passed + 1)
        assert len(await weir.problems("copied")) == passed
        await weir.resume("copied", skip=True)
    await weir.wait()
    assert await kafka.rows("copied") == numbered(3)
    assert [problem["value"] for problem in await weir.problems("copied")] == ["first", "second"]


async def test_one_skip_for_each_problem_is_enough_across_partitions(weir, tmp_path):
    kafka = Kafka(weir)
    await weir.deploy(sql=partitioned(4))
    for partition in range(4):
        await kafka.produce("numbers", [b"broken", {"n": partition}], partition=partition)
    await weir.deploy(sql_file(tmp_path, "copied", PAUSING))
    reasons = set()
    for _ in range(4):
        reasons.add((await until_state(weir, "copied", "paused"))["reason"])
        await weir.resume("copied", skip=True)
    assert len(reasons) == 4
    await weir.wait()
    assert await kafka.rows("copied") == numbered(4)


async def test_a_deleted_topic_stops_only_its_transforms(idle):
    kafka = Kafka(idle)
    reader = "CREATE STREAM other (n INT); CREATE STREAM reader AS SELECT n FROM other;"
    await idle.deploy(sql=NUMBERS + COPIED + reader + "CREATE STREAM writer AS SELECT n FROM numbers")
    await kafka.delete("writer")
    async with Worker(idle.settings):
        await idle.publish("other", numbered(1))
        await idle.wait("reader")
        await kafka.delete("other")
        assert "other no longer exists" in (await until_state(idle, "reader", "stopped"))["reason"]
        assert "writer no longer exists" in (await until_state(idle, "writer", "stopped"))["reason"]
        await idle.publish("numbers", numbered(3))
        await idle.wait("copied")
    assert await kafka.rows("copied") == numbered(3)
