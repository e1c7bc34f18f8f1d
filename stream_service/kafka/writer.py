"""Writes records in transactions.

aiokafka's producer has a queue, futures and a timer for each partition, which cost more than evaluating the records
when a transaction touches dozens. So this sends its requests itself, one for each broker.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from aiokafka import errors
from aiokafka.protocol import transaction
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.structs import OffsetAndMetadata, TopicPartition

from stream_service.kafka.cluster import Cluster
from stream_service.kafka.connection import REQUEST_SECONDS, check, retrying
from stream_service.kafka.pack import RecordBatch
from transform_core.limits import MIB

T = TypeVar("T")

_TRANSACTION_SECONDS = 60
_ABORT_SECONDS = 2
# A transaction can't begin until the last one's markers are written.
_MARKERS_SECONDS = 0.003
_REQUEST_BYTES = 8 * MIB
_ALL_REPLICAS = -1
_GROUP, _TRANSACTION = 0, 1
_NOT_ATTEMPTED = errors.OperationNotAttempted.errno
_PRODUCER_FENCED = 90
_FENCED = (errors.InvalidProducerEpoch.errno, _PRODUCER_FENCED)


class Writer:
    """A transaction begins with the first `send` after the last one's end. After any error, open another writer."""

    def __init__(self, cluster: Cluster, transactional_id: str) -> None:
        self._cluster, self._client, self._id = cluster, cluster.client, transactional_id
        self._producer = (-1, -1)
        self._coordinators: dict[tuple[int, str], int] = {}
        self._sequences: defaultdict[TopicPartition, int] = defaultdict(int)
        # Those in the open transaction.
        self._partitions: set[TopicPartition] = set()
        self._has_offsets = False

    @classmethod
    @asynccontextmanager
    async def open(
        cls, cluster: Cluster, transactional_id: str, seconds: int = _TRANSACTION_SECONDS
    ) -> AsyncIterator[Writer]:
        """Fences any earlier writer with this id, and settles its open transaction."""
        writer = cls(cluster, transactional_id)
        response = await writer._ask(transaction.InitProducerIdRequest(transactional_id, seconds * 1000))
        writer._producer = response.producer_id, response.producer_epoch
        yield writer

    async def send(self, batches: Iterable[RecordBatch]) -> dict[TopicPartition, int]:
        """The offset after the last record, by partition."""
        queues: defaultdict[TopicPartition, deque[RecordBatch]] = defaultdict(deque)
        for batch in batches:
            queues[batch.partition].append(batch)
        if new := queues.keys() - self._partitions:
            topics = by_topic((partition, partition.partition) for partition in new)
            await self._ask(transaction.AddPartitionsToTxnRequest(self._id, *self._producer, topics))
            self._partitions |= new
        ends: dict[TopicPartition, int] = {}
        while queues:
            await retrying(self._client, lambda: self._produce_once(queues, ends))
        return ends

    async def send_offsets(self, group: str, offsets: Mapping[TopicPartition, OffsetAndMetadata]) -> None:
        await self._ask(transaction.AddOffsetsToTxnRequest(self._id, *self._producer, group))
        self._has_offsets = True
        topics = by_topic((partition, (partition.partition, *offset)) for partition, offset in offsets.items())
        await self._ask(transaction.TxnOffsetCommitRequest(self._id, group, *self._producer, topics), group)

    async def commit(self, group: str = "", offsets: Mapping[TopicPartition, OffsetAndMetadata] | None = None) -> None:
        if offsets:
            await self.send_offsets(group, offsets)
        if self._partitions or self._has_offsets:
            await self._ask(transaction.EndTxnRequest(self._id, *self._producer, True))
        self._partitions, self._has_offsets = set(), False

    async def abort(self) -> None:
        """Best effort: otherwise the broker aborts it when it times out, or when this id is next used."""
        with suppress(Exception):
            async with asyncio.timeout(_ABORT_SECONDS):
                await self._ask(transaction.EndTxnRequest(self._id, *self._producer, False))

    async def _produce_once(
        self, queues: dict[TopicPartition, deque[RecordBatch]], ends: dict[TopicPartition, int]
    ) -> None:
        """Sends each partition's next batch. The broker knows one that is sent again by its sequence number."""

        async def produce(leader: int, batches: Sequence[tuple[TopicPartition, tuple[int, bytearray]]]) -> None:
            request = ProduceRequest(self._id, _ALL_REPLICAS, REQUEST_SECONDS * 1000, by_topic(batches))
            answers = [
                (topic, *own[:3]) for topic, each in (await self._client.send(leader, request)).topics for own in each
            ]
            for topic, number, _, offset in (answer for answer in answers if not answer[2]):
                partition = TopicPartition(topic, number)
                count = queues[partition].popleft().count
                ends[partition] = offset + count
                self._sequences[partition] = (self._sequences[partition] + count) % 2**31
                if not queues[partition]:
                    del queues[partition]
            for topic, _, code, _ in answers:
                _check(code, topic)

        requests: defaultdict[int, list[tuple[TopicPartition, tuple[int, bytearray]]]] = defaultdict(list)
        size = 0
        for partition, queue in queues.items():
            if size < _REQUEST_BYTES:
                built = queue[0].build(*self._producer, self._sequences[partition])
                requests[self._cluster.leader(partition)].append((partition, (partition.partition, built)))
                size += len(built)
        await _all_of([partial(produce, *own) for own in requests.items()])

    async def _ask(self, request: Any, group: str | None = None) -> Any:
        """Of the transaction's coordinator, or of the group's."""
        key = (_TRANSACTION, self._id) if group is None else (_GROUP, group)

        async def attempt() -> Any:
            # It is put back only once it has answered well.
            coordinator = self._coordinators.pop(key, None)
            coordinator = await self._client.coordinator_lookup(*key) if coordinator is None else coordinator
            async with asyncio.timeout(REQUEST_SECONDS):
                response = await self._client.send(coordinator, request)
                while errors.ConcurrentTransactions.errno in (codes := _codes_in(response)):
                    await asyncio.sleep(_MARKERS_SECONDS)
                    response = await self._client.send(coordinator, request)
            for code in sorted(codes, key=lambda code: code == _NOT_ATTEMPTED):
                _check(code, self._id)
            self._coordinators[key] = coordinator
            return response

        return await retrying(self._client, attempt)


async def fence(cluster: Cluster, transactional_id: str) -> None:
    async with Writer.open(cluster, transactional_id):
        pass


def by_topic(items: Iterable[tuple[TopicPartition, T]]) -> list[tuple[str, list[T]]]:
    topics: defaultdict[str, list[T]] = defaultdict(list)
    for partition, item in items:
        topics[partition.topic].append(item)
    return list(topics.items())


async def _all_of(calls: Sequence[Callable[[], Awaitable[None]]]) -> None:
    """Raises the first failure, but only once all have ended."""
    if len(calls) == 1:
        return await calls[0]()
    for outcome in await asyncio.gather(*(call() for call in calls), return_exceptions=True):
        if outcome is not None:
            raise outcome
    return None


def _codes_in(response: Any) -> set[int]:
    if hasattr(response, "error_code"):
        return {response.error_code}
    return {code for _, partitions in response.errors for _, code in partitions}


def _check(code: int, subject: str) -> None:
    if code in _FENCED:
        raise errors.ProducerFenced
    check(code, subject)
