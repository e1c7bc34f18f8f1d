"""A shard's loop: its output, problem records, state and positions commit together, or not at all."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial

from aiokafka.structs import TopicPartition

from stream_service.catalog.assignments import Assignment
from stream_service.catalog.models import Deployment
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.fetch import OutOfRange
from stream_service.kafka.reader import Reader, read_together
from stream_service.kafka.records import TopicLimits
from stream_service.operators.calc import ROW_BYTES
from stream_service.planner.channels import CHANGELOG, MATERIALIZE, SINK, TARGET, is_exchange
from stream_service.planner.plan import Plan
from stream_service.runtime import rebuild, stop_conditions
from stream_service.runtime.changelog import Changelog
from stream_service.runtime.commits import Committer
from stream_service.runtime.dataflow import Dataflow, Placement, Step
from stream_service.runtime.debezium.backfill import backfill
from stream_service.runtime.fencing import open_shard
from stream_service.runtime.host import Host
from stream_service.runtime.inputs import IdleTimeout, open_readers
from stream_service.runtime.lookups import Lookups
from stream_service.runtime.missed_deletes import MissedDeletes
from stream_service.runtime.positions import Position
from stream_service.runtime.retry import retry_problems
from stream_service.runtime.stop_conditions import Pauses
from stream_service.runtime.tasks import Task, tasks_of
from stream_service.runtime.topic_checks import TopicWatch
from stream_service.state.stores import MemoryStore, RocksStore

_WAIT_MS = 5_000
# While time, a drain or a rebuild can move on without a record.
_SHORT_WAIT_MS = 500
# Kafka's own tools show only an offset that has been committed in the last few days.
_RENEW_SECONDS = 3600
_CHORES_SECONDS = 3
# How often idle partitions' watermarks are committed while that closes nothing, or nothing that this shard knows of.
_IDLE_SECONDS, _IDLE_SECONDS_AMONG_SHARDS = 5, 1


async def run_shard(
    host: Host,
    deployment: Deployment,
    plan: Plan,
    lookups: Lookups,
    assignment: Assignment,
    on_ready: Callable[[], None],
) -> None:
    """Runs until it is cancelled or anything fails. What wasn't committed is then discarded with it."""
    async with AsyncExitStack() as stack:
        cluster = await stack.enter_async_context(Cluster.open(host.connection))
        writer = await stack.enter_async_context(open_shard(cluster, host.catalog, assignment, host.worker))
        # A delete or pause fences too, so one that came before our id was opened is only seen here.
        if deployment not in (await asyncio.to_thread(host.catalog.snapshot)).live.values():
            return
        check_topics = partial(TopicWatch(deployment, host.catalog).check, cluster)
        await check_topics(True)

        own, all_tasks = assignment.partitions_of(host.worker), await tasks_of(cluster, deployment)
        stop_conditions.check_partitions(deployment, all_tasks)
        tasks = [task for task in all_tasks if task.input.partition in own and task.channel != SINK]
        if not tasks:
            # Its partitions are those of a predecessor's source, which had more.
            await asyncio.sleep(_CHORES_SECONDS)
            return
        started = await asyncio.to_thread(host.catalog.started_tasks, deployment.application_id)
        positions = await stop_conditions.find_positions(cluster, deployment, tasks, started)
        await stack.enter_async_context(stop_conditions.only_as_owner(writer, deployment, positions))

        changelog = await _restore(host, cluster, deployment, own, positions, stack) if deployment.operators else None
        limits = await _target_limits(cluster, deployment)
        store = changelog.store if changelog else MemoryStore()
        placement, pauses = (
            Placement(deployment.partitions, own, deployment.state_numbers, store, limits, deployment.truncates),
            Pauses(deployment),
        )
        dataflow = await host.off_loop(Dataflow, plan, placement, pauses.on)
        committer = Committer(host, deployment, writer, dataflow, positions, limits, changelog, check_topics)
        stack.push_async_callback(committer.finish)
        readers = open_readers(cluster, deployment, positions, partial(check_topics, True), host.resources.fetches)
        for reader in readers.values():
            stack.callback(reader.close)
        await committer.renew()
        on_ready()
        await _Loop(cluster, plan, committer, readers, lookups, pauses, len(assignment.workers) == 1).run(
            started, all_tasks
        )


async def _restore(
    host: Host,
    cluster: Cluster,
    deployment: Deployment,
    own: Collection[int],
    positions: Mapping[Task, Position],
    stack: AsyncExitStack,
) -> Changelog:
    opening = host.thread.submit(RocksStore, host.state_folder / "store", host.resources.state_bytes)
    # Not awaited, so that no cancellation can skip it. The thread does it before the shard's next start.
    stack.callback(host.thread.submit, lambda: None if opening.exception() else opening.result().close())
    changelog = Changelog(
        deployment.topic(CHANGELOG), await asyncio.shield(asyncio.wrap_future(opening)), host.off_loop
    )
    least_ends = {partition: 0 for partition in sorted(own) if partition < deployment.state_partitions}
    for task, position in positions.items():
        if position.changelog_end:
            least_ends[task.input.partition] = max(least_ends[task.input.partition], position.changelog_end)
    await changelog.restore(cluster, least_ends)
    return changelog


async def _target_limits(cluster: Cluster, deployment: Deployment) -> TopicLimits:
    limits = await cluster.limits(deployment.topic(TARGET))
    return replace(limits, record_bytes=ROW_BYTES) if deployment.transform.table else limits


class _Loop:
    def __init__(
        self,
        cluster: Cluster,
        plan: Plan,
        committer: Committer,
        readers: Mapping[str, Reader],
        lookups: Lookups,
        pauses: Pauses,
        is_alone: bool,
    ) -> None:
        self._cluster, self._plan, self._committer, self._lookups, self._pauses = (
            cluster,
            plan,
            committer,
            lookups,
            pauses,
        )
        self._host, self._deployment, self._dataflow = committer.host, committer.deployment, committer.dataflow
        self._all_readers = readers
        self._is_alone = is_alone
        # Without other shards, nothing more comes through an exchange's topic once that is drained.
        self._readers = {name: reader for name, reader in readers.items() if not (is_alone and is_exchange(name))}
        timeouts = {node.id: node.stream.idle_timeout_ms for node in plan.sources if node.timed}
        self._idle = {channel: IdleTimeout(timeout) for channel, timeout in timeouts.items() if timeout is not None}
        self._missed = MissedDeletes(cluster, committer, {n.id: n.stream for n in plan.sources if n.stream.key})
        self._clocked_at = dict.fromkeys(self._idle, 0.0)
        self._took_records_at = 0.0
        self._purged: dict[TopicPartition, int] = {}

    async def run(self, started: Mapping[str, int], all_tasks: list[Task]) -> None:
        """Until a source gains partitions."""
        positions = self._committer.positions
        rebuilding = [task for task, position in positions.items() if position.rebuilding]
        if rebuilding:
            self._dataflow.silence(task.input.partition for task in rebuilding)
        await backfill(self._cluster, self._plan, self._committer)
        await self._recover()
        for channel in self._all_readers.keys() - self._readers.keys():
            self._all_readers[channel].close()
        await self._retry(started)
        if rebuilding:
            await self._rebuild(rebuilding)
        while await tasks_of(self._cluster, self._deployment) == all_tasks:
            chores_at = time.monotonic() + _CHORES_SECONDS
            while time.monotonic() < chores_at:
                await self._turn(self._readers, _SHORT_WAIT_MS if self._idle else _WAIT_MS)
            await self._purge()
            if time.monotonic() - self._committer.renewed_at > _RENEW_SECONDS:
                await self._committer.renew()

    async def _recover(self) -> None:
        """Drains the exchanges' topics, and finishes the work that an earlier shard left."""
        for channel in self._dataflow.recover():
            if reader := self._all_readers.get(channel):
                ends = await self._cluster.written_ends([TopicPartition(reader.topic, p) for p in reader.positions])
                while any(reader.positions[each.partition] < end for each, end in ends.items()):
                    await self._turn({channel: reader}, _SHORT_WAIT_MS)
        await self._run_steps()
        await self._committer.finish()

    async def _retry(self, started: Mapping[str, int]) -> None:
        committer, streams = self._committer, {node.id: node.stream for node in self._plan.sources}
        for task, position in list(committer.positions.items()):
            if task.channel in streams and position.retried_to < self._deployment.retry_until:
                await self._refresh_lookups()
                with self._pauses.suspended():
                    await retry_problems(self._cluster, streams[task.channel], task, committer)
        now = {task.name: position.retried_to for task, position in committer.positions.items()}
        if news := {name: retried_to for name, retried_to in now.items() if started.get(name) != retried_to}:
            await asyncio.to_thread(self._host.catalog.mark_started, self._deployment.application_id, news)

    async def _rebuild(self, tasks: list[Task]) -> None:
        reread = asyncio.create_task(rebuild.ends_of_reread(self._host, self._deployment, tasks))
        positions = self._all_readers[MATERIALIZE].positions
        try:
            while not reread.done() or any(positions[each.partition] < end for each, end in reread.result().items()):
                await self._turn(self._readers, _SHORT_WAIT_MS)
        finally:
            reread.cancel()
        await rebuild.write_differences(self._cluster, self._committer, tasks)

    async def _turn(self, readers: Mapping[str, Reader], wait_ms: int) -> None:
        """Fetches, evaluates and commits one batch."""
        committer = self._committer
        # Under a backlog, the next batch is evaluated while the last one commits.
        if not any(reader.behind for reader in readers.values()):
            await committer.finish()
            await self._host.resources.pace.gather(self._took_records_at)
        try:
            fetched = await read_together(list(readers.values()), wait_ms)
        except OutOfRange as error:
            channel, partition = (
                next(name for name in readers if readers[name].topic == error.partition.topic),
                error.partition,
            )
            offset = readers[channel].positions[partition.partition]
            raise await stop_conditions.out_of_range(
                self._cluster, self._deployment, Task(channel, partition), offset
            ) from None
        now = time.monotonic()
        await committer.check_topics(False)
        for channel, records in zip(readers, fetched, strict=True):
            await self._missed.before(channel, records)
            clocks = self._idle[channel].clocks(records) if channel in self._idle else {}
            if records.ends or (clocks and self._is_time_to_advance(channel, clocks, now)):
                self._dataflow.push(channel, records, clocks)
                self._took_records_at = self._clocked_at[channel] = now
        await self._run_steps()
        await self._pause_after(await self._missed.mend())

    def _is_time_to_advance(self, channel: str, clocks: Mapping[int, int], now: float) -> bool:
        is_due = now - self._clocked_at[channel] > (_IDLE_SECONDS if self._is_alone else _IDLE_SECONDS_AMONG_SHARDS)
        return is_due or self._dataflow.would_close(channel, clocks)

    async def _run_steps(self) -> None:
        if not self._dataflow.is_busy:
            return
        await self._refresh_lookups()
        await self._pause_after(await self._committer.submit(self._dataflow.steps(), ends_with_work=True))

    async def _pause_after(self, last: Step | None) -> None:
        if last and last.pause:
            await self._committer.finish()
            raise self._pauses.paused(last.pause)

    async def _refresh_lookups(self) -> None:
        if self._deployment.transform.lookups:
            await self._lookups.refresh(self._cluster, self._host.off_loop, self._committer.check_topics)

    async def _purge(self) -> None:
        """Frees what has been read of the exchanges' topics."""
        read = {task.input: at.offset for task, at in self._committer.positions.items() if is_exchange(task.channel)}
        if news := {partition: offset for partition, offset in read.items() if offset > self._purged.get(partition, 0)}:
            await self._cluster.purge(news)
            self._purged |= news
