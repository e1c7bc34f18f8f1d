"""The steps of a migration. The transform's only shard takes them, in the place of running it.

An old worker can't read the catalog once `deploy/upgrade.py` has changed it, so it starts no task again after the
fence here. The old state then stays as it is, and a worker that takes over goes on from the first unfinished task.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable

from stream_service.catalog.assignments import Assignment
from stream_service.catalog.catalog import Catalog
from stream_service.catalog.models import Deployment, layout_of
from stream_service.kafka.cluster import Cluster
from stream_service.planner.channels import TARGET, is_exchange, source_channel
from stream_service.planner.plan import Plan
from stream_service.runtime.fencing import fence_tasks, open_shard
from stream_service.runtime.host import Host
from stream_service.runtime.migration.channels import converters_for
from stream_service.runtime.migration.transfer import Transfer
from stream_service.runtime.stop_conditions import check_partitions, find_positions
from stream_service.runtime.tasks import tasks_for, tasks_of
from stream_service.runtime.topic_checks import check_ids, check_policies
from stream_service.runtime.topics import internal_topics
from stream_service.state.state import FORMAT_VERSION

log = logging.getLogger("weir")


async def migrate(host: Host, old: Deployment, assignment: Assignment, on_ready: Callable[[], None]) -> None:
    """It ends by changing the deployment, and is run again with that until it is migrated."""
    catalog, plan = host.catalog, await host.off_loop(old.plan)
    async with (
        Cluster.open(host.connection) as cluster,
        open_shard(cluster, catalog, assignment, host.worker) as writer,
    ):
        if old not in (await asyncio.to_thread(catalog.snapshot)).live.values():
            return
        await check_ids(cluster, old, catalog)
        await check_policies(cluster, old)
        new = await _migrated(cluster, old, plan)
        if not internal_topics(new).keys() <= old.topic_ids.keys():
            await _add_topics(cluster, catalog, old, new)
            return

        await fence_tasks(cluster, old)
        if old.stateful:
            log.info("%s is migrating its state.", old.name, extra={"event": "migrating", "transform": old.name})
            tasks = await tasks_of(cluster, old)
            check_partitions(old, tasks)
            started = await asyncio.to_thread(catalog.started_tasks, old.application_id)
            positions = await find_positions(cluster, old, [t for t in tasks if t.channel in old.stateful], started)
            converters = await host.off_loop(converters_for, plan, new.partitions, new.state_numbers)
            on_ready()
            await Transfer(host, cluster, writer, old, new).run(converters, positions)
            # A namesake of an old topic would have been read as empty.
            await check_ids(cluster, old, catalog)
        if exchanges := [task.name for task in tasks_for(new, {}) if is_exchange(task.channel)]:
            await asyncio.to_thread(catalog.mark_started, old.application_id, dict.fromkeys(exchanges, 0))
        await _replace(catalog, old, new)


async def _migrated(cluster: Cluster, old: Deployment, plan: Plan) -> Deployment:
    """With the partition counts that it was deployed with."""
    transform = old.transform
    found = await cluster.partitions(stream.topic for stream in transform.streams_read)
    counts = {stream.id: found[stream.topic] for stream in transform.streams_read}
    counts |= {source.id: old.partitions[source_channel(source)] for source in transform.sources}
    layout = layout_of(plan, counts | {transform.target.id: old.partitions[TARGET]})
    new = old.model_copy(update={**layout, "state_format": FORMAT_VERSION})
    given_up = internal_topics(old).keys() - internal_topics(new).keys()
    ids = {topic: identity for topic, identity in old.topic_ids.items() if topic not in given_up}
    return new.model_copy(update={"topic_ids": ids, "spare_topics": tuple(sorted(given_up))})


async def _add_topics(cluster: Cluster, catalog: Catalog, old: Deployment, new: Deployment) -> None:
    """Nothing is written to them until the catalog has their ids."""
    wanted = {topic: settings for topic, settings in internal_topics(new).items() if topic not in old.topic_ids}
    try:
        found = await cluster.topics(wanted)
        ids = {topic: (found.get(topic) or await cluster.create(topic, *wanted[topic])).id for topic in wanted}
        update = {"topic_ids": old.topic_ids | ids, "spare_topics": tuple(wanted)}
        await _replace(catalog, old, old.model_copy(update=update))
    finally:
        # Whoever retired it meanwhile knew only of those in the catalog.
        snapshot = await asyncio.to_thread(catalog.snapshot)
        if all(each.id != old.id for each in snapshot.live.values()):
            noted = {topic for each in snapshot.deployments for topic in each.topic_ids}
            await cluster.delete([topic for topic in wanted if topic not in noted])


async def _replace(catalog: Catalog, old: Deployment, new: Deployment) -> None:
    """Unless it has changed meanwhile. It waits for a deploy under way, which the change would otherwise refuse."""
    async with catalog.lock():
        await asyncio.to_thread(catalog.update, old.id, lambda now: new if now == old else now)
