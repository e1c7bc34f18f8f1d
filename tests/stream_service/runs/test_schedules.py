"""Schedules under several workers, and cancelling."""

import asyncio
from contextlib import closing
from datetime import timedelta

import pytest

from stream_service import WeirError, Worker
from stream_service.catalog.catalog import Catalog
from stream_service.worker import scheduler
from tests.support.pipeline import COPIED, NUMBERS, numbered
from tests.support.waiting import until

pytestmark = pytest.mark.broker

SOURCE = "CREATE TABLE source (n INT);"


def counting(schedule):
    return f"{SOURCE}\n-- weir.schedule: {schedule}\nCREATE TABLE counted AS SELECT COUNT(*) AS n FROM source;"


def endless(tmp_path, schedule=""):
    (tmp_path / "slow.yaml").write_text(f"""{schedule}
nodes:
  rows: {{input: source}}
  stuck: {{python: rows, columns: {{n: INT}}, code: "def transform(rows): __import__('threading').Event().wait()"}}
  out: {{output: stuck, to: never}}""")
    return tmp_path / "slow.yaml"


async def states(workspace, *expected):
    async def reached():
        return [run["state"] for run in await workspace.runs()] == list(expected)

    await until(reached, every=0.1)


@pytest.fixture
def every_worker_fires(monkeypatch):
    """As when each thinks that it is alone."""
    monkeypatch.setattr(scheduler, "preferred", lambda *_: type("Anyone", (), {"__eq__": lambda *_: True})())


async def test_missed_times_fire_once_among_two_workers(idle, every_worker_fires):
    await idle.deploy(sql=counting("0 0 1 1 *"))
    with closing(Catalog(idle.settings)) as catalog:
        batch = catalog.snapshot().batch("counted")
        catalog.save(batch.model_copy(update={"deployed_at": batch.deployed_at - timedelta(days=1000)}))
    async with Worker(idle.settings) as first, Worker(idle.settings) as second:
        await states(idle, "succeeded")
        await until(lambda: not first.scheduler.running and not second.scheduler.running)
    (run,) = await idle.runs()
    assert run["trigger"] == f"cron {run['started_at'].year}-01-01T00:00Z"


async def test_on_change_follows_a_stream_into_a_table_until_it_is_paused(weir):
    await weir.deploy(sql=f"{NUMBERS} {counting('on_change')} INSERT INTO source SELECT n FROM numbers")
    await weir.publish("numbers", numbered(3))

    async def counted(n):
        return await weir.query("counted") == [{"n": n}]

    await until(lambda: counted(3), every=0.1)
    await weir.pause("counted")
    await weir.publish("numbers", numbered(2))
    await weir.wait()
    assert await counted(3)
    await weir.resume("counted")
    await until(lambda: counted(5), every=0.1)


async def test_a_run_stalls_no_stream_and_is_fired_again_only_after_a_shutdown(idle, tmp_path):
    await idle.deploy(endless(tmp_path, "schedule: on_change"), sql=SOURCE + NUMBERS + COPIED)
    async with Worker(idle.settings):
        await states(idle, "running")
        await idle.publish("numbers", numbered(2))
        assert await idle.query("copied", wait=True) == numbered(2)
    await states(idle, "interrupted")
    async with Worker(idle.settings) as worker:
        await states(idle, "running", "interrupted")
        assert [run["state"] for run in await idle.cancel("slow")] == ["cancelled"]
        await until(lambda: not worker.scheduler.running)
        await worker.scheduler.fire_schedules()
        assert not worker.scheduler.running


async def test_a_run_by_hand_is_cancelled_by_its_id(idle, tmp_path):
    await idle.deploy(endless(tmp_path), sql=SOURCE)
    running = asyncio.create_task(idle.run("slow"))
    await states(idle, "running")
    await idle.cancel((await idle.runs())[0]["run_id"])
    with pytest.raises(WeirError, match="cancelled"):
        await running
    assert (await idle.cancel("slow"), await idle.query("never")) == ([], [])
