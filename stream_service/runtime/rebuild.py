"""A rebuild's last stage: silent until the sources have been reread, it then writes only the differences."""

from __future__ import annotations

import asyncio

from aiokafka.structs import TopicPartition

from batch.sink import Sink
from batch.stores.stores import Stores
from stream_service.catalog.models import Deployment
from stream_service.catalog.snapshot import Snapshot
from stream_service.runtime.changelog import OffLoop
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.connection import Connection
from stream_service.kafka.reader import read_range
from stream_service.runtime.table_sink import drain
from stream_service.runtime.tasks import Task, catch_up, fence_tasks, tasks_of
from stream_service.operators.materialize import Elect
from stream_service.kafka.records import SINK, TARGET
from stream_service.state.stores import RocksStore

_POLL_SECONDS = 0.2


async def end_of_reread(
    connection: Connection, snapshot: Snapshot, deployment: Deployment, task: Task, stores: Stores
) -> int:
    """The offset in the task's input by which it has seen all that the sources hold now."""
    async with Cluster.open(connection) as cluster:
        # Until the old transform is fenced, it could write past the rows that we compare with.
        writers = [old for old in snapshot.deployments if old.transform.target.id == deployment.transform.target.id]
        for old in writers[-2:-1]:
            await fence_tasks(cluster, old)
            await drain(cluster, old, stores)
        earlier = [other for other in await tasks_of(cluster, deployment) if other.channel not in (task.channel, SINK)]
        async for _ in catch_up(cluster, deployment, earlier):
            await asyncio.sleep(_POLL_SECONDS)
        return (await cluster.written_ends([task.input]))[task.input]


async def read_target(
    cluster: Cluster, deployment: Deployment, number: int, stores: Stores, store: RocksStore, off_loop: OffLoop
) -> None:
    """Adds to a scratch store what one partition of the target holds."""
    partition = TopicPartition(deployment.topic(TARGET), number)
    if deployment.transform.table:
        keys, values = await off_loop(Sink(stores, deployment.transform, deployment.application_id).records)
        await off_loop(store.write, Elect.digests_of(keys, values))
        return
    async for records in read_range(cluster, partition, 0, (await cluster.written_ends([partition]))[partition]):
        await off_loop(lambda own=records: store.write(Elect.digests_of(own.keys.to_pylist(), own.values.to_pylist())))
