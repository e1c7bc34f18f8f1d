import pytest
from aiokafka import TopicPartition
from aiokafka.errors import ProducerFenced

from stream_service.kafka.connection import Connection
from stream_service.kafka.pack import pack
from stream_service.kafka.positions import Position
from stream_service.kafka.writer import Writer, fence
from stream_service.streaming.records import Send
from tests.support.kafka import Kafka
from tests.support.pipeline import NUMBERS

pytestmark = pytest.mark.broker


async def test_every_call_of_a_fenced_writer_says_that_it_is_fenced(idle):
    await idle.deploy(sql=NUMBERS)
    topic, connection = Kafka(idle).topic("numbers"), Connection.find(idle.settings)
    async with Writer.open(connection, topic) as writer:

        def send():
            return writer.send(pack(topic, Send.of(topic, 0, None, [b"{}"], 0), 1000))

        def commit_a_position():
            return writer.commit(topic, {TopicPartition(topic, 0): Position(offset=1).to_kafka()})

        await writer.begin()
        await fence(connection, topic)
        for call in (send, send, commit_a_position, writer.commit, writer.begin):
            with pytest.raises(ProducerFenced):
                await call()
