"""Weir's client overrides private methods of aiokafka's. This fails when those change."""

import inspect

import pytest
from aiokafka.client import AIOKafkaClient

from stream_service.kafka.client import Client, Producer


@pytest.mark.parametrize(
    ("method", "parameters"),
    [
        ("_metadata_update", ["self", "cluster_metadata", "topics"]),
        ("_get_conn", ["self", "node_id", "group", "no_hint"]),
        ("_md_synchronizer", ["self"]),
        ("_on_connection_closed", ["self", "conn", "reason"]),
    ],
)
def test_the_private_methods_are_as_they_were(method, parameters):
    assert list(inspect.signature(getattr(AIOKafkaClient, method)).parameters) == parameters


def test_only_the_overridden_methods_ask_for_metadata_or_connect():
    sources = {name: inspect.getsource(own) for name, own in vars(AIOKafkaClient).items() if inspect.isfunction(own)}
    asking = {name for name, source in sources.items() if "MetadataRequest(" in source or "create_conn(" in source}
    assert asking == {"bootstrap", "_metadata_update", "_get_conn"} <= vars(Client).keys()


async def test_the_producer_keeps_no_other_client():
    producer = Producer({"bootstrap_servers": ["127.0.0.1:1"]}, transactional_id="id")
    parts = (producer, producer._sender, producer._message_accumulator)
    clients = {each for part in parts for each in vars(part).values() if isinstance(each, AIOKafkaClient)}
    assert [type(client) for client in clients] == [Client]
    assert producer._message_accumulator._cluster is producer.client.cluster
    await producer.stop()
