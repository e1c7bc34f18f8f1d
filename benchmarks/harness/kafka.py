"""Creates, writes and reads topics through aiokafka's public interface, so that none of Weir's code checks Weir."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import for_code
from murmurhash2 import murmurhash2

_BATCH_BYTES = 256 * 1024
_FETCH_BYTES = 1024 * 1024
_REQUEST_MS = 120_000
_SLICE = 250_000
_JAVA_PARTITIONER_SEED = 0x9747B28C


class Topic(NamedTuple):
    address: str
    name: str
    partitions: int

    @property
    def all_partitions(self) -> list[TopicPartition]:
        return [TopicPartition(self.name, number) for number in range(self.partitions)]


class Fetched(NamedTuple):
    keys: list[bytes | None]
    values: list[bytes | None]
    # The offset of the last of them, in each partition that has one.
    last_offsets: dict[int, int]


class Publisher:
    """Places a record by its key, as Java's producer does. Those without one take the partitions in turn."""

    def __init__(self, producer: AIOKafkaProducer, topic: Topic) -> None:
        self._producer, self._topic = producer, topic
        self._turn = 0

    async def send(self, keys: pa.ChunkedArray, values: pa.ChunkedArray, timestamps: list[int] | None = None) -> None:
        times = timestamps or [time.time_ns() // 1_000_000] * len(values)
        for partition, records in self._by_partition(keys.to_pylist(), values.to_pylist(), times).items():
            batch = self._producer.create_batch()
            for key, value, timestamp in records:
                if batch.append(timestamp=timestamp, key=key, value=value) is None:
                    await self._producer.send_batch(batch, self._topic.name, partition=partition)
                    batch = self._producer.create_batch()
                    batch.append(timestamp=timestamp, key=key, value=value)
            await self._producer.send_batch(batch, self._topic.name, partition=partition)

    def _by_partition(self, keys: list[bytes | None], values: list[bytes], times: list[int]) -> dict[int, list[tuple]]:
        placed: dict[int, list[tuple]] = {}
        for turn, record in enumerate(zip(keys, values, times, strict=True), self._turn):
            number = turn if record[0] is None else murmurhash2(record[0], _JAVA_PARTITIONER_SEED) & 0x7FFFFFFF
            placed.setdefault(number % self._topic.partitions, []).append(record)
        self._turn += len(values)
        return placed


async def create(configs: Mapping[Topic, Mapping[str, str]]) -> None:
    async with admin_client(next(iter(configs)).address) as admin:
        topics = [NewTopic(topic.name, topic.partitions, 1, topic_configs=own) for topic, own in configs.items()]
        for name, code, *_ in (await admin.create_topics(topics, _REQUEST_MS)).topic_errors:
            if code:
                raise for_code(code)(name)
        while not {topic.name for topic in configs} <= set(await admin.list_topics()):
            await asyncio.sleep(0.05)
    # A partition has an end only once the broker serves it.
    for topic in configs:
        async with watching(topic) as ends:
            await ends()


async def delete_all(address: str) -> None:
    async with admin_client(address) as admin:
        names = [name for name in await admin.list_topics() if not name.startswith("__")]
        await admin.delete_topics(names, _REQUEST_MS)


@asynccontextmanager
async def publishing(topic: Topic) -> AsyncIterator[Publisher]:
    async with _producer(topic, enable_idempotence=True) as producer:
        await producer.partitions_for(topic.name)
        yield Publisher(producer, topic)


async def load(
    topic: Topic, keys: pa.ChunkedArray, values: pa.ChunkedArray, timestamps: list[int] | None = None
) -> None:
    """In one transaction, so that the records all appear as this returns."""
    options = {"transactional_id": f"{topic.name}-loader", "transaction_timeout_ms": 900_000}
    async with _producer(topic, **options) as producer, producer.transaction():
        publisher = Publisher(producer, topic)
        for start in range(0, len(values), _SLICE):
            part = slice(start, start + _SLICE)
            await publisher.send(keys[part], values[part], timestamps and timestamps[part])


@asynccontextmanager
async def watching(topic: Topic) -> AsyncIterator[Callable[[], Awaitable[np.ndarray]]]:
    """Gives a function that asks where the committed records of each partition end."""
    async with _consumer(topic) as consumer:
        partitions = topic.all_partitions

        async def ends() -> np.ndarray:
            found = await consumer.end_offsets(partitions)
            return np.array([found[partition] for partition in partitions])

        yield ends


async def read(topic: Topic, starts: Sequence[int], ends: Sequence[int]) -> AsyncIterator[Fetched]:
    """The committed records between two offsets of each partition."""
    async with _consumer(topic) as consumer:
        _assign(consumer, topic, starts)
        while unread := [p for p in topic.all_partitions if await consumer.position(p) < ends[p.partition]]:
            found = await consumer.getmany(*unread, timeout_ms=100)
            yield _fetched([r for r in records if r.offset < ends[p.partition]] for p, records in found.items())


async def follow(topic: Topic) -> AsyncIterator[Fetched]:
    """Every record, as soon as it is committed."""
    async with _consumer(topic) as consumer:
        _assign(consumer, topic, [0] * topic.partitions)
        while True:
            if found := await consumer.getmany(timeout_ms=1000):
                yield _fetched(found.values())


def _fetched(partitions: Iterable[list]) -> Fetched:
    fetched = Fetched([], [], {})
    for records in filter(None, partitions):
        fetched.keys.extend([record.key for record in records])
        fetched.values.extend([record.value for record in records])
        fetched.last_offsets[records[-1].partition] = records[-1].offset
    return fetched


def _assign(consumer: AIOKafkaConsumer, topic: Topic, starts: Sequence[int]) -> None:
    consumer.assign(topic.all_partitions)
    for partition, start in zip(topic.all_partitions, starts, strict=True):
        consumer.seek(partition, int(start))


def _consumer(topic: Topic) -> AIOKafkaConsumer:
    return AIOKafkaConsumer(
        bootstrap_servers=topic.address,
        isolation_level="read_committed",
        max_partition_fetch_bytes=_FETCH_BYTES,
        fetch_max_bytes=16 * _FETCH_BYTES,
        fetch_max_wait_ms=100,
        request_timeout_ms=_REQUEST_MS,
    )


def _producer(topic: Topic, **options: object) -> AIOKafkaProducer:
    return AIOKafkaProducer(
        bootstrap_servers=topic.address, max_batch_size=_BATCH_BYTES, request_timeout_ms=_REQUEST_MS, **options
    )


@asynccontextmanager
async def admin_client(address: str) -> AsyncIterator[AIOKafkaAdminClient]:
    admin = AIOKafkaAdminClient(bootstrap_servers=address, request_timeout_ms=_REQUEST_MS)
    await admin.start()
    try:
        yield admin
    finally:
        await admin.close()
