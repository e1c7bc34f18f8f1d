"""A position is exact, and is kept for good."""

import asyncio

import pytest
from aiokafka import TopicPartition

from stream_service import Worker
from stream_service.catalog.catalog import Catalog
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.connection import Connection
from stream_service.kafka.writer import Writer
from stream_service.runtime.positions import Position, offsets_of, read_positions
from tests.support.advice import follow
from tests.support.kafka import Kafka, fact, internal_topic
from tests.support.pipeline import COPIED, HOT, NUMBERS, READINGS, numbered, partitioned, reading
from tests.support.waiting import status_of, until_state
from transform_core.errors import Refused

pytestmark = pytest.mark.broker


async def test_a_stable_position_is_the_one_after_the_transaction_under_way(idle):
    await idle.deploy(sql=NUMBERS + COPIED)
    partition, connection = TopicPartition(Kafka(idle).topic("numbers"), 0), Connection.find(idle.settings)
    deployment = Catalog(idle.settings).snapshot().deployment("copied")
    group = deployment.application_id
    async with Cluster.open(connection) as cluster, Writer.open(cluster, group) as writer:
        await writer.send_offsets(group, offsets_of({partition: Position(offset=7)}))
        stable = asyncio.create_task(read_positions(cluster, deployment, [partition], stable=True))
        assert await read_positions(cluster, deployment, [partition], stable=False) == {}
        await writer.commit()
        assert await stable == {partition: Position(offset=7)}


@pytest.mark.parametrize("away", ["paused", "deleted", "killed"])
async def test_a_position_outlasts_its_consumer_group(idle, serve, away):
    kafka = Kafka(idle)
    await idle.deploy(sql=partitioned(2) + COPIED)
    await idle.publish("numbers", numbered(4))
    group = await fact(idle, "copied", "consumer group")
    if away == "killed":
        worker = serve(idle.settings)
        await worker.ready()
        await idle.wait()
        worker.kill()
    else:
        async with Worker(idle.settings):
            await idle.wait()
            await (idle.pause if away == "paused" else idle.delete)("copied")
    await kafka.forget_group(group)

    await idle.publish("numbers", numbered(4, 8))
    await (idle.deploy(sql=COPIED, resume=True) if away == "deleted" else idle.resume("copied"))
    assert (await status_of(idle, "copied"))["read"] == 4
    async with Worker(idle.settings):
        await idle.wait()
    assert sorted(await kafka.column("copied", "n")) == list(range(8))


async def test_state_goes_on_from_a_position_that_kafka_forgot(weir):
    kafka = Kafka(weir)
    await weir.deploy(sql=READINGS + HOT)
    await weir.publish("readings", [reading("a", 35), reading("b", 36)])
    await weir.wait()
    await weir.pause("hot")
    await kafka.forget_group(await fact(weir, "hot", "consumer group"))
    await weir.publish("readings", [reading("a", 5)])
    await weir.resume("hot")
    await weir.wait()
    assert await kafka.log("hot") == {"a": [reading("a", 35), None], "b": [reading("b", 36)]}


async def test_with_both_copies_of_its_position_gone_it_stops(weir):
    kafka = Kafka(weir)
    await weir.deploy(sql=NUMBERS + COPIED)
    await kafka.produce("numbers", numbered(3))
    await weir.wait()
    await weir.pause("copied")
    await kafka.forget_group(await fact(weir, "copied", "consumer group"))
    await kafka.delete(await internal_topic(weir, "copied", "positions"))

    with pytest.raises(Refused, match="positions no longer exists") as refused:
        await weir.resume("copied")
    await kafka.produce("numbers", numbered(3, 4))
    await follow(str(refused.value), weir)
    reason = (await until_state(weir, "copied", "stopped"))["reason"]
    assert "Records may then be written twice" in reason
    assert await kafka.rows("copied") == numbered(3)
    await follow(reason, weir)
    await weir.wait()
    assert await kafka.rows("copied") == numbered(3) + numbered(4)


async def test_an_earlier_position_from_a_coordinator_that_has_restarted_repeats_nothing(idle):
    await idle.deploy(sql=NUMBERS + COPIED)
    partition, group = TopicPartition(Kafka(idle).topic("numbers"), 0), await fact(idle, "copied", "consumer group")
    await idle.publish("numbers", numbered(5))
    async with Worker(idle.settings):
        await idle.wait()
    async with Cluster.open(Connection.find(idle.settings)) as cluster, Writer.open(cluster, group) as writer:
        await writer.commit(group, offsets_of({partition: Position(offset=2, read=2, written=2)}))
    await idle.publish("numbers", numbered(5, 7))
    async with Worker(idle.settings):
        await idle.wait()
    assert await Kafka(idle).rows("copied") == numbered(7)
    assert (await status_of(idle, "copied"))["read"] == 7
