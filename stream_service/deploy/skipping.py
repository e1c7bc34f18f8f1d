"""`resume --skip`: moves a transform past what it can't read, and accepts new topics in the place of lost ones."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.structs import replace

from stream_service.catalog.catalog import Catalog
from stream_service.catalog.models import Deployment, channel_of
from stream_service.kafka.cluster import Cluster, Topic
from stream_service.planner.channels import POSITIONS, PROBLEMS, SINK
from stream_service.runtime.fencing import take_over
from stream_service.runtime.positions import commit_positions, read_positions
from stream_service.runtime.tasks import start_of, tasks_of
from stream_service.runtime.topic_checks import loss_of
from stream_service.runtime.topics import internal_topics
from stream_service.runtime.ways_out import can_go_on_without, can_skip, read_topics, start_again, unread
from transform_core.errors import Refused

# Fields of a deployment, with their new values.
Update = dict[str, object]


async def skip(catalog: Catalog, cluster: Cluster, old: Deployment) -> tuple[Update, list[str]]:
    """What the deployment becomes, and what was skipped."""
    lost = await cluster.lost(old.topic_ids)
    if old.state == "active" and not lost:
        return {}, []
    if not can_go_on_without(old, lost) or any(lost.get(topic, True) is None for topic in read_topics(old)):
        fault = await loss_of(cluster, old, lost, catalog.snapshot())
        raise Refused(fault.cause, fault.way_out)
    update = await _with_new_topics(cluster, old, lost)
    skipped = [f"The topic {topic} is a new one." for topic in lost]
    skipped += [unread(topic) for topic in lost if topic in old.transform.source_topics]
    skipped += await _move_positions(catalog, cluster, old, old.model_copy(update=update), lost)
    if old.secret_fingerprints and not old.stateful:
        update["secret_fingerprints"] = {}
        skipped.append("It goes on with the secrets that the workers have now.")
    if old.halt and old.halt.at:
        update["passes"] = old.passes | dict([old.halt.at])
        skipped.append(f"The record at offset {old.halt.at[1]} will be set aside.")
    return update, skipped


async def _with_new_topics(cluster: Cluster, old: Deployment, lost: Mapping[str, Topic | None]) -> Update:
    internal = internal_topics(old)
    # A broker may have made one on demand, with its own defaults.
    for topic in (topic for topic in lost.keys() & internal.keys() if lost[topic]):
        await cluster.configure(topic, internal[topic][1])
    new = {topic: found or await cluster.create(topic, *internal[topic]) for topic, found in lost.items()}
    replaced = {channel: new[old.topic(channel)].partitions for channel in old.inputs if old.topic(channel) in new}

    def still_read(offsets: Mapping[str, int]) -> dict[str, int]:
        return {task: offset for task, offset in offsets.items() if channel_of(task) not in replaced}

    return {
        "topic_ids": old.topic_ids | {topic: found.id for topic, found in new.items()},
        "partitions": old.partitions | replaced,
        "starts": still_read(old.starts),
        "passes": still_read(old.passes),
        "retry_until": 0 if old.topic(PROBLEMS) in lost else old.retry_until,
    }


async def _move_positions(
    catalog: Catalog, cluster: Cluster, old: Deployment, new: Deployment, lost: Mapping[str, Topic | None]
) -> list[str]:
    """Every task's is written again, since the topic that keeps them may be new."""
    async with take_over(cluster, catalog, old) as writer:
        started, skipped = catalog.started_tasks(old.application_id), []
        for task in await tasks_of(cluster, new):
            committed = (await read_positions(cluster, old, [task.input], stable=True)).get(task.input)
            is_forgotten = committed is None and task.name in started
            if is_forgotten and old.topic(POSITIONS) in lost:
                # Nobody has been told yet that records would be written twice. The transform stops to say so.
                continue
            position = committed or start_of(new, task)
            earliest = (await cluster.earliest([task.input]))[task.input]
            is_readable = earliest <= position.offset <= (await cluster.ends([task.input]))[task.input]
            # The table itself holds the position of the task that writes it.
            if task.channel != SINK and (is_forgotten or task.input.topic in lost or not is_readable):
                if (is_forgotten and old.stateful) or not await can_skip(cluster, old, task, position.offset, earliest):
                    raise Refused(f"{old.name} can't skip, since its rows would no longer be right.", start_again(old))
                missed = earliest - 1 if position.offset < earliest else None
                position = replace(position, offset=earliest, missed=missed)
                topic, partition = task.input
                skipped.append(f"Topic {topic}, partition {partition} goes on from offset {earliest}.")
            if old.topic(PROBLEMS) in lost:
                position = replace(position, retried_to=0)
            await commit_positions(writer, new, {task.input: position})
            if old.topic(PROBLEMS) in lost and task.name in started:
                catalog.mark_started(old.application_id, {task.name: 0})
    return skipped
