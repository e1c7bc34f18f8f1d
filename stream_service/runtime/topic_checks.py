"""What a transform assumes of its topics: each is the one that it was deployed with, and keeps what it must."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from stream_service.catalog.catalog import Catalog
from stream_service.catalog.models import Deployment, Halt, StoredStream
from stream_service.catalog.snapshot import Snapshot
from stream_service.kafka.cluster import Cluster, Topic
from stream_service.kafka.reader import holds_records
from stream_service.planner.channels import TARGET
from stream_service.runtime.topics import compacted_topics
from stream_service.runtime.ways_out import create_again, read_topics, start_again, unread, way_on
from transform_core.errors import Stopped, Unavailable
from transform_core.syntax.durations import duration_text

# Raises a TopicFault. With True, it asks Kafka even if it did so a moment ago.
CheckTopics = Callable[[bool], Awaitable[None]]

_IDS_SECONDS = 1.0
_POLICIES_SECONDS = 5.0


class TopicFault(Stopped):
    """A topic is gone, is a namesake, or lets rows expire."""


class TopicWatch:
    """Repeats the checks while a transform runs."""

    def __init__(self, deployment: Deployment, catalog: Catalog) -> None:
        self._deployment, self._catalog = deployment, catalog
        self._ids_due = self._policies_due = 0.0

    async def check(self, cluster: Cluster, at_once: bool = False) -> None:
        now = time.monotonic()
        if at_once or now >= self._ids_due:
            await check_ids(cluster, self._deployment, self._catalog)
            self._ids_due = now + _IDS_SECONDS
        if now >= self._policies_due:
            await check_policies(cluster, self._deployment)
            self._policies_due = now + _POLICIES_SECONDS


async def check_ids(cluster: Cluster, deployment: Deployment, catalog: Catalog) -> None:
    if lost := await cluster.lost(deployment.topic_ids):
        raise await loss_of(cluster, deployment, lost, await asyncio.to_thread(catalog.snapshot))


async def as_it_stands(cluster: Cluster, deployment: Deployment, catalog: Catalog) -> Deployment:
    """With the reason that it would stop for now. The way out of a lost topic changes as its steps are taken."""
    try:
        if deployment.state == "stopped":
            await check_ids(cluster, deployment, catalog)
    except TopicFault as fault:
        return deployment.model_copy(update={"halt": Halt(reason=" ".join(str(fault).split()))})
    return deployment


async def check_policies(cluster: Cluster, deployment: Deployment) -> None:
    for topic in await cluster.topics(compacted_topics(deployment)):
        if fault := await policy_fault(cluster, topic):
            cause, command = fault
            after = (
                f"Then run `weir resume {deployment.name}`. If it has lost rows meanwhile: {start_again(deployment)}"
            )
            raise TopicFault(cause, f"{command} {after}")


async def policy_fault(cluster: Cluster, topic: str) -> tuple[str, str] | None:
    """For a topic that must keep each key's latest record: why it doesn't, and the command that mends it."""
    policy = (await cluster.config(topic))["cleanup.policy"]
    if {word.strip() for word in policy.split(",")} == {"compact"}:
        return None
    cause = f"the topic {topic} has cleanup.policy={policy}, so Kafka would delete current rows as they age."
    return cause, f"Run `{config_command(cluster, topic, 'cleanup.policy=compact')}`."


async def retention_fault(cluster: Cluster, stored: StoredStream) -> tuple[str, str] | None:
    """How a stream's topic differs from its declared retention, and the ways to make them agree.

    Without one, a topic that was there before its stream is read as it is.
    """
    stream = stored.stream
    if not (stream.retention_ms or stored.created_topic):
        return None
    # Reading a topic needs no right to see its settings.
    with suppress(Unavailable):
        if stream.is_keyed:
            return await policy_fault(cluster, stream.topic)
        declared, actual = stream.retention_ms or -1, int((await cluster.config(stream.topic))["retention.ms"])
        if declared != actual:
            kept, meant = ("for good" if ms < 0 else f"for {duration_text(ms)}" for ms in (actual, declared))
            cause = (
                f"the topic {stream.topic} keeps records {kept}, and {stream.name} is declared to keep them {meant}."
            )
            loss = ", which deletes older records" if declared > 0 and not 0 <= actual < declared else ""
            command = config_command(cluster, stream.topic, f"retention.ms={declared}")
            return cause, f"Declare the retention that the topic has, or run `{command}`{loss}."
    return None


def config_command(cluster: Cluster, topic: str, setting: str) -> str:
    server = f"--bootstrap-server {','.join(cluster.connection.options['bootstrap_servers'])}"
    return f"kafka-configs.sh {server} --alter --entity-type topics --entity-name {topic} --add-config {setting}"


async def loss_of(
    cluster: Cluster, deployment: Deployment, lost: Mapping[str, Topic | None], snapshot: Snapshot
) -> TopicFault:
    """The fault, with the one way out that covers all of these topics."""
    # A user's topics first: they come first in the deployment too.
    first = next(topic for topic in deployment.topic_ids if topic in lost)
    what = "was deleted, and another has its name" if lost[first] else "no longer exists"
    more = f", and {len(lost) - 1} more of its topics are gone" if len(lost) > 1 else ""
    steps = []
    if len(lost) == len(deployment.topic_ids):
        steps.append("Check WEIR_KAFKA: on the right cluster, `weir resume` is enough.")
    refilled = {stream.topic for stream in deployment.transform.streams_read if snapshot.writer_of(stream)}
    for topic in (topic for topic in read_topics(deployment) if topic in lost):
        if topic in refilled:
            steps.append(f"First let the transform that writes {topic} refill it.")
            continue
        if topic in deployment.transform.source_topics:
            steps.append(unread(topic))
        if lost[topic] is None:
            steps.append(create_again(topic))
    target, is_taken = deployment.topic(TARGET), False
    if lost.get(target) and not deployment.transform.table:
        if deployment.transform.target.is_keyed and (fault := await policy_fault(cluster, target)):
            steps.append(fault[1])
        is_taken = await holds_records(cluster, target)
    steps.append(way_on(deployment, lost.keys(), refilled, is_taken))
    return TopicFault(f"the topic {first} {what}{more}.", " ".join(steps))
