"""What a transform assumes of its topics: each is the one that it was deployed with, and keeps what it must."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Iterable, Mapping

from stream_service.catalog.models import Deployment
from stream_service.kafka.cluster import Cluster, Topic
from stream_service.kafka.topics import compacted_topics
from stream_service.streaming.records import POSITIONS, PROBLEMS, TARGET
from transform_core.errors import Stopped

# Raises a TopicFault. With True, it asks Kafka even if it did so a moment ago.
CheckTopics = Callable[[bool], Awaitable[None]]

_IDS_SECONDS = 1.0
_POLICIES_SECONDS = 5.0


class TopicFault(Stopped):
    """A topic is gone, is a namesake, or lets rows expire."""


class TopicWatch:
    """Repeats the checks while a transform runs. One serves all of its tasks on a worker."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment = deployment
        self._ids_due = self._policies_due = 0.0

    async def check(self, cluster: Cluster, at_once: bool = False) -> None:
        now = time.monotonic()
        if at_once or now >= self._ids_due:
            await check_ids(cluster, self._deployment)
            self._ids_due = now + _IDS_SECONDS
        if now >= self._policies_due:
            await check_policies(cluster, self._deployment)
            self._policies_due = now + _POLICIES_SECONDS


async def check_ids(cluster: Cluster, deployment: Deployment) -> None:
    if lost := await cluster.lost(deployment.topic_ids):
        raise await loss_of(cluster, deployment, lost)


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


def config_command(cluster: Cluster, topic: str, setting: str) -> str:
    server = f"--bootstrap-server {','.join(cluster.connection.options['bootstrap_servers'])}"
    return f"kafka-configs.sh {server} --alter --entity-type topics --entity-name {topic} --add-config {setting}"


async def loss_of(cluster: Cluster, deployment: Deployment, lost: Mapping[str, Topic | None]) -> TopicFault:
    """The fault, with the one way out that covers all of these topics."""
    # A user's topics first: they come first in the deployment too.
    first = next(topic for topic in deployment.topic_ids if topic in lost)
    what = "was deleted, and another has its name" if lost[first] else "no longer exists"
    more = f", and {len(lost) - 1} more of its topics are gone" if len(lost) > 1 else ""
    steps = ["Check WEIR_KAFKA: on the right cluster, `weir resume` is enough."] * (
        len(lost) == len(deployment.topic_ids)
    )
    steps += [f"Create the topic {topic} again." for topic in read_topics(deployment) if lost.get(topic, True) is None]
    target = deployment.topic(TARGET)
    if lost.get(target) and target in compacted_topics(deployment) and (fault := await policy_fault(cluster, target)):
        steps.append(fault[1])
    steps.append(_way_on(deployment, lost))
    return TopicFault(f"the topic {first} {what}{more}.", " ".join(steps))


def read_topics(deployment: Deployment) -> list[str]:
    """Those of its sources and of the streams that it looks up."""
    return [stream.topic for stream in deployment.transform.streams_read]


def can_go_on_without(deployment: Deployment, lost: Iterable[str]) -> bool:
    """Whether its state and its target stay right when new topics take the place of these."""
    sources = {source.topic for source in deployment.transform.sources} if deployment.stateful else set()
    replaceable = {*read_topics(deployment), deployment.topic(PROBLEMS), deployment.topic(POSITIONS)} - sources
    return replaceable.issuperset(lost)


def start_again(deployment: Deployment) -> str:
    """The way out for a transform that can't go on from where it is."""
    target = deployment.transform.target
    if target.key:
        return f"Run `weir deploy --rebuild` with its file, which makes {target.name} equal to the statement again."
    return (
        f"Run `weir delete {deployment.name}`, and deploy it again with a target of another name. "
        f"{target.name} keeps the rows that it has."
    )


def refill(deployment: Deployment) -> str:
    """The way out when its target is gone."""
    return (
        f"Run `weir deploy --rebuild` with its file, which refills {deployment.transform.target.name} from the sources."
    )


def _way_on(deployment: Deployment, lost: Mapping[str, Topic | None]) -> str:
    transform = deployment.transform
    if can_go_on_without(deployment, lost):
        rereads = ", reading a new source from its first record" * any(s.topic in lost for s in transform.sources)
        return f"Run `weir resume --skip {deployment.name}` to go on with what is there now{rereads}."
    if not transform.table and transform.target.topic in lost:
        return refill(deployment)
    if transform.target.key and any(source.topic in lost for source in transform.sources):
        return (
            "Run `weir deploy --rebuild --drop-expired` with its file, which deletes the rows of "
            f"{transform.target.name} that the new topic doesn't give."
        )
    return start_again(deployment)
