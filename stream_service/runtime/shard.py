"""The transaction loop: a task's output, problem records, state and position commit together, or not at all."""

from __future__ import annotations

import asyncio
import shutil
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from aiokafka.structs import TopicPartition

from batch.stores.stores import Stores
from stream_service.catalog.catalog import Catalog
from stream_service.catalog.models import Deployment, topic_safe
from stream_service.runtime import stop_conditions as halts
from stream_service.runtime import rebuild
from stream_service.runtime.changelog import Changelog
from stream_service.kafka.cluster import Cluster
from stream_service.runtime.commits import Committer
from stream_service.kafka.connection import Connection
from stream_service.runtime.lookups import Lookups
from stream_service.kafka.reader import OutOfRange, PartitionReader
from stream_service.runtime.retry import retry_problems
from stream_service.runtime.table_sink import drain, keep_copying
from stream_service.runtime.tasks import Task
from stream_service.runtime.topic_checks import TopicWatch
from stream_service.kafka.writer import Writer
from stream_service.runtime.exchange import ROW_BYTES
from stream_service.operators.materialize import Elect
from stream_service.planner.plan import Plan, Stage
from stream_service.kafka.records import CANDIDATES, SINK, TARGET, Operator, Records, Step, Surroundings
from stream_service.state.state import State
from stream_service.state.stores import MemoryStore, RocksStore

_WAIT_MS = 5_000
# While time, or a rebuild, can move on without a record.
_SHORT_WAIT_MS = 500
# Kafka's own tools show only an offset that has been committed in the last few days.
_REFRESH_SECONDS = 3600
_PURGE_SECONDS = 3


@dataclass(frozen=True)
class Host:
    """What a worker lends a transform's tasks."""

    connection: Connection
    catalog: Catalog
    # One thread for each transform, so that a slow one holds up no other.
    thread: Executor
    state_folder: Path
    stores: Stores
    topics: TopicWatch

    async def off_loop(self, function: Callable[..., Any], *arguments: object) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self.thread, function, *arguments)


async def run_task(
    host: Host, deployment: Deployment, plan: Plan, lookups: Lookups, task: Task, on_ready: Callable[[], None]
) -> None:
    """Runs until it is cancelled or anything fails. What wasn't committed is then discarded with it."""
    async with AsyncExitStack() as stack:
        # Fence the previous owner first, or it could still commit past the offset we read.
        writer = await stack.enter_async_context(Writer.open(host.connection, deployment.transactional_id(task.name)))
        # A delete or pause fences too, so one that came before our fence is only seen here.
        if deployment not in (await asyncio.to_thread(host.catalog.snapshot)).live.values():
            return
        cluster = await stack.enter_async_context(Cluster.open(host.connection))
        check_topics = partial(host.topics.check, cluster)
        await check_topics(True)
        if task.channel == SINK:
            await keep_copying(cluster, deployment, host.stores, writer, host.topics, on_ready)
            return
        stage = next(stage for stage in plan.stages if stage.channel == task.channel)
        retried_to = (await asyncio.to_thread(host.catalog.started_tasks, deployment.application_id)).get(task.name)
        position = (await halts.find_position(cluster, deployment, task, retried_to is not None)).having_retried(
            retried_to
        )

        state, changelog = State(MemoryStore()), None
        if stage.stateful:
            partition = TopicPartition(deployment.changelog(task.channel), task.input.partition)
            changelog = Changelog(partition, host.state_folder / topic_safe(task.name))
            # Not awaited, so that no cancellation can skip it. The thread does it before the task's next start.
            stack.callback(host.thread.submit, changelog.close)
            async with halts.only_as_owner(writer, deployment, task, lambda: position):
                state = await changelog.restore(cluster, position.changelog_end, host.off_loop)
        target = await cluster.accepts(deployment.topic(TARGET))
        target = replace(target, record_bytes=ROW_BYTES) if deployment.transform.table else target
        surroundings = Surroundings(task.input.partition, deployment.partitions, state, target, position.watermark)
        operator = await host.off_loop(stage.build, surroundings)

        committer = Committer(deployment, task, writer, position, target, state, changelog, host.off_loop, check_topics)
        await stack.enter_async_context(halts.only_as_owner(writer, deployment, task, lambda: committer.position))
        stack.push_async_callback(committer.finish)
        await committer.submit(step for step in [Step(position.offset)])
        await committer.finish()
        on_ready()

        if stage.source and position.retried_to < deployment.retry_until:
            if deployment.transform.lookups:
                await lookups.refresh(cluster, host.off_loop, check_topics)
            await retry_problems(cluster, stage.source, operator, committer)
        if retried_to != committer.position.retried_to:
            await asyncio.to_thread(
                host.catalog.mark_started, deployment.application_id, task.name, committer.position.retried_to
            )
        loop = _Loop(host, cluster, stage, operator, committer, lookups)
        if position.rebuilding:
            await loop.rebuild()
        while not writer.worn_out:
            await loop.turn(_WAIT_MS if loop.idle_ms is None else _SHORT_WAIT_MS)


class _Loop:
    def __init__(
        self, host: Host, cluster: Cluster, stage: Stage, operator: Operator, committer: Committer, lookups: Lookups
    ) -> None:
        self._host = host
        self._lookups = lookups
        self._cluster = cluster
        self._operator = operator
        self._committer = committer
        self._deployment, self._task = committer.deployment, committer.task
        self._reader = PartitionReader(
            cluster, self._task.input, committer.position.offset, partial(committer.check_topics, True)
        )
        self._is_internal = stage.source is None
        self._purged = (0, 0.0)
        self._busy_at = time.time_ns() // 1_000_000
        self.idle_ms = stage.source.idle_timeout_ms if stage.source and stage.timed else None

    async def turn(self, wait_ms: int) -> None:
        """Fetches, evaluates and commits one batch."""
        committer, before = self._committer, self._reader.position
        try:
            records = await self._reader.read(wait_ms)
        except OutOfRange:
            raise await halts.out_of_range(self._cluster, self._deployment, self._task, before) from None
        await committer.check_topics(False)
        now, records = time.monotonic(), replace(records, clock=self._idle_clock(records))
        if records.end > before or records.clock or now - committer.committed_at > _REFRESH_SECONDS:
            if (
                self._deployment.transform.lookups
                and (len(records) or records.clock)
                and self._task.channel != CANDIDATES
            ):
                await self._lookups.refresh(self._cluster, self._host.off_loop, committer.check_topics)
            if halts.may_pause(self._deployment):
                steps = halts.until_problem(self._operator, committer.state, records, self._deployment, self._task)
            else:
                steps = self._operator.process(records)
            await committer.submit(steps)
        # Under a backlog, the next batch is evaluated while this one commits.
        if not self._reader.behind:
            await committer.finish()
        read = committer.position.offset
        if self._is_internal and read > self._purged[0] and now - self._purged[1] > _PURGE_SECONDS:
            await self._cluster.purge(self._task.input, read)
            self._purged = (read, now)

    def _idle_clock(self, fetched: Records) -> int | None:
        """The time up to which the partition is known to have been silent, once that has lasted for its timeout."""
        drained_at = self._reader.drained_at
        if len(fetched) or drained_at is None:
            self._busy_at = time.time_ns() // 1_000_000
            return None
        return drained_at if self.idle_ms is not None and drained_at - self._busy_at >= self.idle_ms else None

    async def rebuild(self) -> None:
        host, elect = self._host, self._operator
        assert isinstance(elect, Elect)
        elect.quiet = True
        snapshot = await asyncio.to_thread(host.catalog.snapshot)
        end = asyncio.create_task(
            rebuild.end_of_reread(host.connection, snapshot, self._deployment, self._task, host.stores)
        )
        try:
            while not end.done() or self._reader.position < end.result():
                await self.turn(_SHORT_WAIT_MS)
        finally:
            end.cancel()
        partition = self._task.input.partition
        folder = host.state_folder / f"rebuild-{partition}"
        present: RocksStore = await host.off_loop(RocksStore, folder)
        try:
            await host.off_loop(present.clear)
            # A rebuild that was cut short has written some of its differences.
            await drain(self._cluster, self._deployment, host.stores)
            await rebuild.read_target(self._cluster, self._deployment, partition, host.stores, present, host.off_loop)
            await self._committer.submit(elect.reconcile(present, self._reader.position))
            await self._committer.finish()
        finally:
            await host.off_loop(present.close)
            shutil.rmtree(folder, ignore_errors=True)
