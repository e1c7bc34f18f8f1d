"""A rebuild can't write a row again once its source records have expired. This counts those rows, and refuses."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from aiokafka.structs import TopicPartition

from batch.stores.stores import Stores
from stream_service.catalog.models import Deployment
from stream_service.catalog.snapshot import Snapshot
from stream_service.deploy.succession import NewTransform
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.reader import read_range, read_topic
from stream_service.kafka.rebuild import read_target
from stream_service.kafka.tasks import progress_of
from stream_service.streaming.elect import Elect
from stream_service.streaming.plan import Plan
from stream_service.streaming.records import TARGET
from stream_service.streaming.simulation import Simulation
from stream_service.streaming.state.stores import RocksStore
from transform_core.errors import Refused
from transform_core.objects import Stream

# It is given an activity, and the fraction done.
OnProgress = Callable[[str, float], None]
# The offsets to read, from and up to.
Ranges = Mapping[TopicPartition, tuple[int, int]]


async def refuse_to_drop_expired(
    new: NewTransform, snapshot: Snapshot, cluster: Cluster, stores: Stores, progress: OnProgress
) -> None:
    old, target = new.predecessor, new.transform.target
    if old is None or not target.key or old.transform.target.id != target.id:
        return
    lost, sources = await cluster.lost(old.topic_ids), {source.topic for source in old.transform.sources}
    if not old.transform.table and target.topic in lost:
        return
    tasks = [each for each in await progress_of(cluster, old) if each.task.input.topic in sources - lost.keys()]
    earliest = await cluster.earliest([each.task.input for each in tasks])
    begun = {each.task.input: old.starts.get(each.task.name, 0) for each in tasks}
    gone = {each.topic for each in earliest if earliest[each] > begun[each]} | (sources & lost.keys())
    if not gone:
        return

    # The old statement, over what is left of what it has read, shows the rows that only expiry would change.
    is_same_input = sources == {source.topic for source in new.transform.sources} and sources.isdisjoint(lost)
    ranges: Ranges
    if is_same_input:
        plan, ranges = old.plan(), {each.task.input: (begun[each.task.input], each.position.offset) for each in tasks}
    else:
        await _require_filled_sources(new, snapshot, cluster)
        plan, ranges = new.plan, await _whole(cluster, new.transform.sources)
    # A lookup gives other values as time passes.
    by_value = is_same_input and not old.transform.lookups
    missing, total = await _compare(old, plan, ranges, by_value, cluster, stores, progress)
    if missing:
        cause = (
            f"--rebuild would {'delete or change' if by_value and plan.compiled.join else 'delete'} {missing:,} of the "
            f"{total:,} row(s) in {target.name}: their records have expired from {' and '.join(sorted(gone))}."
        )
        way_out = "To keep them, deploy it with a target of another name. To lose them, add --drop-expired."
        raise Refused(cause, way_out, new.place)


async def _require_filled_sources(new: NewTransform, snapshot: Snapshot, cluster: Cluster) -> None:
    for source in new.transform.sources:
        writer = snapshot.writer_of(source)
        if writer and any(each.position.rebuilding for each in await progress_of(cluster, writer)):
            cause = f"{source.name} is still being rebuilt, so {new.transform.target.name} would lose rows meanwhile."
            raise Refused(cause, "Try again once `weir status` no longer shows that.", new.place)


async def _whole(cluster: Cluster, sources: tuple[Stream, ...]) -> Ranges:
    counts = await cluster.partitions(source.topic for source in sources)
    ends = await cluster.ends([TopicPartition(topic, number) for topic in counts for number in range(counts[topic])])
    return {partition: (0, end) for partition, end in ends.items()}


async def _compare(
    old: Deployment,
    plan: Plan,
    ranges: Ranges,
    by_value: bool,
    cluster: Cluster,
    stores: Stores,
    progress: OnProgress,
) -> tuple[int, int]:
    """How many of the target's rows the plan doesn't give, and how many there are. All is held on disk."""
    transform, numbers = plan.compiled.transform, count()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="weir-rebuild-")))
        open_stores = stack.enter_context(ExitStack())
        thread = stack.enter_context(ThreadPoolExecutor(1))

        async def off_loop(function: Callable[..., Any], *arguments: object) -> Any:
            return await asyncio.get_running_loop().run_in_executor(thread, function, *arguments)

        def new_store() -> RocksStore:
            store = RocksStore(folder / str(next(numbers)))
            open_stores.callback(store.close)
            return store

        present, given = new_store(), new_store()
        for partition in range(old.partitions[TARGET]):
            await read_target(cluster, old, partition, stores, present, off_loop)

        # Without its table, nothing is written.
        plan = replace(plan, compiled=replace(plan.compiled, transform=transform.model_copy(update={"table": None})))
        streams = {stream.id: stream for stream in (*transform.streams_read, transform.target)}
        sources = {source.topic: source.id for source in transform.sources}
        counts = {name: max(1, sum(each.topic == topic for each in ranges)) for topic, name in sources.items()}
        simulation = await off_loop(lambda: Simulation(streams, [plan], counts, stores=stores, new_store=new_store))

        def collect() -> None:
            for records in simulation.take_records(transform.target.id):
                given.write(Elect.digests_of(records.keys.to_pylist(), records.values.to_pylist()))

        for looked_up in (each for each in transform.lookups if isinstance(each, Stream)):
            async for records, _ in read_topic(cluster, looked_up.topic):
                simulation.look_up(looked_up.id, records)
        for done, (partition, (start, end)) in enumerate(ranges.items()):
            async for records in read_range(cluster, partition, start, end):
                await off_loop(simulation.feed, sources[partition.topic], records)
                await off_loop(collect)
                progress("Counting rows of expired records", (done + records.end / end) / len(ranges))
        await off_loop(simulation.finish)
        await off_loop(collect)
        counted: tuple[int, int] = await off_loop(_count_missing, present, given, by_value)
        return counted


def _count_missing(present: RocksStore, given: RocksStore, by_value: bool) -> tuple[int, int]:
    missing = total = 0
    for key, digest in Elect.digests_in(present):
        (other,) = given.get_many([key])
        missing, total = missing + (other != digest if by_value else other is None), total + 1
    return missing, total
