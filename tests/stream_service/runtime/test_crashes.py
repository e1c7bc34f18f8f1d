"""Exactly once, whenever a worker dies or stalls."""

import signal

import pytest

from stream_service import Worker
from tests.support.kafka import Kafka, fact
from tests.support.pipeline import COPIED, NUMBERS, numbered

pytestmark = pytest.mark.broker


@pytest.mark.parametrize(("moment", "attempts"), [("before", 2), ("after", 1)])
async def test_a_kill_at_a_commit_writes_everything_once(idle, serve, moment, attempts):
    kafka = Kafka(idle)
    await idle.deploy(sql=NUMBERS + COPIED)
    await idle.publish("numbers", [*numbered(5), "broken", *numbered(5, 10)], raw=True)
    assert await serve(idle.settings, crash=(moment, 1)).exited() == -signal.SIGKILL

    await idle.publish("numbers", numbered(10, 12))
    async with Worker(idle.settings):
        await idle.wait()
    assert await kafka.rows("copied") == numbered(12)
    assert await kafka.column(await fact(idle, "copied", "problem topic"), "offset") == [5]
    assert len(await kafka.records("copied", "read_uncommitted")) == 10 * attempts + 2
    [status] = (await idle.status()).transforms
    assert (status["read"], status["written"], status["problems"], status["lag"]) == (13, 12, 1, 0)


async def test_clean_restarts_write_nothing(idle):
    kafka = Kafka(idle)
    await idle.deploy(sql=NUMBERS + COPIED)
    await idle.publish("numbers", [*numbered(3), "broken"], raw=True)
    async with Worker(idle.settings):
        await idle.wait()
    topics = ["copied", await fact(idle, "copied", "problem topic")]
    assert [len(await kafka.records(topic)) for topic in topics] == [3, 1]
    before = [await kafka.ends(topic) for topic in topics]

    for _ in range(2):
        # Passing a row-less record shows that the restarted task has really run.
        await kafka.produce("numbers", [None], key=b"")
        async with Worker(idle.settings):
            await idle.wait()
    assert [await kafka.ends(topic) for topic in topics] == before


@pytest.mark.parametrize("command", ["pause", "delete"])
async def test_pause_and_delete_fence_a_worker_that_is_about_to_commit(idle, serve, command):
    kafka = Kafka(idle)
    await idle.deploy(sql=NUMBERS + COPIED)
    await idle.publish("numbers", numbered(5))
    worker = serve(idle.settings, crash=("before", 1), crash_signal=signal.SIGSTOP)
    await worker.frozen()
    await getattr(idle, command)("copied")
    worker.wake()
    await worker.ready()
    # A worker finishes the commit that it has under way before it leaves.
    assert await worker.terminate() == 0
    assert await kafka.rows("copied", "read_uncommitted") == numbered(5)
    assert await kafka.rows("copied") == []
    assert "Traceback" not in worker.log

    await (idle.resume("copied") if command == "pause" else idle.deploy(sql=COPIED, resume=True))
    async with Worker(idle.settings):
        await idle.wait()
    assert await kafka.rows("copied") == numbered(5)
