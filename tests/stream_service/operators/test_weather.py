"""sql/weather from end to end, against a plain DuckDB join. `--flights` and `--weather` name other CSVs."""

import time
from pathlib import Path

import duckdb
import pytest

from stream_service.ingest.inputs import File
from tests.support.kafka import Kafka
from tests.support.waiting import status_of

pytestmark = pytest.mark.broker

EXAMPLES = Path(__file__).parents[3] / "sql"
ORACLE = """
SELECT printf('%04d-%02d-%02d|%s%s|%s', f.year::INT, f.month::INT, f.day::INT, carrier, flight, origin),
  dep_delay::INT, temp::DOUBLE, ROUND(wind_speed::DOUBLE, 1), visib::DOUBLE
FROM read_csv($flights, all_varchar = true, nullstr = 'NA') AS f
JOIN read_csv($weather, all_varchar = true, nullstr = 'NA') USING (origin, time_hour)
"""


@pytest.mark.parametrize("order", [("flights", "weather"), ("weather", "flights")], ids="-".join)
async def test_either_may_come_first(weir, pytestconfig, order):
    files = {name: str(pytestconfig.getoption(f"--{name}") or EXAMPLES / name / f"{name}.csv") for name in order}
    await weir.deploy(EXAMPLES / "flights" / "flights.sql", EXAMPLES / "weather")
    began = time.monotonic()
    for name in order:
        await weir.publish(name, File(files[name], "NA"))
        await weir.wait()
    seconds = time.monotonic() - began
    found = sorted(tuple(row.values()) for row in await Kafka(weir).rows("flight_weather"))
    print(f"{len(found):,} rows in {seconds:.1f} s")
    assert found
    assert found == sorted(duckdb.execute(ORACLE, files).fetchall())
    assert (await status_of(weir, "flight_weather"))["problems"] == 0
