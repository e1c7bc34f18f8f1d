"""Deploying a stream again looks at its topic."""

import pytest

from tests.support.advice import follow
from tests.support.kafka import Kafka, fact
from tests.support.pipeline import COPIED, NUMBERS, numbered
from tests.support.waiting import until
from transform_core.errors import Refused

pytestmark = pytest.mark.broker

HOUR = {"retention.ms": "3600000"}


def numbers(retention):
    return f"CREATE STREAM numbers (n INT) WITH (retention = '{retention}');"


async def test_no_topic_is_created_on_a_cluster_that_has_none_of_the_workspaces(weir):
    kafka = Kafka(weir)
    await weir.deploy(sql=NUMBERS + COPIED)
    await weir.pause("copied")
    for topic in await kafka.topics():
        await kafka.delete(topic)
    with pytest.raises(Refused, match=r"(?s)none of the workspace's topics.*`weir delete`.*`weir drop`"):
        await weir.deploy(sql=NUMBERS + COPIED)
    assert await kafka.topics() == set()

    await weir.delete("copied")
    await weir.drop("copied")
    await weir.drop("numbers")
    await weir.deploy(sql=NUMBERS + COPIED)
    await weir.publish("numbers", numbered(1))
    assert await weir.query("copied", wait=True) == numbered(1)


async def test_a_missing_target_is_left_to_a_rebuild(idle):
    await idle.deploy(sql=NUMBERS + COPIED)
    await Kafka(idle).delete("copied")
    await idle.deploy(sql=NUMBERS + COPIED)
    assert "copied" not in await Kafka(idle).topics()


async def test_another_retention_is_named_until_the_topic_is_mended(idle):
    await idle.deploy(sql=NUMBERS)
    await Kafka(idle).replace("numbers", config=HOUR)
    (warning,) = (await idle.deploy(sql=NUMBERS)).notes
    for said in (warning, await fact(idle, "numbers", "warning")):
        assert "keeps records for 1 hour, and numbers is declared to keep them for good" in said
    assert "deletes" not in warning
    await follow(warning, idle)

    async def is_quiet():
        return not (await idle.deploy(sql=NUMBERS)).notes

    await until(is_quiet)
    assert "warning" not in (await idle.show("numbers"))[0].facts


async def test_a_longer_retention_stays_and_can_be_declared(idle):
    await idle.deploy(sql=numbers("1 minute"))
    await Kafka(idle).replace("numbers", config=HOUR)
    assert "which deletes older records" in (await idle.deploy(sql=numbers("1 minute"))).notes[0]
    for _ in range(2):
        assert not (await idle.deploy(sql=numbers("1 hour"))).notes
    assert HOUR.items() <= (await Kafka(idle).config("numbers")).items()


async def test_a_topic_that_was_there_first_is_read_as_it_is(idle):
    await Kafka(idle).create("numbers", config=HOUR)
    await idle.deploy(sql=NUMBERS)
    assert not (await idle.deploy(sql=NUMBERS)).notes
