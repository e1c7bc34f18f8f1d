"""sql/flights from end to end, against a plain DuckDB query. `--flights PATH` runs another CSV; `-s` shows figures."""

import json
import os
import signal
import time
from collections import Counter
from pathlib import Path

import duckdb
import pytest

from stream_service import Settings, Workspace
from stream_service.ingest.inputs import File
from stream_service.kafka.local import LocalBroker
from tests.support.kafka import Kafka
from tests.support.waiting import status_of, until, until_status

pytestmark = pytest.mark.broker

EXAMPLE = Path(__file__).parents[3] / "sql" / "flights"
PARTITIONS = 8
READ = "read_csv($path, all_varchar = true, nullstr = 'NA')"
ORACLE = f"""
SELECT printf('%04d-%02d-%02d|%s%s|%s', year::INT, month::INT, day::INT, carrier, flight, origin), kind,
  IF(kind = 'arrival', dest, origin),
  strftime(
    strptime(time_hour, '%Y-%m-%dT%H:%M:%SZ')
      + to_minutes(minute::INT + dep_delay::INT + IF(kind = 'arrival', air_time::INT, 0)),
    '%Y-%m-%dT%H:%M:%SZ'),
  IF(kind = 'arrival', arr_delay, dep_delay)::INT AS delay
FROM {READ}, (VALUES ('departure'), ('arrival')) AS kinds(kind)
WHERE dep_delay IS NOT NULL AND delay IS NOT NULL
"""


@pytest.fixture
def flights(pytestconfig, tmp_path):
    if given := pytestconfig.getoption("--flights"):
        return given
    path = tmp_path / "flights.csv"
    copies = f"SELECT f.* REPLACE (flight::INT + 10000 * i AS flight) FROM {READ} AS f, range(20) AS copies(i)"
    duckdb.sql(copies, params={"path": str(EXAMPLE / "flights.csv")}).write_csv(str(path), na_rep="NA")
    return path


async def publish(workspace, kafka, flights):
    # A commit holds one partition's records, so there are at least this many.
    await kafka.create("flights", PARTITIONS)
    await workspace.deploy(EXAMPLE)
    return await workspace.publish("flights", File(flights, "NA"))


async def judge(workspace, kafka, flights, total, began):
    await workspace.wait()
    seconds = time.monotonic() - began
    expected = Counter(duckdb.execute(ORACLE, {"path": str(flights)}).fetchall())
    found = Counter(tuple(json.loads(record.value).values()) for record in await kafka.records("flight_events"))
    print(f"{total:,} flights gave {found.total():,} events in {seconds:.1f} s")
    assert expected.total() > total
    assert (list(found - expected)[:5], list(expected - found)[:5]) == ([], [])
    status = await status_of(workspace, "flight_events")
    assert (status["read"], status["written"], status["problems"]) == (total, expected.total(), 0)


async def test_without_faults(idle, serve, flights):
    total = await publish(idle, Kafka(idle), flights)
    await serve(idle.settings).ready()
    await judge(idle, Kafka(idle), flights, total, time.monotonic())


async def test_with_three_kills_and_a_broker_crash(serve, flights, tmp_path):
    settings = Settings(tmp_path / "home")
    broker = LocalBroker(settings.broker_folder)
    try:
        async with Workspace(settings, timeout=300) as workspace:
            kafka = Kafka(workspace, broker.join())
            total, began = await publish(workspace, kafka, flights), time.monotonic()

            async def assert_mid_stream(event):
                read = (await until_status(workspace, "flight_events", lambda row: row["read"]))["read"]
                print(f"{event} with {read:,} of {total:,} committed")
                assert read < total

            for crash in (("after", 1), ("before", 2), ("after", 1)):
                assert await serve(settings, crash=crash).exited() == -signal.SIGKILL
                await assert_mid_stream(f"killed {crash[0]} a commit")

            # Frozen, the worker holds a transaction open while the broker dies. Awake, it starts the broker again.
            worker = serve(settings, crash=("before", 1), crash_signal=signal.SIGSTOP)
            await worker.frozen()
            await assert_mid_stream("broker killed")
            old = broker.pid()
            os.kill(old, signal.SIGKILL)
            worker.wake()
            await until(lambda: broker.pid() not in (None, old))
            await judge(workspace, kafka, flights, total, began)
            assert await worker.terminate() == 0
            print(worker.log)
            assert "Traceback" not in worker.log
    finally:
        broker.leave()
