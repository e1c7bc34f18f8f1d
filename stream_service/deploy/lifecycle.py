"""Pausing, resuming and deleting transforms, and dropping objects."""

from __future__ import annotations

import asyncio

from aiokafka.protocol.admin import DeleteGroupsRequest
from msgspec.structs import replace

from batch.stores.stores import Stores
from stream_service.catalog.catalog import Catalog
from stream_service.catalog.models import Deployment, State, StoredStream
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.halts import NO_SKIPPING
from stream_service.kafka.positions import read_positions
from stream_service.kafka.sink import drain
from stream_service.kafka.tasks import fence_tasks, start_of, tasks_of
from stream_service.kafka.topics import internal_topics
from stream_service.kafka.writer import Writer
from stream_service.streaming.records import PROBLEMS, SINK
from transform_core.errors import Refused


async def halt(catalog: Catalog, cluster: Cluster | None, stores: Stores, name: str, state: State) -> Deployment:
    """Pauses or retires a transform. Once this returns, it writes nothing more. No cluster means none is running."""
    deployment = catalog.snapshot().deployment(name)
    if state == "retired" or deployment.state == "active":
        await asyncio.to_thread(catalog.update, deployment.id, lambda old: old.model_copy(update={"state": state}))
    if cluster:
        await fence_tasks(cluster, deployment)
        await drain(cluster, deployment, stores)
        if state == "retired":
            await clear_away(cluster, deployment)
    return deployment


async def resume(catalog: Catalog, cluster: Cluster | None, name: str) -> list[str]:
    """With a cluster, first skips what stopped it, and says what that was."""
    deployment, skipped = catalog.snapshot().deployment(name), []
    update: dict[str, object] = {"state": "active", "halt": None}
    if cluster and deployment.state != "active":
        skipped = await _skip_expired(catalog, cluster, deployment)
        if deployment.halt and deployment.halt.at:
            update["passes"] = deployment.passes | dict([deployment.halt.at])
            skipped.append(f"The record at offset {deployment.halt.at[1]} will be set aside.")
    await asyncio.to_thread(catalog.update, deployment.id, lambda old: old.model_copy(update=update))
    return skipped


async def drop(catalog: Catalog, cluster: Cluster | None, stores: Stores, name: str) -> bool:
    """Whether the topic or the files went too. A table needs the cluster only if a stream was written to it."""
    snapshot = catalog.snapshot()
    dropped = snapshot.object(name)
    if users := list(dict.fromkeys([*snapshot.readers(dropped), *snapshot.writers(dropped)])):
        raise Refused(
            f"{dropped.name} is in use by the transform {', '.join(users)}.", f"First `weir delete {users[0]}`."
        )
    stored = snapshot.stored.get(dropped.id) or snapshot.stored_tables[dropped.id]
    writers = [old for old in snapshot.deployments if old.transform.target.id == dropped.id]
    heirs = [
        heir.model_copy(update={"other_spaces": spaces})
        for heir in snapshot.deployments
        if heir not in writers
        if (spaces := heir.spaces.union(*(old.spaces for old in writers if old.lineage == heir.lineage))) != heir.spaces
    ]
    await asyncio.to_thread(catalog.commit, snapshot, heirs, [stored, *writers])
    continued = {deployment.lineage for deployment in catalog.snapshot().deployments}
    ended = [old for old in writers if old.lineage not in continued]
    topics = {topic for old in ended for topic in internal_topics(old)}
    if isinstance(stored, StoredStream):
        removes = stored.created_topic
        topics.update([stored.stream.topic] * removes)
    else:
        removes = await asyncio.to_thread(stores.remove, stored.table, stored.claim)
    if cluster:
        await cluster.delete(sorted(topics))
        for group in {old.lineage for old in ended}:
            await cluster.send_to_coordinator(group, DeleteGroupsRequest([group]))
    return removes


def set_batch_state(catalog: Catalog, name: str, state: State) -> None:
    snapshot = catalog.snapshot()
    catalog.commit(snapshot, [snapshot.batch(name).model_copy(update={"state": state})])


async def clear_away(cluster: Cluster, retired: Deployment) -> None:
    """Its problem records and position stay until its target is dropped, and so does what a successor resumes."""
    kept = (retired.topic(PROBLEMS), retired.topic(SINK))
    await cluster.delete([topic for topic in internal_topics(retired) if topic not in kept])


async def _skip_expired(catalog: Catalog, cluster: Cluster, deployment: Deployment) -> list[str]:
    skipped = []
    started = catalog.started_tasks(deployment.lineage)
    for task in (task for task in await tasks_of(cluster, deployment) if task.channel != SINK):
        async with Writer.open(cluster.connection, deployment.transactional_id(task.name)) as writer:
            committed = (await read_positions(cluster, deployment.lineage, [task.input], stable=True)).get(task.input)
            position = committed or start_of(deployment, task)
            earliest, end = (
                (await cluster.earliest([task.input]))[task.input],
                (await cluster.ends([task.input]))[task.input],
            )
            if earliest <= position.offset <= end and (committed or task.name not in started):
                continue
            if deployment.stateful and committed is None and task.name in started:
                raise Refused(f"Kafka has lost {deployment.name}'s position.", NO_SKIPPING)
            await writer.begin()
            await writer.commit(deployment.lineage, {task.input: replace(position, offset=earliest).to_kafka()})
            skipped.append(
                f"Topic {task.input.topic}, partition {task.input.partition} goes on from offset {earliest}."
            )
    return skipped
