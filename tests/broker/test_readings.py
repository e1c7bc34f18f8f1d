"""On real Kafka: the ways out of a misread record, what a query checks, and a worker that lacks a secret."""

import hmac
from decimal import Decimal

import pytest
from support.kafka import Kafka
from support.waiting import status_of, until

from transform_core.errors import Refused

pytestmark = pytest.mark.broker

PRICES = """
CREATE STREAM prices (id INT PRIMARY KEY, price DECIMAL(10,2), at TIMESTAMP{unit})
WITH (format = 'debezium', epoch_unit = 'us'{encoding});
CREATE STREAM copied (PRIMARY KEY (id)) AS SELECT * FROM prices
"""


async def test_the_settings_that_problem_records_ask_for_mend_them(weir):
    await weir.deploy(sql=PRICES.format(unit="", encoding=""))
    # 1234 in Base64, and a time in milliseconds.
    changes = [{"id": 1, "price": "BNI="}, {"id": 2, "at": 1_600_000_000_000}]
    await weir.publish("prices", [{"after": row, "op": "c"} for row in changes], check=False)
    await weir.wait()
    first, second = (problem["reason"] for problem in await weir.problems("copied"))
    assert "decimal_encoding = 'base64'" in first and "EPOCH_UNIT 'ms'" in second

    mended = PRICES.format(unit=" EPOCH_UNIT 'ms'", encoding=", decimal_encoding = 'base64'")
    with pytest.raises(Refused, match=r"(?s)another epoch_unit or decimal_encoding for prices.*--rebuild"):
        await weir.deploy(sql=mended)
    await weir.deploy(sql=mended, rebuild=True)
    rows = await weir.query('SELECT price, YEAR("at") AS year FROM copied ORDER BY id', wait=True)
    assert rows == [{"price": Decimal("12.34"), "year": None}, {"price": None, "year": 2020}]
    assert "EPOCH_UNIT 'ms'" in (await weir.show("prices"))[0].sql
    assert {row["action"] for row in await weir.deploy(sql=mended)} == {"keep"}


async def test_a_query_checks_what_a_transform_would_and_says_what_it_leaves_out(weir):
    await weir.deploy(sql="CREATE STREAM s (n INT, born DATE); CREATE STREAM o AS SELECT n FROM s")
    await Kafka(weir).produce("s", [{"n": 1, "born": "0000-00-00"}])
    assert await weir.query("o", wait=True) == [{"n": 1}]
    narrow, whole = await weir.query("SELECT n FROM s"), await weir.query("s")
    assert (narrow, narrow.notes, whole) == ([{"n": 1}], (), [])
    assert "1 record(s)" in whole.notes[0] and "offset 0: born" in whole.notes[0]


async def test_a_worker_waits_for_a_missing_secret(weir, monkeypatch):
    await weir.deploy(sql="CREATE STREAM s (t VARCHAR); CREATE STREAM o AS SELECT HMAC(t, SECRET('LATE')) AS v FROM s")
    await weir.publish("s", [{"t": "ann"}])

    async def says_why():
        return "WEIR_SECRET_LATE" in str(await status_of(weir, "o"))

    await until(says_why)
    monkeypatch.setenv("WEIR_SECRET_LATE", "pepper")
    assert await weir.query("o", wait=True) == [{"v": hmac.new(b"pepper", b"ann", "sha256").hexdigest()}]
    assert await weir.problems("o") == []
