"""Commits a task's steps in order, each in one transaction, while the next one is being evaluated."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from aiokafka.structs import TopicPartition

from stream_service.catalog.models import Deployment
from stream_service.runtime.changelog import Changelog, OffLoop
from stream_service.kafka.pack import RecordBatch, pack
from stream_service.runtime.positions import Position, lasting_copy
from stream_service.runtime.tasks import Task
from stream_service.runtime.topic_checks import CheckTopics, TopicFault
from stream_service.kafka.writer import Writer
from stream_service.kafka.records import PROBLEMS, TARGET, Accepts, Send, Step, Steps
from stream_service.state.state import State
from transform_core.errors import Unavailable

_OVERDUE_SECONDS = 1


@dataclass(frozen=True)
class _Prepared:
    step: Step
    batches: list[RecordBatch]
    state_bytes: int = 0


@dataclass
class Committer:
    deployment: Deployment
    task: Task
    writer: Writer
    position: Position
    target: Accepts
    state: State
    changelog: Changelog | None
    off_loop: OffLoop
    check_topics: CheckTopics
    committed_at: float = 0.0
    _ends: dict[TopicPartition, int] = field(default_factory=dict)
    _under_way: asyncio.Task[None] | None = None

    async def submit(self, steps: Steps) -> None:
        """Returns while the last step is still committing."""
        try:
            while prepared := await self.off_loop(self._prepare, steps):
                await self.finish()
                self._under_way = asyncio.create_task(self._commit(prepared))
        except BaseException:
            # A suspended operator holds a cursor, which would keep the store open.
            await asyncio.shield(self.off_loop(steps.close))
            raise

    async def finish(self) -> None:
        """A commit under way is finished even when the task is cancelled, so that it blocks no reader."""
        if self._under_way is None:
            return
        try:
            while not (await asyncio.wait([self._under_way], timeout=_OVERDUE_SECONDS))[0]:
                # The producer would wait for a deleted topic to come back.
                with suppress(Unavailable):
                    await self.check_topics(False)
            self._under_way.result()
        except TopicFault:
            self._under_way.cancel()
            await asyncio.wait([self._under_way])
            await self.writer.abort()
            raise
        finally:
            if self._under_way.done():
                self._under_way = None

    async def _commit(self, prepared: _Prepared) -> None:
        position = self.position.after(prepared.step, prepared.state_bytes)
        if self.changelog and any(batch.partition == self.changelog.partition for batch in prepared.batches):
            # The lasting copy is sent before the true end is known. This tells a local copy that lacks the step.
            position = position.with_changelog_at(position.changelog_end + 1)
        await self.writer.begin()
        ends = await self.writer.send([*prepared.batches, *lasting_copy(self.deployment, self.task.input, position)])
        await self._check_destinations(ends)
        changelog_end = ends.get(self.changelog.partition) if self.changelog else None
        position = position.with_changelog_at(changelog_end)
        await self.writer.commit(self.deployment.application_id, {self.task.input: position.to_kafka()})
        self.position, self.committed_at = position, time.monotonic()
        if self.changelog:
            await self.off_loop(self.changelog.settle, self.state, changelog_end)

    async def _check_destinations(self, ends: dict[TopicPartition, int]) -> None:
        """Records go to a topic by its name, and a namesake takes them. Offsets that have risen speak against one."""
        is_in_doubt = any(end <= self._ends.get(partition, end) for partition, end in ends.items())
        self._ends |= ends
        await self.check_topics(is_in_doubt)

    def _prepare(self, steps: Steps) -> _Prepared | None:
        step = next(steps, None)
        if step is None:
            return None
        now = time.time_ns() // 1_000_000
        problems = Send.of(PROBLEMS, 0, None, [problem.encode() for problem in step.problems], now)
        batches: list[RecordBatch] = []
        for send in (*step.sends, problems):
            most = self.target.record_bytes if send.channel == TARGET else Accepts().record_bytes
            batches += pack(self.deployment.topic(send.channel), send, most)
        if self.changelog is None:
            return _Prepared(step, batches)
        writes, (topic, partition) = self.state.seal(), self.changelog.partition
        changes = Send.of(topic, partition, list(writes), list(writes.values()), now)
        return _Prepared(step, [*batches, *pack(topic, changes, Accepts().record_bytes)], self.changelog.store.size())
