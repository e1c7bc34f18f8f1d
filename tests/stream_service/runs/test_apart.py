import asyncio
import pickle
import subprocess
import sys
import time
from functools import partial

from stream_service.query.event_time import instant


def test_a_process_whose_worker_has_died_ends_and_leaves_no_files(tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    endless = pickle.dumps((partial(asyncio.to_thread, time.sleep, 3600), 0.2))
    command = [sys.executable, "-m", "stream_service.runs.subprocess_main", scratch]
    assert subprocess.run(command, input=endless, timeout=120).returncode == 0
    assert not scratch.exists()


def test_a_watermark_in_the_year_1_is_iso_8601():
    assert instant(-(2**63)) == "0001-01-01T00:00:00Z"
