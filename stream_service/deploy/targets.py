"""What a deploy checks of the targets that exist already."""

from __future__ import annotations

from contextlib import aclosing

from batch.stores.delta import Version
from batch.stores.stores import Stores
from stream_service.catalog.snapshot import Snapshot
from stream_service.deploy.succession import NewTransform
from stream_service.kafka.claims import is_claimed_by_others
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.reader import read_topic
from stream_service.kafka.topic_checks import policy_fault
from transform_core.errors import Refused


async def check_topic(new: NewTransform, snapshot: Snapshot, cluster: Cluster) -> None:
    """Refuses a target's topic that is someone else's, or would let its rows expire."""
    target = new.transform.target
    found = None if new.transform.table else (await cluster.topics([target.topic])).get(target.topic)
    if found is None:
        return
    if target.key and (fault := await policy_fault(cluster, target.topic)):
        raise Refused(*fault, new.place)
    if target.adopt or _has_written_to(new, found.id):
        return
    stored = snapshot.stored.get(target.id)
    way_out = (
        f"Name another topic, in WITH (topic = '…'). To write to this one all the same, give {target.name} the setting "
        f"adopt = true{', and know that --rebuild deletes the rows of others' if target.key else ''}."
    )
    if await is_claimed_by_others(cluster, found.id, stored.claim if stored else None):
        raise Refused(f"the topic {target.topic} is a target in another workspace.", way_out, new.place)
    if await _holds_records(cluster, target.topic):
        raise Refused(f"the topic {target.topic} holds records that this transform didn't write.", way_out, new.place)


async def follows_rows(new: NewTransform, cluster: Cluster, stores: Stores) -> bool:
    """Whether its target holds its predecessor's rows, or may get some at any moment."""
    old, target = new.predecessor, new.transform.target
    if old is None:
        return False
    if table := new.transform.table:
        return old.state == "active" or bool(Version.latest(stores.lake, table).files)
    found = (await cluster.topics([target.topic])).get(target.topic)
    if found is None:
        return False
    return (old.state == "active" and _has_written_to(new, found.id)) or await _holds_records(cluster, target.topic)


def _has_written_to(new: NewTransform, topic_id: str) -> bool:
    old, target = new.predecessor, new.transform.target
    return bool(old and old.transform.target.id == target.id and old.knows(target.topic, topic_id))


async def _holds_records(cluster: Cluster, topic: str) -> bool:
    async with aclosing(read_topic(cluster, topic)) as batches:
        async for records, _ in batches:
            if len(records):
                return True
    return False
