"""Gives a source task its own problem records again. How far it has got commits with their output."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

import numpy as np
from aiokafka.structs import TopicPartition

from stream_service.kafka.cluster import Cluster
from stream_service.runtime.commits import Committer
from stream_service.kafka.reader import read_range
from stream_service.runtime.problems import Problem, decode_problem
from stream_service.kafka.records import PROBLEMS, Operator, Records, Step, Steps
from transform_core.formats.stream import StreamCodec
from transform_core.objects import Stream

# A problem record, and its offset in the problem topic.
Stored = tuple[int, Problem]

_GONE = "it wasn't retried, because its key has left the source topic"


async def retry_problems(cluster: Cluster, source: Stream, operator: Operator, committer: Committer) -> None:
    codec, position, until = StreamCodec(source), committer.position.offset, committer.deployment.retry_until
    latest = await _latest_offsets(cluster, codec, committer) if source.key else {}
    async for stored in _own_problems(cluster, committer):
        keys = await committer.off_loop(_keys, codec, _records(stored, position))
        # None where the source no longer has the key, so that a later delete can't be ruled out.
        is_current = [
            key is None or (latest[key] == problem.offset if key in latest else None)
            for key, (_, problem) in zip(keys, stored, strict=True)
        ]
        await committer.submit(_steps(operator, stored, is_current, position))
    await committer.submit(step for step in [Step(position, retried_to=until)])
    await committer.finish()


def _steps(operator: Operator, stored: Sequence[Stored], is_current: Sequence[bool | None], position: int) -> Steps:
    current = [index for index, wanted in enumerate(is_current) if wanted]
    fed = passed = 0
    for step in operator.process(_records([stored[index] for index in current], position)):
        fed += step.read
        reached = current[fed] if fed < len(current) else len(stored)
        gone = [stored[index][1] for index in range(passed, reached) if is_current[index] is None]
        step.problems += [replace(each, reason=f"{_GONE}: {each.reason}", retryable=False) for each in gone]
        step.retried, step.retried_to = step.read + len(gone), stored[reached - 1][0] + 1
        yield replace(step, position=position, read=0, outdated=reached - passed - step.retried)
        passed = reached


async def _own_problems(cluster: Cluster, committer: Committer) -> AsyncIterator[list[Stored]]:
    deployment, own = committer.deployment, committer.task.input
    partition = TopicPartition(deployment.topic(PROBLEMS), 0)

    def pick(records: Records) -> list[Stored]:
        found = zip(records.offsets.tolist(), map(decode_problem, records.values.to_pylist()), strict=True)
        return [(offset, p) for offset, p in found if p and p.retryable and (p.topic, p.partition) == own]

    async for records in read_range(cluster, partition, committer.position.retried_to, deployment.retry_until):
        if stored := await committer.off_loop(pick, records):
            yield stored


async def _latest_offsets(cluster: Cluster, codec: StreamCodec, committer: Committer) -> dict[bytes | None, int]:
    """For each key with a problem: its last record that the task has read, if compaction has left one."""
    wanted: set[bytes | None] = set()
    first = end = committer.position.offset
    async for stored in _own_problems(cluster, committer):
        wanted.update(await committer.off_loop(_keys, codec, _records(stored, end)))
        first = min(first, *(problem.offset for _, problem in stored))
    latest: dict[bytes | None, int] = {}
    async for records in read_range(cluster, committer.task.input, first, end):
        keys = await committer.off_loop(_keys, codec, records)
        latest |= {key: offset for key, offset in zip(keys, records.offsets.tolist(), strict=True) if key in wanted}
    return latest


def _keys(codec: StreamCodec, records: Records) -> list[bytes | None]:
    keys = codec.decode(records.keys, records.values).keys if codec.keys and len(records) else None
    return [None] * len(records) if keys is None else list(keys.to_pylist())


def _records(stored: Sequence[Stored], end: int) -> Records:
    found = [problem for _, problem in stored]
    topic, partition = (found[0].topic, found[0].partition) if found else ("", 0)
    records = Records.of(topic, partition, [(p.key, p.value, p.timestamp) for p in found], 0)
    return replace(records, offsets=np.array([p.offset for p in found], np.int64), end=end)
