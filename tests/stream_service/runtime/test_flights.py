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
from tests.support.waiting import status_of, until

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


async def deploy(workspace, kafka):
    await kafka.create("flights", PARTITIONS)
    await workspace.deploy(EXAMPLE)


def quarters(flights, folder):
    """Files that hold the flights between them. One commit may take all that has been published."""
    header, *lines = flights.read_text().splitlines(keepends=True)
    for number in range(4):
        (path := folder / f"quarter-{number}.csv").write_text("".join([header, *lines[number::4]]))
        yield File(path, "NA")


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
    await deploy(idle, Kafka(idle))
    total = await idle.publish("flights", File(flights, "NA"))
    await serve(idle.settings).ready()
    await judge(idle, Kafka(idle), flights, total, time.monotonic())


async def test_with_three_kills_and_a_broker_crash(serve, flights, tmp_path):
    settings = Settings(tmp_path / "home")
    broker = LocalBroker(settings.broker_folder)
    try:
        async with Workspace(settings, timeout=300) as workspace:
            kafka = Kafka(workspace, broker.join())
            await deploy(workspace, kafka)
            total, began, parts = 0, time.monotonic(), quarters(flights, tmp_path)
            for moment in ("after", "before", "after"):
                total += await workspace.publish("flights", next(parts))
                assert await serve(settings, crash=(moment, 1)).exited() == -signal.SIGKILL
            total += await workspace.publish("flights", next(parts))

            # Frozen, the worker holds a transaction open while the broker dies. Awake, it starts the broker again.
            worker = serve(settings, crash=("before", 1), crash_signal=signal.SIGSTOP)
            await worker.frozen()
            assert 0 < (await status_of(workspace, "flight_events"))["read"] < total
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
