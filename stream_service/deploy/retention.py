"""A stream's `retention`, on a topic that exists already."""

from __future__ import annotations

from stream_service.catalog.snapshot import Snapshot
from stream_service.deploy.rules import Changes
from stream_service.kafka.cluster import Cluster
from stream_service.runtime.topic_checks import config_command
from transform_core.errors import Refused
from transform_core.objects import Stream

_FOR_GOOD = -1


def retimed(changes: Changes, snapshot: Snapshot) -> list[Stream]:
    """The streams whose retention is new: declared on a new one, or changed on a deployed one."""
    streams, before = (
        (each for each in (*changes.created, *changes.extended) if isinstance(each, Stream)),
        snapshot.streams,
    )
    return [
        each for each in streams if each.retention_ms != (before[each.id].retention_ms if each.id in before else None)
    ]


async def retentions_to_set(changes: Changes, snapshot: Snapshot, cluster: Cluster) -> dict[str, int]:
    """By topic, in milliseconds. Weir changes only a topic that it created, or was told to adopt."""
    streams, wanted = retimed(changes, snapshot), {}
    found = await cluster.topics(stream.topic for stream in streams)
    for stream in (stream for stream in streams if stream.topic in found):
        stored, retention = snapshot.stored.get(stream.id), stream.retention_ms or _FOR_GOOD
        if stream.adopt or (stored and stored.owns(found[stream.topic].id)):
            wanted[stream.topic] = retention
        elif int((await cluster.config(stream.topic))["retention.ms"]) != retention:
            cause = (
                f"{stream.name}'s retention differs from that of the topic {stream.topic}, which Weir didn't create."
            )
            command = config_command(cluster, stream.topic, f"retention.ms={retention}")
            raise Refused(cause, f"Add adopt = true to have Weir change the topic, or first run `{command}`.")
    return wanted
