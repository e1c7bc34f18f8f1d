"""Plain aiokafka clients, which share no code with Weir's reader and writer."""

import asyncio
import json
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.protocol.admin import DeleteGroupsRequest

from tests.support.waiting import DEADLINE_SECONDS, until


class Kafka:
    """A workspace's cluster. Topics are named without the workspace's topic prefix."""

    def __init__(self, workspace, address=None):
        self.address = address or workspace.settings.kafka
        self._prefix = workspace.settings.topic_prefix

    def topic(self, name):
        return name if name.startswith(self._prefix) else self._prefix + name

    def producer(self, **options):
        return AIOKafkaProducer(bootstrap_servers=self.address, **options)

    @asynccontextmanager
    async def admin(self):
        admin = AIOKafkaAdminClient(bootstrap_servers=self.address)
        await admin.start()
        try:
            yield admin
        finally:
            await admin.close()

    async def produce(self, name, values, *, partition=0, key=None, timestamp_ms=None, **options):
        """A dict is sent as JSON; bytes and None as they are. `options` are the producer's."""
        async with self.producer(**options) as producer:
            encoded = (json.dumps(value).encode() if isinstance(value, dict) else value for value in values)
            sent = [await producer.send(self.topic(name), value, key, partition, timestamp_ms) for value in encoded]
            await asyncio.gather(*sent)

    async def records(self, name, isolation="read_committed"):
        """By partition and offset, all that is written so far. It waits for open transactions to end."""
        ends, found = await self.ends(name), []
        options = {"isolation_level": isolation, "auto_offset_reset": "earliest", "fetch_max_wait_ms": 20}
        async with AIOKafkaConsumer(bootstrap_servers=self.address, **options) as consumer:
            consumer.assign(list(ends))
            async with asyncio.timeout(DEADLINE_SECONDS):
                while any([await consumer.position(partition) < end for partition, end in ends.items()]):
                    for records in (await consumer.getmany(timeout_ms=20)).values():
                        found += records
        return sorted(found, key=lambda record: (record.partition, record.offset))

    async def rows(self, name, isolation="read_committed"):
        return [record.value and json.loads(record.value) for record in await self.records(name, isolation)]

    async def log(self, name):
        """By key, a keyed topic's rows in order, with None for a tombstone."""
        found = {}
        for record in await self.records(name):
            found.setdefault(record.key.decode(), []).append(record.value and json.loads(record.value))
        return found

    async def current(self, name):
        return {key: rows[-1] for key, rows in (await self.log(name)).items() if rows[-1]}

    async def starts(self, name):
        partitions = list(await self.ends(name))
        async with AIOKafkaConsumer(bootstrap_servers=self.address) as consumer:
            return await consumer.beginning_offsets(partitions)

    async def column(self, name, column):
        return [row[column] for row in await self.rows(name)]

    async def ends(self, name):
        """By partition, with markers and uncommitted records."""
        partitions = [TopicPartition(self.topic(name), number) for number in range(await self.partitions(name))]
        assert partitions, f"there is no topic {name}"
        async with AIOKafkaConsumer(bootstrap_servers=self.address) as consumer:
            return await consumer.end_offsets(partitions)

    async def partitions(self, name):
        async with self.admin() as admin:
            found = [topic for topic in await admin.describe_topics() if topic["topic"] == self.topic(name)]
        return len(found[0]["partitions"]) if found else 0

    async def topics(self):
        async with self.admin() as admin:
            topics = await admin.list_topics()
        return {topic.removeprefix(self._prefix) for topic in topics if topic.startswith(self._prefix)}

    async def create(self, name, partitions=1, config=None, replicas=1):
        async with self.admin() as admin:
            await admin.create_topics([NewTopic(self.topic(name), partitions, replicas, topic_configs=config)])
        await self._until_partitions(name, partitions)

    async def grow(self, name, partitions):
        async with self.admin() as admin:
            await admin.create_partitions({self.topic(name): NewPartitions(partitions)})
        await self._until_partitions(name, partitions)

    async def delete(self, name):
        async with self.admin() as admin:
            await admin.delete_topics([self.topic(name)])
        await self._until_partitions(name, 0)

    async def replace(self, name, partitions=1, config=None):
        """With a namesake."""
        await self.delete(name)
        await self.create(name, partitions, config)

    async def config(self, name):
        async with self.admin() as admin:
            (response,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, self.topic(name))])
        return {setting: value for setting, value, *_ in response.resources[0][-1]}

    async def configure(self, name, config):
        """Replaces all of its own settings."""
        async with self.admin() as admin:
            await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, self.topic(name), config)])

        async def is_set():
            return config.items() <= (await self.config(name)).items()

        await until(is_set)

    async def forget_group(self, group):
        """As Kafka does after a week without a commit."""
        async with self.producer() as producer:
            coordinator = await producer.client.coordinator_lookup(0, group)
            response = await producer.client.send(coordinator, DeleteGroupsRequest([group]))
        assert response.results[0][1] == 0, response

    async def expire(self, name, before, partition=0):
        async with self.admin() as admin:
            await admin.delete_records({TopicPartition(self.topic(name), partition): RecordsToDelete(before)})

    async def _until_partitions(self, name, count):
        async def reached():
            return await self.partitions(name) == count

        await until(reached)


async def fact(workspace, transform, label):
    """From `weir show`, such as the "problem topic" or the "consumer group"."""
    return (await workspace.show(transform))[-1].facts[label]


async def internal_topic(workspace, transform, suffix):
    return f"{await fact(workspace, transform, 'consumer group')}.{suffix}"
