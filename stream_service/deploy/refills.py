"""Which of the transforms that haven't changed `--rebuild` rebuilds."""

from __future__ import annotations

from batch.stores.stores import Stores
from stream_service.deploy.rules import Changes
from stream_service.deploy.succession import NewTransform
from stream_service.deploy.targets import follows_rows
from stream_service.kafka.cluster import Cluster
from stream_service.runtime.ways_out import can_go_on_without, start_again
from transform_core.errors import Refused


async def refills(changes: Changes, cluster: Cluster, stores: Stores, drop_expired: bool) -> list[NewTransform]:
    """Those that can't go on, or whose streams' settings have changed.

    Without any of those, and with nothing else to deploy, all that have a key.
    """
    chosen: list[NewTransform] = []
    emptied: set[str] = set()
    is_any_stuck = False
    for same in changes.kept:
        old, transform = same.predecessor, same.transform
        assert old is not None
        lost = await cluster.lost(old.topic_ids)
        is_stuck = not can_go_on_without(old, lost) if lost else old.state == "stopped"
        if transform.target.is_keyed:
            is_chosen = is_stuck or transform.streams_read != old.transform.streams_read
        else:
            is_chosen = is_stuck and not await follows_rows(same, cluster, stores)
        if is_stuck and not is_chosen:
            is_any_stuck, cause = True, f"{transform.name} can't be rebuilt: its target has no key, and holds rows."
            changes.warnings.append(Refused(cause, start_again(old), same.place))
        chosen += [same] * is_chosen
        emptied |= lost.keys() & {transform.target.topic} if is_chosen else set()
    if not (chosen or is_any_stuck or changes.is_anything):
        keyed = [same for same in changes.kept if same.transform.target.is_keyed]
        if drop_expired and len(keyed) > 1:
            # As when a deploy that changed one of them is repeated.
            names = ", ".join(same.transform.name for same in keyed)
            raise Refused(f"nothing has changed, so --drop-expired would be for all of {names}.", "Name one's file.")
        return keyed
    # A reader would find a topic that is being refilled half empty, so its turn comes in a later deploy.
    return [same for same in chosen if emptied.isdisjoint(stream.topic for stream in same.transform.streams_read)]
