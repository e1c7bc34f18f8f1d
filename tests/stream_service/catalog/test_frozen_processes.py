"""A process that is frozen while it uses the SQLite catalog holds no other up."""

import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil

from stream_service.catalog.catalog import Catalog
from stream_service.settings import Settings
from tests.support.waiting import until

BUSY = """
import sys
from stream_service.catalog.catalog import Catalog
from stream_service.catalog.models import WorkerInfo
from stream_service.settings import Settings

catalog = Catalog(Settings(sys.argv[1]))
while True:
    catalog.heartbeat(WorkerInfo(id="busy", host="here", pid=1))
    catalog.mark_started("lineage", "task", 0)
    catalog.snapshot(), catalog.workers()
    print(flush=True)
"""


async def test_the_write_lock_can_be_had_wherever_a_worker_freezes(tmp_path):
    with subprocess.Popen([sys.executable, "-c", BUSY, tmp_path], stdout=subprocess.PIPE) as busy:
        try:
            for _ in range(40):
                busy.stdout.readline()
                busy.stdout.readline()
                busy.send_signal(signal.SIGSTOP)
                await until(lambda: psutil.Process(busy.pid).status() == psutil.STATUS_STOPPED, every=0.001)
                with closing(sqlite3.connect(tmp_path / "catalog.db", timeout=20)) as other, other:
                    other.execute("UPDATE weir_revision SET number = number + 1")
                busy.send_signal(signal.SIGCONT)
        finally:
            busy.kill()
    assert Catalog(Settings(tmp_path)).snapshot().revision == 40


def test_a_writing_process_that_was_killed_is_replaced(tmp_path):
    catalog = Catalog(Settings(tmp_path))
    catalog.mark_started("lineage", "first", 1)
    (writer,) = (child for child in psutil.Process().children() if str(tmp_path / "catalog.db") in child.cmdline())
    writer.kill()
    writer.wait()
    catalog.mark_started("lineage", "second", 2)
    assert catalog.started_tasks("lineage") == {"first": 1, "second": 2}
    catalog.close()
