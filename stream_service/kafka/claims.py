"""Marks a target's topic as this workspace's, for other workspaces on the cluster to see.

Kafka has no place for a note on a topic. So a claim is an empty topic, with the id of the claimed one in its name.
"""

from __future__ import annotations

from stream_service.kafka.cluster import Cluster


async def make_claim(cluster: Cluster, prefix: str, topic_id: str, workspace: str) -> str:
    """A deploy that was cut short may have made it already."""
    claim = f"{prefix}{_mark(topic_id)}{workspace}"
    if not await cluster.topics([claim]):
        await cluster.create(claim, 1, {})
    return claim


async def is_claimed_by_others(cluster: Cluster, topic_id: str, workspace: str, own: str | None) -> bool:
    """`own` is the claim in the catalog, which may be from before the workspace was moved."""
    claims = (topic for topic in await cluster.topics(None) if is_claim_on(topic, topic_id))
    return any(claim != own and not claim.endswith(f".{workspace}") for claim in claims)


def is_claim_on(claim: str | None, topic_id: str) -> bool:
    return claim is not None and _mark(topic_id) in claim


def _mark(topic_id: str) -> str:
    return f"claim.{topic_id}."
