"""On real Kafka: the ways out of a misread record, what a query checks, and a worker that lacks a secret."""

import hmac
from decimal import Decimal
from hashlib import sha256

import pytest

from stream_service import Worker
from tests.support.advice import follow
from tests.support.kafka import Kafka
from tests.support.waiting import status_of, until, until_state

pytestmark = pytest.mark.broker

PRICES = """
CREATE STREAM prices (id INT PRIMARY KEY, price DECIMAL(10,2), at TIMESTAMP{unit})
WITH (format = 'debezium', epoch_unit = 'us'{encoding});
CREATE STREAM copied (PRIMARY KEY (id)) AS SELECT * FROM prices
"""


@pytest.mark.parametrize("rebuilds", [False, True])
async def test_the_settings_that_problem_records_ask_for_mend_them(weir, rebuilds):
    await weir.deploy(sql=PRICES.format(unit="", encoding=""))
    # 1234 in Base64, and a time in milliseconds.
    changes = [{"id": 1, "price": "BNI="}, {"id": 2, "at": 1_600_000_000_000}]
    await weir.publish("prices", [{"after": row, "op": "c"} for row in changes], check=False)
    await weir.wait()
    first, second = (problem["reason"] for problem in await weir.problems("copied"))
    assert "decimal_encoding = 'base64'" in first and "EPOCH_UNIT 'ms'" in second

    mended = PRICES.format(unit=" EPOCH_UNIT 'ms'", encoding=", decimal_encoding = 'base64'")
    altered = [row["detail"] for row in await weir.deploy(sql=mended, rebuild=rebuilds) if row["action"] == "alter"]
    assert altered == [
        "its decimal_encoding would change from the default to 'base64'",
        "its EPOCH_UNIT for at would change from the default to 'ms'",
    ]
    if not rebuilds:
        await weir.retry("copied")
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


@pytest.mark.parametrize("key", ["", "(PRIMARY KEY (n))"])
async def test_a_secret_that_has_changed_stops_a_transform(idle, monkeypatch, key):
    sql = (
        f"CREATE STREAM s (n VARCHAR); CREATE STREAM masked {key} AS SELECT n, SHA256(n || SECRET('SALT')) AS h FROM s"
    )
    monkeypatch.setenv("WEIR_SECRET_SALT", "old")
    await idle.deploy(sql=sql)
    await idle.publish("s", [{"n": "a"}])
    async with Worker(idle.settings):
        await idle.wait()
    monkeypatch.setenv("WEIR_SECRET_SALT", "new")
    await idle.publish("s", [{"n": "b"}])
    async with Worker(idle.settings):
        reason = (await until_state(idle, "masked", "stopped"))["reason"]
        assert len(await idle.query("masked")) == 1
        await follow(reason, idle, sql)
        hashes = {row["h"] for row in await idle.query("masked", wait=True)}
    assert hashes == {sha256(text).hexdigest() for text in (b"anew" if key else b"aold", b"bnew")}
