"""A task's position: its committed offset, and the counters that commit with it.

It is the offset of the transform's consumer group, where Kafka's own tools see it and can set it. Kafka forgets
that after some days without a commit, so each transaction also writes it to a compacted topic.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

import msgspec
from aiokafka import errors
from aiokafka.structs import OffsetAndMetadata, TopicPartition

from stream_service.catalog.models import Deployment
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.connection import check, retrying
from stream_service.kafka.pack import RecordBatch, pack
from stream_service.kafka.protocol import UNSTABLE, Unsettled, offset_fetch
from stream_service.kafka.reader import read_range
from stream_service.kafka.writer import Writer
from stream_service.kafka.records import POSITIONS, TARGET, Accepts, Send, Step, entries
from transform_core.errors import Stopped

FORMAT_VERSION = 1


class Position(msgspec.Struct, frozen=True, kw_only=True):
    version: int = FORMAT_VERSION
    offset: int = 0
    read: int = 0
    written: int = 0
    problems: int = 0
    skipped_tombstones: int = 0
    # The offset after the task's last committed record in its changelog.
    changelog_end: int = 0
    state_rows: int = 0
    state_bytes: int = 0
    # In microseconds, for a source of a join with a window.
    watermark: int | None = None
    # Whether a rebuild's differences are still to be written.
    rebuilding: bool = False
    # The offset in the problem topic up to which the task has retried its records, and what became of those.
    retried_to: int = 0
    retried: int = 0
    failed_again: int = 0
    outdated: int = 0

    def after(self, step: Step, state_bytes: int) -> Position:
        return Position(
            offset=step.position,
            read=self.read + step.read,
            written=self.written + sum(len(send) for send in step.sends if send.channel == TARGET),
            problems=self.problems + len(step.problems),
            skipped_tombstones=self.skipped_tombstones + step.skipped_tombstones,
            changelog_end=self.changelog_end,
            state_rows=self.state_rows + step.state_rows,
            state_bytes=state_bytes,
            watermark=self.watermark if step.watermark is None else step.watermark,
            rebuilding=self.rebuilding and not step.rebuilt,
            retried_to=step.retried_to or self.retried_to,
            retried=self.retried + step.retried,
            failed_again=self.failed_again + (len(step.problems) if step.retried else 0),
            outdated=self.outdated + step.outdated,
        )

    def with_changelog_at(self, end: int | None) -> Position:
        return msgspec.structs.replace(self, changelog_end=end) if end else self

    def having_retried(self, offset: int | None) -> Position:
        return msgspec.structs.replace(self, retried_to=max(self.retried_to, offset or 0))

    def short_of(self, end: int) -> int:
        return max(end - self.offset, int(self.rebuilding))

    def to_kafka(self) -> OffsetAndMetadata:
        return OffsetAndMetadata(self.offset, msgspec.json.encode(self).decode())


def lasting_copy(deployment: Deployment, partition: TopicPartition, position: Position) -> Iterator[RecordBatch]:
    """To be sent in the transaction that commits the position."""
    key, now = _key(deployment, partition), time.time_ns() // 1_000_000
    send = Send.of(POSITIONS, 0, [key], [msgspec.json.encode(position)], now)
    return pack(deployment.topic(POSITIONS), send, Accepts().record_bytes)


async def commit_position(
    writer: Writer, deployment: Deployment, partition: TopicPartition, position: Position
) -> None:
    """In a transaction of its own."""
    await writer.begin()
    await writer.send(lasting_copy(deployment, partition, position))
    await writer.commit(deployment.application_id, {partition: position.to_kafka()})


async def read_positions(
    cluster: Cluster, deployment: Deployment, partitions: Sequence[TopicPartition], *, stable: bool
) -> dict[TopicPartition, Position]:
    """For those of the partitions that have one.

    Whoever goes on from a position needs the `stable` one. A coordinator that has just restarted may otherwise
    answer with an earlier one, or none.
    """
    found = await _group_positions(cluster, deployment.application_id, partitions, stable)
    forgotten = [partition for partition in partitions if partition not in found]
    return found | (await _lasting_positions(cluster, deployment, forgotten, stable) if forgotten else {})


async def _lasting_positions(
    cluster: Cluster, deployment: Deployment, partitions: Sequence[TopicPartition], stable: bool
) -> dict[TopicPartition, Position]:
    topic = TopicPartition(deployment.topic(POSITIONS), 0)
    if not await cluster.topics([topic.topic]):
        return {}
    ends = await (cluster.written_ends([topic]) if stable else cluster.ends([topic], patience=0))
    notes: dict[bytes | None, bytes | None] = {}
    async for records in read_range(cluster, topic, 0, ends[topic]):
        notes |= {key: note for key, note, _ in entries(records)}
    return {each: _decoded(note) for each in partitions if (note := notes.get(_key(deployment, each)))}


def _key(deployment: Deployment, partition: TopicPartition) -> bytes:
    """By the topic's id, since a position means nothing in a namesake."""
    return f"{deployment.topic_ids.get(partition.topic)} {partition.partition}".encode()


async def _group_positions(
    cluster: Cluster, group: str, partitions: Sequence[TopicPartition], stable: bool
) -> dict[TopicPartition, Position]:
    wanted: dict[str, list[int]] = {}
    for topic, partition in partitions:
        wanted.setdefault(topic, []).append(partition)

    async def attempt() -> dict[TopicPartition, Position]:
        response = await cluster.send_to_coordinator(group, offset_fetch(group, wanted, stable))
        # A coordinator's error leaves the entries out, which mustn't pass for "no offset".
        check(response.error_code, group)
        rows = ((topic, row) for topic, own, _ in response.topics for row in own)
        answers = {TopicPartition(topic, at): (offset, note, code) for topic, (at, offset, _, note, code, _) in rows}
        if answers.keys() != set(partitions):
            raise errors.CoordinatorNotAvailableError(group)
        for *_, code in answers.values():
            if code == UNSTABLE:
                raise Unsettled(f"a transaction is hanging on the position of the group {group}")
            check(code, group)
        return {partition: _position(offset, note) for partition, (offset, note, _) in answers.items() if offset >= 0}

    return await retrying(cluster.client, attempt)


def _position(offset: int, note: str | None) -> Position:
    # An offset that an operator set with Kafka's own tools has no note.
    return msgspec.structs.replace(_decoded(note) if note else Position(), offset=offset)


def _decoded(note: str | bytes) -> Position:
    position = msgspec.json.decode(note, type=Position)
    if position.version > FORMAT_VERSION:
        raise Stopped("a newer Weir has worked on this transform.", "Upgrade Weir.")
    return position
