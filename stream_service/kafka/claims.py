"""Marks a target's topic as this workspace's, for other workspaces on the cluster to see.

Kafka has no place for a note on a topic. So a claim is an empty topic, with the id of the claimed one in its name.
"""

from __future__ import annotations

import secrets

from stream_service.kafka.cluster import Cluster


async def make_claim(cluster: Cluster, prefix: str, topic_id: str) -> str:
    claim = f"{prefix}{_mark(topic_id)}{secrets.token_hex(4)}"
    await cluster.create(claim, 1, {})
    return claim


async def is_claimed_by_others(cluster: Cluster, topic_id: str, own: str | None) -> bool:
    return any(_mark(topic_id) in topic and topic != own for topic in await cluster.topics(None))


def is_claim_on(claim: str | None, topic_id: str) -> bool:
    return claim is not None and _mark(topic_id) in claim


def _mark(topic_id: str) -> str:
    return f"claim.{topic_id}."
