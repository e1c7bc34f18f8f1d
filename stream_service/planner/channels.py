"""A channel is a topic, by its role in a transform."""

from __future__ import annotations

from transform_core.objects import Stream

TARGET = "target"
PROBLEMS = "problems"
POSITIONS = "positions"
CHANGELOG = "changelog"
# The target's topic, for the task that copies it to a table.
SINK = "sink"

_EXCHANGE = "exchange."


def source_channel(stream: Stream) -> str:
    return f"source.{stream.id}"


def exchange_channel(operator: str) -> str:
    """The one before the operator with this id."""
    return _EXCHANGE + operator


def is_exchange(channel: str) -> bool:
    return channel.startswith(_EXCHANGE)


MATERIALIZE = exchange_channel("materialize")
# Its name in a deployment that isn't migrated yet.
OLD_MATERIALIZE = "candidates"
