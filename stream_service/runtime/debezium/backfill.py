"""Learns of the records before a task's position that its state doesn't reflect.

Weir 0.1 stored none of their keys and large values, and `resume --skip` passes expired ones unread.
"""

from __future__ import annotations

from itertools import islice

from stream_service.kafka.cluster import Cluster
from stream_service.kafka.reader import read_range
from stream_service.kafka.records import Records
from stream_service.operators.normalize import source_keys
from stream_service.planner.plan import Plan, normalize_id
from stream_service.runtime.commits import Committer
from stream_service.runtime.dataflow import Dataflow, Steps
from stream_service.runtime.debezium.known_keys import Gap
from stream_service.runtime.debezium.source import DebeziumSource
from stream_service.runtime.debezium.truncates import CHUNK_KEYS
from stream_service.runtime.debezium.upserts import Upserts
from stream_service.state.state import State
from transform_core.formats.source_positions import ANY_TABLE, EARLIEST


async def backfill(cluster: Cluster, plan: Plan, committer: Committer) -> None:
    """Its progress commits with what it has learnt. It writes no rows."""
    dataflow, streams = committer.dataflow, {node.id: node.stream for node in plan.sources}
    for task, position in list(committer.positions.items()):
        if not isinstance(source := dataflow.sources.get(task.channel), DebeziumSource):
            continue
        partition = task.input.partition
        start = await committer.host.off_loop(source.upserts.known.backfill_offset, partition)
        if start is not None:
            async for records in read_range(cluster, task.input, start, position.offset):
                await committer.submit(_learning(dataflow, source.upserts, partition, records))
            normalized = dataflow.states[normalize_id(streams[task.channel])]
            earliest = min((await cluster.earliest([task.input]))[task.input], position.offset)
            await committer.submit(_ending(dataflow, source.upserts, partition, normalized, earliest))
        if position.missed is not None:
            await committer.submit(_missing(dataflow, source.upserts, partition, position.missed))
    await committer.finish()


def _missing(dataflow: Dataflow, upserts: Upserts, partition: int, offset: int) -> Steps:
    upserts.known.add_gap(partition, Gap(offset))
    yield dataflow.end_step()


def _learning(dataflow: Dataflow, upserts: Upserts, partition: int, records: Records) -> Steps:
    """A truncate among them was set aside, so its rows are still there."""
    rest: Records | None = records
    while rest is not None:
        first, rest = upserts.split(rest)
        upserts.remember(first)
        upserts.known.put_backfill_offset(partition, first.end)
        yield dataflow.end_step()


def _ending(dataflow: Dataflow, upserts: Upserts, partition: int, normalized: State, earliest: int) -> Steps:
    """A key whose records have expired still has its rows, which a truncate must find.

    It gets the last offset that it can have had, so only a truncate that surely came after it removes it.
    """
    start = b""
    while keys := [(partition, key) for key in islice(source_keys(normalized, partition, start), CHUNK_KEYS)]:
        if expired := set(keys) - upserts.known.entries(keys).keys():
            for key in expired:
                upserts.known.put(key, None, earliest - 1, EARLIEST, ANY_TABLE, b"")
            yield dataflow.end_step()
        start = keys[-1][1] + b"\0"
    upserts.known.put_backfill_offset(partition, None)
    yield dataflow.end_step()
