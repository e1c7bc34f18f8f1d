"""Writes records in transactions."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress

from aiokafka.errors import IllegalOperation
from aiokafka.producer import sender
from aiokafka.structs import OffsetAndMetadata, TopicPartition

from stream_service.kafka.client import Producer
from stream_service.kafka.connection import REQUEST_SECONDS, Connection, close
from stream_service.kafka.pack import RecordBatch

_TRANSACTION_SECONDS = 60
_CLOSE_SECONDS = 2
# aiokafka's sequence numbers overflow at 2^31.
_RECORDS_PER_PRODUCER = 2**30

# A transaction can't begin until the last one's markers are written, which takes far less than aiokafka's 20 ms.
sender.BACKOFF_OVERRIDE = 0.003


class Writer:
    """After any error, close it and open another: an abort may never reach the broker."""

    def __init__(self, producer: Producer) -> None:
        self._producer = producer
        self._sent = 0

    @classmethod
    @asynccontextmanager
    async def open(
        cls, connection: Connection, transactional_id: str, seconds: int = _TRANSACTION_SECONDS
    ) -> AsyncIterator[Writer]:
        """Fences any earlier writer with this id, and settles its open transaction."""
        producer = Producer(
            connection.options, transactional_id=transactional_id, transaction_timeout_ms=seconds * 1000
        )
        try:
            await connection.reach(producer.client.bootstrap())
            async with asyncio.timeout(REQUEST_SECONDS):
                await producer._sender.start()
            yield cls(producer)
        finally:
            await _abandon(producer)

    @property
    def worn_out(self) -> bool:
        return self._sent > _RECORDS_PER_PRODUCER

    async def begin(self) -> None:
        with self._naming_the_cause():
            await self._producer.begin_transaction()

    async def send(self, batches: Iterable[RecordBatch]) -> dict[TopicPartition, int]:
        """The offset after the last record, by partition."""
        # The producer retries for ever, so each batch gets a deadline.
        async with asyncio.timeout(REQUEST_SECONDS) as deadline:
            deliveries = []
            try:
                for batch in batches:
                    topic, partition = batch.partition
                    self._sent += batch.count
                    with self._naming_the_cause():
                        deliveries.append((batch, await self._producer.send_batch(batch, topic, partition=partition)))
                    deadline.reschedule(asyncio.get_running_loop().time() + REQUEST_SECONDS)
                # A commit would succeed even after a failed delivery.
                return {b.partition: (await delivery).offset + b.count for b, delivery in deliveries}
            finally:
                for _, delivery in deliveries:
                    _ = delivery.cancel() or delivery.cancelled() or delivery.exception()

    async def commit(self, group: str = "", offsets: Mapping[TopicPartition, OffsetAndMetadata] | None = None) -> None:
        async with asyncio.timeout(REQUEST_SECONDS):
            with self._naming_the_cause():
                if offsets:
                    await self._producer.send_offsets_to_transaction(offsets, group)
                await self._producer.commit_transaction()

    async def abort(self) -> None:
        """Best effort: otherwise the broker aborts it when it times out, or when this id is next used."""
        with suppress(Exception):
            await asyncio.wait_for(self._producer.abort_transaction(), _CLOSE_SECONDS)

    @contextmanager
    def _naming_the_cause(self) -> Iterator[None]:
        """Once a transaction has failed in the background, aiokafka takes the next call for a mistake of ours."""
        try:
            yield
        except (IllegalOperation, AssertionError):
            outcome = self._producer._txn_manager._transaction_waiter
            if outcome and outcome.done():
                outcome.result()
            raise


async def fence(connection: Connection, transactional_id: str) -> None:
    async with Writer.open(connection, transactional_id):
        pass


async def _abandon(producer: Producer) -> None:
    """Stops at once. `producer.stop()` would flush, and its tasks retry for ever while the broker is away."""

    async def refuse(*_: object, **__: object) -> None:
        raise asyncio.CancelledError

    producer.client.send = producer.client.ready = refuse  # type: ignore[method-assign]
    producer._closed = True
    task = producer._sender.sender_task
    if task is not None:
        task.remove_done_callback(producer._sender._fail_all)
        task.cancel()
        await asyncio.wait([task], timeout=_CLOSE_SECONDS)
        _ = not task.done() or task.cancelled() or task.exception()
    await close(producer.client)
