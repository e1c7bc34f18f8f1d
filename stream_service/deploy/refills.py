"""Which of the transforms that haven't changed `--rebuild` rebuilds."""

from __future__ import annotations

from batch.stores.stores import Stores
from stream_service.deploy.rules import Changes
from stream_service.deploy.succession import NewTransform
from stream_service.deploy.targets import follows_rows
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.topic_checks import can_go_on_without


async def refills(changes: Changes, cluster: Cluster, stores: Stores) -> list[NewTransform]:
    """Those that can't go on. Without any, and with nothing else to deploy, all that have a key."""
    broken: list[NewTransform] = []
    for same in changes.kept:
        old, transform = same.predecessor, same.transform
        assert old is not None
        lost = await cluster.lost(old.topic_ids)
        is_stuck = not can_go_on_without(old, lost) if lost else old.state == "stopped"
        if is_stuck and (transform.target.key or not await follows_rows(same, cluster, stores)):
            broken.append(same)
    if not broken and not changes.is_anything:
        return [same for same in changes.kept if same.transform.target.key]
    # A reader would find a target that is being refilled half empty, so its turn comes in a later deploy.
    refilled = {same.transform.target.id for same in broken}
    return [same for same in broken if refilled.isdisjoint(stream.id for stream in same.transform.streams_read)]
