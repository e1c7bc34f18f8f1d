"""A PostgreSQL catalog. Workers that share one are in test_scale_out.py and test_faults.py."""

import asyncio
import subprocess
from dataclasses import replace

import psycopg
import pytest

from stream_service import Workspace
from stream_service.catalog.database import _MIGRATION_LOCK
from tests.support.kafka import Kafka
from tests.support.pipeline import COPIED, NUMBERS, numbered
from tests.support.postgres import PASSWORD
from tests.support.serve import WEIR, environment
from tests.support.waiting import until

pytestmark = pytest.mark.broker


async def test_workers_migrate_at_once_and_outlive_their_connections(idle, serve, postgres_catalog, tmp_path):
    settings = replace(idle.settings, catalog=postgres_catalog)
    with psycopg.connect(postgres_catalog, autocommit=True) as database:
        # Holding the lock lines both workers up, each having seen an empty database.
        database.execute(f"SELECT pg_advisory_lock({_MIGRATION_LOCK})")
        workers = [serve(replace(settings, home=tmp_path / name)) for name in ("first", "second")]
        await until(lambda: database.execute("SELECT COUNT(*) FROM pg_locks WHERE NOT granted").fetchone() == (2,))
        database.execute("SELECT pg_advisory_unlock_all()")
        await asyncio.gather(*(worker.ready() for worker in workers))
        assert database.execute("SELECT COUNT(*) FROM weir_revision").fetchone() == (1,)
        others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        assert database.execute(f"SELECT pg_terminate_backend(pid) FROM {others}").fetchall()

    async with Workspace(settings, timeout=120) as one, Workspace(settings) as another:
        reports = await asyncio.gather(*(workspace.deploy(sql=NUMBERS + COPIED) for workspace in (one, another)))
        assert sorted(list(report)[-1]["action"] for report in reports) == ["create", "keep"]
        await one.publish("numbers", numbered(3))
        await one.wait()
        assert PASSWORD not in repr((one.settings, await one.status(), await one.show("copied")))
    assert await Kafka(idle).rows("copied") == numbered(3)
    assert await asyncio.gather(*(worker.terminate() for worker in workers)) == [0, 0]
    assert not any(PASSWORD in worker.log or "Traceback" in worker.log for worker in workers)
    assert not list(tmp_path.rglob("catalog.db"))


@pytest.mark.parametrize(
    ("url", "command", "said"),
    [
        ("postgresql://weir:wrong-horse@{server}/postgres", "serve", "password authentication failed"),
        ("postgresql://weir:correct-horse@{server}/absent", "status", "does not exist"),
        ("postgresql://weir@{server}/absent?password=correct-horse", "list", "does not exist"),
        ("postgresql://weir:wrong@{server}/horse@{server}/postgres", "list", "%40"),
        ("postgresql+absent://weir:correct-horse@{server}/postgres", "list", "isn't the URL"),
        ("postgresql:weir:correct-horse@{server}", "list", "isn't the URL"),
    ],
)
async def test_the_password_is_never_printed(idle, postgres, url, command, said):
    settings = replace(idle.settings, catalog=url.format(server=postgres.rpartition("@")[2]))
    ran = subprocess.run([*WEIR, command], env=environment(settings), capture_output=True, text=True, timeout=120)
    assert ran.returncode == 1
    assert said in ran.stderr
    assert "horse" not in ran.stdout + ran.stderr
    assert "Traceback" not in ran.stderr
