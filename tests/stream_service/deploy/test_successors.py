"""A successor goes on from its predecessor's position, or is refused."""

import asyncio

import pytest

from stream_service import Worker
from tests.support.kafka import Kafka
from tests.support.pipeline import COPIED, NUMBERS, numbered, partitioned, sql_file
from tests.support.waiting import status_of, until_status
from transform_core.errors import Refused

pytestmark = pytest.mark.broker


def version(number):
    return f"CREATE STREAM copied AS SELECT n, {number} AS version FROM numbers"


async def test_resuming_under_load_loses_and_doubles_nothing(weir):
    kafka, done = Kafka(weir), asyncio.Event()

    async def load():
        n = 0
        async with kafka.producer(enable_idempotence=True) as producer:
            while not done.is_set():
                await producer.send_and_wait(kafka.topic("numbers"), b'{"n":%d}' % n, partition=n % 2)
                n += 1
        return n

    async def until_it_has_written():
        before = (await status_of(weir, "copied"))["written"]
        await until_status(weir, "copied", lambda row: row["written"] > before + 20)

    await weir.deploy(sql=partitioned(2) + version(0))
    loading = asyncio.create_task(load())
    for number in range(1, 5):
        await until_it_has_written()
        if number % 2 == 0:
            await weir.delete("copied")
        await weir.deploy(sql=version(number), resume=True)
    await until_it_has_written()
    done.set()
    total = await loading
    await weir.wait()

    rows = await kafka.rows("copied")
    assert [row["n"] for row in rows] == [*range(0, total, 2), *range(1, total, 2)]
    assert {row["version"] for row in rows} == set(range(5))
    for partition in range(2):
        versions = [row["version"] for row in rows if row["n"] % 2 == partition]
        assert versions == sorted(versions)


async def test_a_target_with_rows_needs_a_flag_and_an_empty_one_does_not(weir):
    await weir.deploy(sql=NUMBERS + version(0))
    await weir.delete("copied")
    await weir.deploy(sql=version(1))
    await weir.publish("numbers", numbered(2))
    await weir.wait()
    await weir.delete("copied")
    with pytest.raises(Refused, match=r"(?s)holds rows.*--resume"):
        await weir.deploy(sql=version(2))
    with pytest.raises(Refused, match="needs a key"):
        await weir.deploy(sql=version(2), rebuild=True)
    assert await Kafka(weir).column("copied", "version") == [1, 1]


async def test_an_invalid_successor_leaves_the_old_one_running(weir):
    await weir.deploy(sql=NUMBERS + version(0))
    with pytest.raises(Refused, match="would become"):
        await weir.deploy(sql=version("'text'"), resume=True)
    await weir.publish("numbers", numbered(1))
    assert list(await weir.query("copied", wait=True)) == [{"n": 0, "version": 0}]


async def test_a_position_is_handed_over_only_once(weir, tmp_path):
    kafka = Kafka(weir)
    await weir.deploy(sql_file(tmp_path, "mover", COPIED), sql=NUMBERS)
    await weir.publish("numbers", numbered(2))
    await weir.wait()
    await weir.deploy(sql_file(tmp_path, "mover", COPIED.replace("copied", "moved")), resume=True)
    with pytest.raises(Refused, match="took its position along"):
        await weir.deploy(sql_file(tmp_path, "heir", "INSERT INTO copied SELECT n FROM numbers"), resume=True)
    assert await kafka.rows("copied") == numbered(2)
    await weir.drop("copied")
    await weir.publish("numbers", numbered(2, 4))
    await weir.wait()
    assert await kafka.rows("moved") == numbered(2, 4)


async def test_a_replaced_source_is_read_from_its_own_start(idle, tmp_path):
    await idle.deploy(sql=NUMBERS)
    await idle.publish("numbers", numbered(3))
    await idle.deploy(sql_file(tmp_path, "copied", "-- weir.start: latest\n" + COPIED))
    await idle.delete("copied")
    await idle.drop("numbers")
    await idle.deploy(sql=NUMBERS + COPIED, resume=True)
    await idle.publish("numbers", numbered(10))
    async with Worker(idle.settings):
        await idle.wait()
    assert await Kafka(idle).rows("copied") == numbered(10)
