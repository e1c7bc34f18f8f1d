"""A stream that has inherited its time column follows its writer: its readers' windows close though it is silent.

It can't follow the clock, as an idle source does. Its writer may be behind, or may still hold an earlier window.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from aiokafka.structs import TopicPartition

from stream_service.catalog.catalog import Catalog
from stream_service.catalog.models import Deployment
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.records import Records
from stream_service.planner.plan import Plan
from stream_service.runtime.tasks import catch_up, positions_of, tasks_of
from transform_core.errors import Stopped, WeirError
from transform_core.objects import Stream
from transform_core.plan.derive_frontiers import Frontiers
from transform_core.sql.frontier import NEVER, FrontierProgram

_POLL_SECONDS, _KEPT = 1, 4


def target_clock(plan: Plan) -> Callable[[int], int]:
    """From the least watermark of a transform's sources, the event time that its target has reached."""
    target, rows = plan.compiled.transform.target, plan.compiled.plan
    slot = next(
        (slot for slot, c in zip(rows.slots, target.columns, strict=True) if c.name == target.time_column), None
    )
    if slot is None or not (frontier := Frontiers().of(rows).get(slot)):
        return lambda _: NEVER
    at = FrontierProgram(frontier.at).at
    return lambda watermark: (
        NEVER if (reached := at(watermark)) <= NEVER else reached + (target.max_lateness_ms or 0) * 1000
    )


class UpstreamTime:
    """For one source. Times are in microseconds, by partition."""

    def __init__(self, cluster: Cluster, catalog: Catalog, stream: Stream) -> None:
        self._cluster, self._catalog, self._stream = cluster, catalog, stream
        # What the stream has reached, and since when all its records before that are committed, in milliseconds.
        self._reached: list[tuple[Mapping[int, int], int]] = []
        self._fault: Stopped | None = None
        self._writers: dict[str, tuple[Deployment, Plan, Callable[[int], int]]] = {}
        # For the sources at the start of the chain: each partition's end, and since when it has had that.
        self._ends: dict[TopicPartition, tuple[int, int]] = {}

    def clocks(self, fetched: Records) -> dict[int, int]:
        """As `IdleTimeout.clocks`."""
        if self._fault:
            raise self._fault
        return {
            partition: reached[partition]
            for reached, since in self._reached
            for partition, drained_at in fetched.drained_at.items()
            if drained_at > since and partition in reached
        }

    async def follow(self) -> None:
        while True:
            # Whatever is wrong with a transform upstream is reported by that one.
            with suppress(WeirError):
                reached = await self._reached_by(self._stream)
                # A fetch that waits was asked for before the latest of these.
                self._reached = [*self._reached[-_KEPT:], (reached, _now_ms())]
            await asyncio.sleep(_POLL_SECONDS)

    async def _reached_by(self, stream: Stream) -> Mapping[int, int]:
        """For each partition of which that is known. All its records before that time are committed on return."""
        if not stream.is_time_inherited:
            return await self._idle(stream)
        writer = (await asyncio.to_thread(self._catalog.snapshot)).writer_of(stream)
        if writer is None or not writer.is_migrated:
            return {}
        if self._writers.get(stream.id, (None,))[0] != writer:
            plan = await asyncio.to_thread(writer.plan)
            self._writers[stream.id] = writer, plan, target_clock(plan)
        (_, plan, clock), tasks = self._writers[stream.id], await tasks_of(self._cluster, writer)
        count = len(await self._cluster.partitions_of(stream.topic))
        if not plan.schemas and len(tasks) > count:
            cause = (
                f"{stream.name} has fewer partitions than its source, so its records are no longer in order of time."
            )
            self._fault = Stopped(
                cause, f"Write {writer.name}'s rows to a new stream, and have this transform read that."
            )
        if timed := {source.id for source in plan.sources if source.timed}:
            positions = await positions_of(self._cluster, writer, [task for task in tasks if task.channel in timed])
            watermark = min(NEVER if each.watermark is None else each.watermark for each in positions.values())
            reached = dict.fromkeys(range(count), clock(watermark))
        else:
            is_alike = len(plan.sources) == 1 and len(tasks) == count and clock(0) > NEVER
            reached = dict(await self._reached_by(plan.sources[0].stream)) if is_alike else {}
        async for _ in catch_up(self._cluster, writer, tasks if reached else []):
            await asyncio.sleep(_POLL_SECONDS / 5)
            if not (await asyncio.to_thread(self._catalog.snapshot)).has(writer):
                return {}
        return reached

    async def _idle(self, stream: Stream) -> dict[int, int]:
        if stream.idle_timeout_ms is None:
            return {}
        asked_at = _now_ms()
        ends = await self._cluster.written_ends(await self._cluster.partitions_of(stream.topic))
        self._ends |= {each: (end, _now_ms()) for each, end in ends.items() if self._ends.get(each, (-1,))[0] != end}
        return {
            each.partition: asked_at * 1000 for each in ends if asked_at - self._ends[each][1] >= stream.idle_timeout_ms
        }


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
