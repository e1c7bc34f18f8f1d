"""Carries a deploy out: topics first, then one catalog commit that activates it all."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from graphlib import TopologicalSorter

from aiokafka.structs import TopicPartition

from stream_service.catalog.catalog import Catalog
from stream_service.catalog.claims import claimed_stores
from stream_service.catalog.models import Deployment, Entry, StoredStream, footprint_of, task_name, topic_safe
from stream_service.catalog.snapshot import Snapshot
from stream_service.deploy.lifecycle import clear_away
from stream_service.deploy.rules import Changes
from stream_service.deploy.succession import NewTransform, Succession
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.sink import drain
from stream_service.kafka.tasks import fence_tasks
from stream_service.kafka.topics import Config, internal_topics, stream_config
from stream_service.settings import Settings
from stream_service.streaming.plan import plan_transform
from stream_service.streaming.records import PROBLEMS, source_channel
from transform_core.errors import Unavailable, WeirError


async def apply(
    changes: Changes,
    how: Succession,
    more: Sequence[Entry],
    snapshot: Snapshot,
    catalog: Catalog,
    cluster: Cluster,
    settings: Settings,
) -> None:
    """`more` is saved in the same commit."""
    streams = snapshot.streams | {stream.id: stream for stream in changes.new_streams}
    existing = await cluster.partitions(stream.topic for stream in streams.values())
    counts = _partition_counts(changes, {name: existing[s.topic] for name, s in streams.items() if s.topic in existing})
    topics = {s.topic: (counts[s.id], stream_config(s)) for s in changes.new_streams if s.topic not in existing}
    stored = [StoredStream(stream=stream, created_topic=stream.topic in topics) for stream in changes.new_streams]

    deployments = [
        await _deployment(new, how, counts, existing, cluster, settings.prefix) for new in changes.transforms
    ]
    internal = {topic: spec for deployment in deployments for topic, spec in internal_topics(deployment).items()}
    inherited = await cluster.partitions(internal)
    topics |= {topic: spec for topic, spec in internal.items() if topic not in inherited}
    succeeded = [
        new.predecessor for new in changes.transforms if new.predecessor and new.predecessor.state != "retired"
    ]
    retired = [old.model_copy(update={"state": "retired", "handed_over": how == "resume"}) for old in succeeded]

    created = await _create(cluster, topics)
    try:
        await asyncio.to_thread(catalog.commit, snapshot, [*more, *stored, *retired, *deployments])
    except WeirError:
        # A deploy that won the race may have adopted these topics, and a lost connection may hide a commit.
        in_use = {stream.topic for stream in catalog.snapshot().streams.values()}
        in_use |= {topic for old in catalog.snapshot().deployments for topic in internal_topics(old)}
        await cluster.delete([topic for topic in created if topic not in in_use])
        raise
    for new, deployment in zip(changes.transforms, deployments, strict=True):
        was, topic = new.predecessor and new.predecessor.transform.options, deployment.topic(PROBLEMS)
        if topic in inherited and was and was.problem_retention != new.transform.options.problem_retention:
            await cluster.configure(topic, internal[topic][1])
    for old in retired:
        await fence_tasks(cluster, old)
        await drain(cluster, old, claimed_stores(catalog, settings))
        await clear_away(cluster, old)


def _partition_counts(changes: Changes, existing: Mapping[str, int]) -> dict[str, int]:
    """By stream id. A new topic has as many as are declared, or as its transform's source, or one."""
    counts = dict(existing)
    writers = {new.transform.target.id: new.transform for new in changes.transforms}
    for stream in changes.new_streams:
        counts.setdefault(stream.id, stream.partitions or (0 if stream.id in writers else 1))
    needs = {name: [source.id for source in transform.sources] for name, transform in writers.items()}
    for transform in (writers[name] for name in TopologicalSorter(needs).static_order() if name in writers):
        if transform.table:
            counts[transform.target.id] = 1
        for stream in (*transform.sources, transform.target):
            if stream.id not in counts:
                raise Unavailable(
                    f"the topic {stream.topic} no longer exists.", f"Drop {stream.name}, and deploy it again."
                )
        counts[transform.target.id] = counts[transform.target.id] or max(1, *(counts[s.id] for s in transform.sources))
    return counts


async def _deployment(
    new: NewTransform,
    how: Succession,
    counts: Mapping[str, int],
    existing: Mapping[str, int],
    cluster: Cluster,
    prefix: str,
) -> Deployment:
    transform, identity = new.transform, secrets.token_hex(6)
    # Sharing the old one's group and transactional ids hands its position over, and fences it, in one move.
    resumed = new.predecessor if how == "resume" else None
    starts = dict(resumed.starts) if resumed else {}
    for source in transform.sources:
        channel = source_channel(source)
        if resumed and channel in resumed.partitions and resumed.topic(channel) == source.topic in existing:
            continue
        # A source that was dropped and defined again has other offsets.
        starts = {task: offset for task, offset in starts.items() if task.rpartition("-")[0] != channel}
        if source.topic in existing:
            partitions = [TopicPartition(source.topic, partition) for partition in range(existing[source.topic])]
            offsets = await (cluster.ends if transform.options.start == "latest" else cluster.earliest)(partitions)
            starts |= {task_name(channel, partition.partition): offset for partition, offset in offsets.items()}
    rebuilds = how == "rebuild" and new.predecessor is not None
    # Only an election holds every row, as a comparison with the target needs.
    plan = plan_transform(new.plan.compiled, elects=True) if rebuilds else new.plan
    return Deployment(
        id=identity,
        transform=transform,
        footprint=footprint_of(plan.compiled),
        lineage=resumed.lineage if resumed else f"{prefix}{topic_safe(transform.id)}.{identity}",
        partitions=plan.partitions(counts),
        stateful=plan.stateful,
        rebuilds=rebuilds,
        other_spaces=resumed.other_spaces if resumed else frozenset(),
        starts=starts,
        deployed_at=datetime.now(UTC),
    )


async def _create(cluster: Cluster, topics: Mapping[str, tuple[int, Config]]) -> list[str]:
    created: list[str] = []
    try:
        for topic, (partitions, config) in topics.items():
            await cluster.create(topic, partitions, config)
            created.append(topic)
    except WeirError:
        with suppress(WeirError):
            await cluster.delete(created)
        raise
    return created
