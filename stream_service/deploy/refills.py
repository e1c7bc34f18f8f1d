"""Which of the transforms that haven't changed `--rebuild` rebuilds."""

from __future__ import annotations

from batch.stores.stores import Stores
from stream_service.deploy.rules import Changes
from stream_service.deploy.succession import NewTransform
from stream_service.deploy.targets import follows_rows
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.topic_checks import can_go_on_without


async def refills(changes: Changes, cluster: Cluster, stores: Stores) -> list[NewTransform]:
    """Those that can't go on, or whose streams' settings have changed.

    Without any of those, and with nothing else to deploy, all that have a key.
    """
    chosen: list[NewTransform] = []
    emptied: set[str] = set()
    for same in changes.kept:
        old, transform = same.predecessor, same.transform
        assert old is not None
        lost = await cluster.lost(old.topic_ids)
        is_stuck = not can_go_on_without(old, lost) if lost else old.state == "stopped"
        if transform.target.key:
            is_chosen = is_stuck or transform.streams_read != old.transform.streams_read
        else:
            is_chosen = is_stuck and not await follows_rows(same, cluster, stores)
        chosen += [same] * is_chosen
        emptied |= lost.keys() & {transform.target.topic} if is_chosen else set()
    if not chosen and not changes.is_anything:
        return [same for same in changes.kept if same.transform.target.key]
    # A reader would find a topic that is being refilled half empty, so its turn comes in a later deploy.
    return [same for same in chosen if emptied.isdisjoint(stream.topic for stream in same.transform.streams_read)]
