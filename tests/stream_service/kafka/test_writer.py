import pytest
from aiokafka import TopicPartition
from aiokafka.structs import OffsetAndMetadata

from stream_service.kafka.cluster import Cluster
from stream_service.kafka.connection import Connection
from stream_service.kafka.pack import pack
from stream_service.kafka.records import Send
from stream_service.kafka.writer import Writer, fence
from tests.support.kafka import Kafka
from tests.support.pipeline import NUMBERS
from transform_core.errors import Unavailable

pytestmark = pytest.mark.broker


async def test_every_call_of_a_fenced_writer_says_that_it_is_fenced(idle):
    await idle.deploy(sql=NUMBERS)
    topic, connection = Kafka(idle).topic("numbers"), Connection.find(idle.settings)
    async with Cluster.open(connection) as cluster, Writer.open(cluster, topic) as writer:

        def send():
            return writer.send(pack(topic, Send.of(topic, 0, None, [b"{}"], 0), 1000))

        def commit_a_position():
            return writer.commit(topic, {TopicPartition(topic, 0): OffsetAndMetadata(1, "")})

        await send()
        await fence(cluster, topic)
        for call in (send, commit_a_position, writer.commit):
            with pytest.raises(Unavailable, match="ProducerFenced"):
                await call()
    assert await Kafka(idle).rows("numbers") == []
