"""The requests that aiokafka lacks, each in the first version that has what Weir needs. Kafka 2.8 has them all."""

from __future__ import annotations

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable, Mapping
from io import BytesIO
from typing import Any

from aiokafka.errors import IncompatibleBrokerVersion, KafkaError
from aiokafka.protocol.abstract import AbstractType
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int8,
    Int16,
    Int32,
    Int64,
    Schema,
    TaggedFields,
)

TOPIC_RESOURCE = 2
# A transaction has committed an offset, and its marker is still on the way.
UNSTABLE = 88

Config = Mapping[str, str | int]

_TEXT, _NUMBERS, _TAGS = CompactString("utf-8"), CompactArray(Int32), ("tags", TaggedFields)
_THROTTLE, _CODE, _MESSAGE = ("throttle_time_ms", Int32), ("error_code", Int16), ("message", _TEXT)
_NO_ID = "A" * 22
_NO_TAGS: dict[int, bytes] = {}
_SET = 0


class Unsettled(KafkaError):  # type: ignore[misc]
    retriable = True


class _TopicId(AbstractType[str]):  # type: ignore[misc]
    """16 bytes, spelt as Kafka's own tools print them."""

    @classmethod
    def encode(cls, value: str) -> bytes:
        return urlsafe_b64decode(f"{value}==")

    @classmethod
    def decode(cls, data: BytesIO) -> str:
        return urlsafe_b64encode(data.read(16)).decode().rstrip("=")


class _OneVersion(Request[RequestStruct]):  # type: ignore[misc]
    """What aiokafka's connections take: a builder that picks a request's version."""

    API_KEY = -1

    def __init__(self, request: RequestStruct) -> None:
        self._request = request

    def prepare(self, versions: Mapping[int, tuple[int, int]]) -> RequestStruct:
        least, most = versions.get(self._request.API_KEY, (0, -1))
        if not least <= self._request.API_VERSION <= most:
            raise IncompatibleBrokerVersion("this broker lacks requests that Kafka 3.6 has")
        return self._request

    def build(self, _: type[RequestStruct]) -> RequestStruct:
        return self._request


def _request(key: int, version: int, asked: Iterable[Any], answered: Iterable[Any]) -> Any:
    """A request's class, from its fields and its response's."""
    own = {"API_KEY": key, "API_VERSION": version}
    response = type("Response", (Response,), own | {"SCHEMA": Schema(_THROTTLE, *answered, _TAGS)})
    more = {"SCHEMA": Schema(*asked, _TAGS), "FLEXIBLE_VERSION": True, "RESPONSE_TYPE": response}
    return type("Request", (RequestStruct,), own | more)


def _list(name: str, *fields: Any) -> tuple[str, CompactArray]:
    return name, CompactArray(*fields, _TAGS)


_Metadata = _request(
    3,
    10,
    [
        _list("topics", ("id", _TopicId), ("name", _TEXT)),
        *((name, Boolean) for name in ("allow_creation", "include_cluster_rights", "include_topic_rights")),
    ],
    [
        _list("brokers", ("id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT)),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        _list(
            "topics",
            *(_CODE, ("name", _TEXT), ("id", _TopicId), ("is_internal", Boolean)),
            _list(
                "partitions",
                *(_CODE, ("partition", Int32), ("leader", Int32), ("epoch", Int32)),
                *((name, _NUMBERS) for name in ("replicas", "in_sync", "offline")),
            ),
            ("rights", Int32),
        ),
        ("rights", Int32),
    ],
)


def metadata(topics: Iterable[str] | None) -> Any:
    """With the topics' ids. It creates none. None is all of them."""
    named = None if topics is None else [(_NO_ID, topic, _NO_TAGS) for topic in topics]
    return _OneVersion(_Metadata(named, False, False, False, _NO_TAGS))


_OffsetFetch = _request(
    9,
    7,
    [("group", _TEXT), _list("topics", ("name", _TEXT), ("partitions", _NUMBERS)), ("require_stable", Boolean)],
    [
        _list(
            "topics",
            ("name", _TEXT),
            _list("partitions", ("partition", Int32), ("offset", Int64), ("epoch", Int32), ("note", _TEXT), _CODE),
        ),
        _CODE,
    ],
)


def offset_fetch(group: str, partitions: Mapping[str, list[int]], stable: bool) -> Any:
    return _OneVersion(
        _OffsetFetch(group, [(topic, own, _NO_TAGS) for topic, own in partitions.items()], stable, _NO_TAGS)
    )


_CreateTopics = _request(
    19,
    5,
    [
        _list(
            "topics",
            *(("name", _TEXT), ("partitions", Int32), ("replicas", Int16)),
            _list("assignments", ("partition", Int32), ("brokers", _NUMBERS)),
            _list("config", ("name", _TEXT), ("value", _TEXT)),
        ),
        ("timeout_ms", Int32),
        ("validate_only", Boolean),
    ],
    [
        _list(
            "topics",
            *(("name", _TEXT), _CODE, _MESSAGE, ("partitions", Int32), ("replicas", Int16)),
            _list(
                "config",
                *(("name", _TEXT), ("value", _TEXT), ("read_only", Boolean), ("source", Int8), ("secret", Boolean)),
            ),
        )
    ],
)


def create_topic(topic: str, partitions: int, replicas: int, config: Config, timeout_ms: int, dry_run: bool) -> Any:
    """Its response says how many replicas the topic gets. With -1, that is the broker's default."""
    entries = [(name, str(value), _NO_TAGS) for name, value in config.items()]
    return _OneVersion(
        _CreateTopics([(topic, partitions, replicas, [], entries, _NO_TAGS)], timeout_ms, dry_run, _NO_TAGS)
    )


_AlterConfigs = _request(
    44,
    1,
    [
        _list(
            "resources",
            *(("type", Int8), ("name", _TEXT)),
            _list("config", ("name", _TEXT), ("operation", Int8), ("value", _TEXT)),
        ),
        ("validate_only", Boolean),
    ],
    [_list("resources", _CODE, _MESSAGE, ("type", Int8), ("name", _TEXT))],
)


def alter_config(topic: str, config: Config) -> Any:
    """Leaves the topic's other settings as they are."""
    entries = [(name, _SET, str(value), _NO_TAGS) for name, value in config.items()]
    return _OneVersion(_AlterConfigs([(TOPIC_RESOURCE, topic, entries, _NO_TAGS)], False, _NO_TAGS))
