"""A worker among others on a cluster, and what it leaves behind."""

import asyncio
import gc
import logging
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace

import httpx
import psutil
import pytest

from stream_service import Worker, Workspace
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.connection import Connection
from stream_service.kafka.writer import fence
from tests.support.kafka import Kafka
from tests.support.pipeline import COPIED, NUMBERS, numbered, partitioned
from tests.support.waiting import until
from transform_core.errors import Refused, Unavailable

pytestmark = pytest.mark.broker


async def test_two_workspaces_may_use_the_same_names_and_prefix(weir, tmp_path):
    settings = replace(weir.settings, home=tmp_path)
    async with Worker(settings), Workspace(settings) as other:
        await weir.deploy(sql=NUMBERS + COPIED)
        await other.deploy(sql=NUMBERS + "CREATE STREAM copied WITH (topic = 'negated') AS SELECT -n AS n FROM numbers")
        await weir.publish("numbers", numbered(3))
        await asyncio.gather(weir.wait(), other.wait())
        await other.delete("copied")
    await weir.publish("numbers", numbered(3, 5))
    await weir.wait()
    assert await Kafka(weir).rows("copied") == numbered(5)
    assert await Kafka(weir).column("negated", "n") == [0, -1, -2]


async def test_a_worker_leaves_no_task_socket_thread_file_or_warning(idle, tmp_path, monkeypatch, caplog):
    def held():
        threads = {thread for thread in threading.enumerate() if thread.name.startswith("copied")}
        return asyncio.all_tasks() | threads | {socket.laddr for socket in psutil.Process().net_connections()}

    monkeypatch.chdir(tmp_path)
    before = held()
    async with Worker(idle.settings, port=0):
        await idle.deploy(sql=partitioned(3) + COPIED)
        for _ in range(2):
            await idle.publish("numbers", numbered(100))
            await idle.wait()
            await idle.pause("copied")
            await idle.resume("copied")
    await until(lambda: held() <= before)
    gc.collect()
    assert not list(tmp_path.iterdir())
    # Timers warn of their drift on a busy machine.
    assert [
        r.message for r in caplog.records if r.levelno >= (logging.WARNING if r.name == "weir" else logging.ERROR)
    ] == []


async def test_a_cancellation_is_never_lost(idle):
    connection = Connection(idle.settings.kafka)

    async def connect(finished):
        async with Cluster.open(connection) as cluster:
            await fence(cluster, f"{idle.settings.prefix}cancelled")
        finished.set()

    # Each round cancels a little later, until the work ends first.
    turns = 0
    while True:
        finished = asyncio.Event()
        task = asyncio.create_task(connect(finished))
        for _ in range(turns):
            await asyncio.sleep(0)
        if not task.cancel():
            break
        await asyncio.wait([task])
        assert task.cancelled(), turns
        turns += 1 + turns // 20
    assert finished.is_set()


async def test_kafka_errors_reach_users_as_weir_errors(idle):
    with pytest.raises(Unavailable, match="in time"):
        async with Cluster.open(Connection(idle.settings.kafka)):
            raise TimeoutError


async def test_a_newer_catalog_is_refused(idle):
    await idle.deploy(sql=NUMBERS)
    with closing(sqlite3.connect(idle.settings.home / "catalog.db")) as database, database:
        database.execute("UPDATE weir_version SET version_num = '99'")
    with pytest.raises(Refused, match="version 99"):
        async with Workspace(idle.settings) as workspace:
            await workspace.list()
    with pytest.raises(Refused, match="version 99"):
        await Worker(idle.settings).__aenter__()


async def test_health_fails_while_the_catalog_does_and_the_worker_recovers(idle):
    def rename(old, new):
        with closing(sqlite3.connect(idle.settings.home / "catalog.db", timeout=60)) as database, database:
            database.execute(f"ALTER TABLE {old} RENAME TO {new}")

    async def answers(status):
        async with httpx.AsyncClient(trust_env=False) as client:
            return (await client.get(f"{worker.site.url}/healthz")).status_code == status

    async with Worker(idle.settings, port=0) as worker:
        rename("weir_revision", "away")
        await until(lambda: answers(503))
        rename("away", "weir_revision")
        await until(lambda: answers(200))
        await idle.deploy(sql=NUMBERS + COPIED)
        await idle.publish("numbers", numbered(2))
        assert list(await idle.query("copied", wait=True)) == numbered(2)
