"""Gives what an earlier Weir deployed what it lacks: its topics' ids, lasting positions, and claims on its targets."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from stream_service.catalog.catalog import Catalog
from stream_service.catalog.models import RULES_VERSION, Deployment, StoredStream
from stream_service.catalog.snapshot import Snapshot
from stream_service.deploy.changed_meanings import changed_meanings
from stream_service.kafka.claims import make_claim
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.writer import Writer
from stream_service.planner.channels import POSITIONS, PROBLEMS
from stream_service.runtime.exchange import MESSAGE_BYTES
from stream_service.runtime.positions import commit_positions, read_positions
from stream_service.runtime.tasks import tasks_of
from stream_service.runtime.topics import all_topics, internal_topics
from stream_service.settings import Settings
from transform_core.errors import Refused

# No topic has this id, so whatever later takes a missing one's name is a namesake.
_MISSING = "missing"


async def upgrade(catalog: Catalog, cluster: Cluster, settings: Settings) -> None:
    """An old worker can't read the new entries, so it starts no task again once this one has fenced it."""
    if any(_outdated(catalog.snapshot())):
        await _note_topics(catalog, cluster, settings)
    await asyncio.to_thread(_note_unchanged_meanings, catalog, settings)


def _note_unchanged_meanings(catalog: Catalog, settings: Settings) -> None:
    """That spares every later status from working it out."""
    snapshot = catalog.snapshot()
    if untouched := [
        each.model_copy(update={"rules_version": RULES_VERSION})
        for each in snapshot.transforms.values()
        if each.rules_version < RULES_VERSION and not changed_meanings(each, snapshot, catalog, settings)
    ]:
        # If the catalog has moved on, the next worker to start does it.
        with suppress(Refused):
            catalog.commit(snapshot, untouched)


async def _note_topics(catalog: Catalog, cluster: Cluster, settings: Settings) -> None:
    async with catalog.lock():
        streams, deployments = _outdated(snapshot := catalog.snapshot())
        topics = {stored.stream.topic for stored in streams} | {t for each in deployments for t in all_topics(each)}
        ids = {name: topic.id for name, topic in (await cluster.topics(topics)).items()}
        if topics and not ids and settings.kafka:
            # On the wrong cluster, every topic would be noted as lost.
            raise Refused(
                "this Kafka has none of the workspace's topics.",
                "Check WEIR_KAFKA. If they are gone, delete the transforms, and drop the streams.",
            )
        targets = {each.transform.target.id for each in snapshot.deployments}
        for stored in streams:
            found = ids.get(stored.stream.topic)
            is_target = stored.stream.id in targets
            claim = await make_claim(cluster, settings.prefix, found, catalog.identity) if found and is_target else None
            catalog.save(stored.model_copy(update={"topic_id": found or _MISSING, "claim": claim}))
        for deployment in deployments:
            await _upgrade(deployment, ids, catalog, cluster)


def _outdated(snapshot: Snapshot) -> tuple[list[StoredStream], list[Deployment]]:
    streams = [stored for stored in snapshot.stored.values() if stored.topic_id is None]
    return streams, [each for each in snapshot.deployments if not each.topic_ids and not each.handed_over]


async def _upgrade(old: Deployment, ids: dict[str, str], catalog: Catalog, cluster: Cluster) -> None:
    positions = old.topic(POSITIONS)
    can_go_on = old.state != "retired" or not old.stateful
    if can_go_on and positions not in ids:
        ids[positions] = (await cluster.create(positions, *internal_topics(old)[positions])).id
    if can_go_on and (problems := old.topic(PROBLEMS)) in ids:
        await cluster.configure(problems, {"max.message.bytes": MESSAGE_BYTES})
    update = {"topic_ids": {topic: ids.get(topic, _MISSING) for topic in all_topics(old)}}
    if can_go_on:
        # The streams' new entries keep an old worker from moving on from these.
        await _keep_positions(old.model_copy(update=update), ids, cluster)
    while True:
        # An old worker may halt it meanwhile.
        snapshot = catalog.snapshot()
        now = next(each for each in snapshot.deployments if each.id == old.id)
        with suppress(Refused):
            return await asyncio.to_thread(catalog.commit, snapshot, [now.model_copy(update=update)])


async def _keep_positions(deployment: Deployment, ids: dict[str, str], cluster: Cluster) -> None:
    for task in (task for task in await tasks_of(cluster, deployment) if task.input.topic in ids):
        async with Writer.open(cluster, deployment.transactional_id(task.name)) as writer:
            for position in (await read_positions(cluster, deployment, [task.input], stable=True)).values():
                await commit_positions(writer, deployment, {task.input: position})
