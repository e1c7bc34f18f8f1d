"""A shard's readers, and which of its source partitions are idle."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Mapping
from itertools import count

import numpy as np

from stream_service.catalog.models import Deployment
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.fetch import SharedFetches
from stream_service.kafka.reader import Reader
from stream_service.kafka.records import Records
from stream_service.runtime.positions import Position
from stream_service.runtime.tasks import Task

# The client's own connections have the numbers below this.
_FIRST_CONNECTION = 2


def open_readers(
    cluster: Cluster,
    deployment: Deployment,
    positions: Mapping[Task, Position],
    check_topic: Callable[[], Awaitable[object]],
    shared: SharedFetches,
) -> dict[str, Reader]:
    """By channel."""
    offsets: dict[str, dict[int, int]] = {}
    for task, position in positions.items():
        offsets.setdefault(task.channel, {})[task.input.partition] = position.offset
    topics = map(deployment.topic, offsets)
    return {
        channel: Reader(
            cluster, topic, offsets[channel], check_topic, connection, (shared, deployment.topic_ids[topic])
        )
        for channel, topic, connection in zip(offsets, topics, count(_FIRST_CONNECTION))
    }


class IdleTimeout:
    """One source's. Only an answer that shows a partition's end can make that idle."""

    def __init__(self, timeout_ms: int) -> None:
        self._timeout_ms = timeout_ms
        self._began = time.time_ns() // 1_000_000
        self._busy_at: dict[int, int] = {}

    def clocks(self, fetched: Records) -> dict[int, int]:
        """In microseconds, up to when each partition is known to have been silent, once that has lasted long enough."""
        self._busy_at |= dict.fromkeys(np.unique(fetched.partitions).tolist(), time.time_ns() // 1_000_000)
        return {
            partition: drained_at * 1000
            for partition, drained_at in fetched.drained_at.items()
            if drained_at - self._busy_at.get(partition, self._began) >= self._timeout_ms
        }
