"""Lookups on a real broker: what they keep, what they reread, and what they wait for."""

import asyncio
import shutil
from contextlib import closing

import pytest

from stream_service import Worker
from stream_service.catalog.catalog import Catalog
from stream_service.kafka.writer import Writer
from stream_service.operators.lookup import LookupIndex
from stream_service.runtime.table_sink import Copier
from tests.support.compaction import compact_until, keys_in
from tests.support.kafka import Kafka, internal_topic
from tests.support.waiting import status_of, until, until_state, until_status
from transform_core.errors import Unavailable

pytestmark = pytest.mark.broker

ORDERS = "CREATE STREAM orders (n INT, c INT) WITH (partitions = 4);"
CUSTOMERS = "CREATE STREAM customers (id INT PRIMARY KEY, name VARCHAR, city VARCHAR) WITH (partitions = {});"
NAMED = """-- weir.lookup: customers
CREATE STREAM named AS SELECT n, {} AS name FROM orders LEFT JOIN customers ON id = c;"""
SHOP = ORDERS + CUSTOMERS.format(3) + "\n" + NAMED.format("name")


def customers(ids):
    return [{"id": n, "name": f"name {n}", "city": f"city {n}"} for n in ids]


class Shop:
    def __init__(self, workspace):
        self.workspace, self.kafka, self._orders = workspace, Kafka(workspace), 0

    async def names(self, ids):
        """What new orders of these customers get. They go to all partitions."""
        first, self._orders = self._orders, self._orders + len(ids)
        await self.workspace.publish("orders", [{"n": first + n, "c": c} for n, c in enumerate(ids)])
        rows = await self.workspace.query("named", wait=True)
        return [row["name"] for row in sorted(rows, key=lambda row: row["n"]) if row["n"] >= first]

    async def expire_customers(self):
        await self.kafka.configure("customers", {"cleanup.policy": "delete"})
        for partition, end in (await self.kafka.ends("customers")).items():
            await self.kafka.expire("customers", end, partition.partition)

    async def copy(self):
        return await internal_topic(self.workspace, "named", "lookup.customers")

    def wipe_disk(self):
        shutil.rmtree(self.workspace.settings.home / "workers")

    async def until_shards(self, count):
        with closing(Catalog(self.workspace.settings)) as catalog:
            await until(lambda: {len(each.workers) for each in catalog.assignments.all().values()} == {count})


@pytest.fixture
def indexed(monkeypatch):
    """The number of rows in each piece that any index was given."""
    sizes = []

    def counted(original):
        return lambda *given: sizes.append(len(given[-1])) or original(*given)

    for name in ("upsert", "add"):
        monkeypatch.setattr(LookupIndex, name, counted(getattr(LookupIndex, name)))
    return sizes


async def test_what_was_read_outlives_the_topic_the_disk_and_the_statement(idle):
    shop, ids = Shop(idle), range(8)
    await idle.deploy(sql=SHOP)
    await idle.publish("customers", [*customers(ids), {"$delete": {"id": 7}}])
    expected = [*(f"name {n}" for n in range(7)), None]
    async with Worker(idle.settings):
        assert await shop.names(ids) == expected
    await shop.expire_customers()
    shop.wipe_disk()
    async with Worker(idle.settings), Worker(idle.settings):
        await shop.until_shards(2)
        assert await shop.names(ids) == expected
        await idle.deploy(sql=NAMED.format("city"), resume=True)
        assert await shop.names(ids) == [name and name.replace("name", "city") for name in expected]
    assert (await status_of(idle, "named"))["lookup_misses"] == 3


async def test_a_worker_that_was_away_gets_what_expired_from_the_copy(idle, tmp_path):
    shop, state = Shop(idle), idle.settings.home / "workers"
    await idle.deploy(sql=SHOP)
    await idle.publish("customers", customers([0, 1]))
    async with Worker(idle.settings):
        await shop.names([0])
    shutil.copytree(state, tmp_path / "earlier")
    await idle.publish("customers", [*customers([2, 3]), {"$delete": {"id": 0}}])
    # No order comes, and it still reads them.
    async with Worker(idle.settings):
        copy = await shop.copy()

        async def is_copied():
            return sum(b"name 2" in own or b"name 3" in own for own in await values_in(shop.kafka, copy)) == 2

        await until(is_copied)
    await shop.expire_customers()
    shop.wipe_disk()
    shutil.copytree(tmp_path / "earlier", state)
    async with Worker(idle.settings):
        assert await shop.names(range(4)) == [None, "name 1", "name 2", "name 3"]


async def values_in(kafka, topic):
    return [record.value or b"" for record in await kafka.records(topic)]


async def test_a_restart_rereads_nothing(idle, indexed):
    shop = Shop(idle)
    await idle.deploy(
        sql=f"""{ORDERS} {CUSTOMERS.format(3)} CREATE TABLE cities (city VARCHAR PRIMARY KEY, land VARCHAR);
        -- weir.lookup: customers
        CREATE STREAM named AS SELECT n, land AS name FROM orders JOIN customers ON id = c JOIN cities USING (city)"""
    )
    await idle.publish("customers", customers(range(50)))
    await idle.load("cities", [{"city": f"city {n}", "land": "old"} for n in range(50)])
    async with Worker(idle.settings):
        assert await shop.names([1]) == ["old"]
    assert sum(indexed) == 100
    await idle.publish("customers", customers([50]))
    await idle.load("cities", [{"city": "city 50", "land": "new"}], mode="upsert")
    async with Worker(idle.settings):
        assert await shop.names([1, 50]) == ["old", "new"]
    assert sum(indexed) == 102


async def test_what_an_aborted_transaction_had_for_the_copy_is_sent_again(idle, monkeypatch):
    shop, send, failures = Shop(idle), Writer.send, [Unavailable("the broker is away.")]
    await idle.deploy(sql=SHOP)
    await idle.publish("customers", customers(range(6)))
    copy = await shop.copy()

    async def failing_once(writer, batches):
        ends = await send(writer, batches)
        if failures and any(partition.topic == copy for partition in ends):
            raise failures.pop()
        return ends

    monkeypatch.setattr(Writer, "send", failing_once)
    async with Worker(idle.settings):
        await shop.names([0])
    assert not failures
    await shop.expire_customers()
    shop.wipe_disk()
    async with Worker(idle.settings):
        assert await shop.names(range(6)) == [f"name {n}" for n in range(6)]


async def test_a_lost_copy_is_filled_from_the_topic(weir):
    shop = Shop(weir)
    await weir.deploy(sql=SHOP)
    await weir.publish("customers", customers([1]))
    await shop.names([1])
    await shop.kafka.delete(await shop.copy())
    await weir.publish("orders", [{"n": -1}])
    assert "weir resume --skip named" in (await until_state(weir, "named", "stopped"))["reason"]
    await weir.resume("named", skip=True)
    assert await shop.names([1]) == ["name 1"]
    assert any(b"name 1" in value for value in await values_in(shop.kafka, await shop.copy()))


@pytest.mark.parametrize(("policy", "left"), [("compact", None), ("compact,delete", "name 0")])
async def test_a_key_that_was_deleted_during_a_long_pause(idle, policy, left):
    shop = Shop(idle)
    await idle.deploy(sql=ORDERS + CUSTOMERS.format(1) + "\n" + NAMED.format("name"))
    await idle.publish("customers", customers([0, 1]))
    async with Worker(idle.settings):
        await shop.names([0])
    await idle.publish("customers", [{"$delete": {"id": 0}}, *customers([2])])
    await compact_until(shop.kafka, "customers", lambda batches: b"0" not in keys_in(batches))
    config = {"cleanup.policy": policy, "delete.retention.ms": "100", "retention.ms": "-1"}
    await shop.kafka.configure("customers", config)
    # The second worker has only the copy to go by.
    for _ in range(2):
        async with Worker(idle.settings):
            assert await shop.names(range(3)) == [left, "name 1", "name 2"]
        shop.wipe_disk()


@pytest.mark.parametrize("kind", ["STREAM", "TABLE"])
async def test_a_lookup_sees_what_transforms_upstream_derive(idle, kind):
    count = 20_000 if kind == "STREAM" else 2_000
    await idle.deploy(sql=ORDERS + CUSTOMERS.format(3))
    await idle.publish("customers", customers(range(count)))
    await idle.publish("orders", [{"n": -1 - n, "c": n} for n in range(count)])
    await idle.deploy(
        sql=f"""CREATE STREAM mid (PRIMARY KEY (id)) AS SELECT ABS(id) AS id, name FROM customers;
        CREATE {kind} cust (PRIMARY KEY (id)) AS SELECT id, name FROM mid;
        {"-- weir.lookup: cust" * (kind == "STREAM")}
        CREATE STREAM named AS SELECT n, name FROM orders JOIN cust ON id = c"""
    )
    async with Worker(idle.settings), Worker(idle.settings):
        await idle.wait()
        status = await status_of(idle, "named")
        assert (status["written"], status["lookup_misses"], status["waits_for"]) == (count, 0, None)
        # One that is paused holds a lookup up only while it is behind.
        await idle.pause("mid")
        await idle.publish("orders", [{"n": -count - 1, "c": -1}, {"n": -count - 2, "c": None}])
        status = await until_status(idle, "named", lambda row: row["read"] == count + 2)
        assert status["lookup_misses"] == 1
        await idle.publish("customers", customers([count]))
        await idle.publish("orders", [{"n": -count - 3, "c": count}])
        await until_status(idle, "named", lambda row: row["waits_for"] == "mid, which is paused")
        assert (await idle.status()).faults == ["named can't go on: its lookup waits for mid, which is paused."]
        await idle.resume("mid")
        await idle.wait()
        assert (await status_of(idle, "named"))["written"] == count + 1


async def test_a_lookup_waits_for_no_window_and_no_deleted_transform(weir):
    timed = "WITH (time_column = 'seen', max_lateness = '1 minute')"
    await weir.deploy(
        sql=f"""{ORDERS}
        CREATE STREAM asked (id INT, seen TIMESTAMP) {timed}; CREATE STREAM paid (id INT, seen TIMESTAMP) {timed};
        CREATE STREAM unpaid (PRIMARY KEY (id)) AS SELECT a.id, 'unpaid' AS name FROM asked a
        LEFT JOIN paid p ON p.id = a.id AND p.seen BETWEEN a.seen AND a.seen + INTERVAL 1 HOUR WHERE p.id IS NULL;
        -- weir.lookup: unpaid
        CREATE STREAM named AS SELECT n, name FROM orders LEFT JOIN unpaid ON id = c"""
    )
    await weir.publish("asked", [{"id": 1, "seen": "2020-01-01T00:00:00"}])
    assert await Shop(weir).names([1]) == [None]
    await weir.pause("unpaid")
    await weir.publish("asked", [{"id": 2, "seen": "2020-01-01T00:00:00"}])
    await weir.publish("orders", [{"n": 1, "c": 2}])
    await until_status(weir, "named", lambda row: row["waits_for"] == "unpaid, which is paused")
    await weir.delete("unpaid")
    await until_status(weir, "named", lambda row: row["written"] == 2)


async def test_a_worker_that_was_away_gets_a_compacted_delete_from_the_copy(idle, tmp_path):
    shop, state = Shop(idle), idle.settings.home / "workers"
    await idle.deploy(sql=ORDERS + CUSTOMERS.format(1) + "\n" + NAMED.format("name"))
    await idle.publish("customers", customers([0, 1]))
    async with Worker(idle.settings):
        await shop.names([0])
    shutil.copytree(state, tmp_path / "earlier")
    await idle.publish("customers", [{"$delete": {"id": 0}}, *customers([2])])
    async with Worker(idle.settings):
        await shop.names([0])
    await compact_until(shop.kafka, "customers", lambda batches: b"0" not in keys_in(batches))
    await shop.kafka.configure("customers", {"cleanup.policy": "compact,delete", "retention.ms": "-1"})
    shop.wipe_disk()
    shutil.copytree(tmp_path / "earlier", state)
    async with Worker(idle.settings):
        assert await shop.names(range(3)) == [None, "name 1", "name 2"]


async def test_a_table_that_a_pause_completed_holds_no_lookup_up(idle, monkeypatch):
    await idle.deploy(
        sql=f"""{ORDERS} {CUSTOMERS.format(1)}
        CREATE TABLE cust (PRIMARY KEY (id)) AS SELECT id, name FROM customers;
        CREATE STREAM named AS SELECT n, name FROM orders JOIN cust ON id = c"""
    )
    await idle.publish("customers", customers([1]))
    with monkeypatch.context() as patched:
        patched.setattr(Copier, "turn", lambda *_: asyncio.Event().wait())
        async with Worker(idle.settings):
            await until_status(idle, "cust", lambda row: row["written"] == 1)
    await idle.pause("cust")
    assert (await status_of(idle, "cust"))["lag"] == 0
    await idle.publish("orders", [{"n": 0, "c": 1}])
    async with Worker(idle.settings):
        await until_status(idle, "named", lambda row: row["written"] == 1)
