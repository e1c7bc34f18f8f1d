"""Keyed streams through live transforms."""

from contextlib import aclosing

import pytest

from tests.support.kafka import Kafka, fact
from tests.support.pipeline import HOT, READINGS, deletion, reading, sql_file
from tests.support.waiting import until_state

pytestmark = pytest.mark.broker


async def test_a_filter_gives_row_tombstone_row(weir):
    await weir.deploy(sql=READINGS + HOT)
    for row in (reading("1", 35), reading("1", 20), reading("1", 40), reading("2", 10)):
        await weir.publish("readings", [row])
        await weir.wait()
    assert await Kafka(weir).log("hot") == {"1": [reading("1", 35), None, reading("1", 40)]}
    assert list(await weir.query("hot")) == [reading("1", 40)]
    changes = [tuple(row.values()) for row in await weir.query("hot", changes=True)]
    assert changes == [("upsert", "1", 35), ("delete", "1", None), ("upsert", "1", 40)]


async def test_a_delete_passes_through_two_transforms(weir):
    pairs = "CREATE STREAM pairs (PRIMARY KEY (id, temp)) WITH (partitions = 3) AS SELECT id, temp FROM hot;"
    await weir.deploy(sql=READINGS + HOT + pairs)
    for row in (reading("é", 35), deletion("é")):
        await weir.publish("readings", [row])
        await weir.wait()
    assert await Kafka(weir).log("hot") == {"é": [reading("é", 35), None]}
    assert await Kafka(weir).log("pairs") == {'{"id":"é","temp":35}': [reading("é", 35), None]}


async def test_following_a_keyed_stream_gives_its_changes(weir):
    await weir.deploy(sql=READINGS + HOT)
    seen = []
    async with aclosing(weir.follow("hot")) as following:
        for row in (reading("a", 35), reading("a", 36), deletion("a")):
            await weir.publish("readings", [row])
            seen += [tuple(change.values()) for change in await anext(following)]
    assert seen == [("upsert", "a", 35), ("upsert", "a", 36), ("delete", "a", None)]


async def test_a_keyed_source_that_gains_partitions_stops(weir):
    kafka = Kafka(weir)
    await weir.deploy(sql=READINGS + HOT)
    await weir.publish("readings", [reading("a", 35)])
    await weir.wait()
    await kafka.grow("readings", 2)
    await kafka.produce("readings", [reading("a", 36)], key=b"a", partition=1)
    assert "has gained partitions" in (await until_state(weir, "hot", "stopped"))["reason"]
    await weir.resume("hot", skip=True)
    await until_state(weir, "hot", "stopped")
    assert await kafka.log("hot") == {"a": [reading("a", 35)]}


async def test_a_problem_pauses_before_it_withdraws_its_key(weir, tmp_path):
    kafka = Kafka(weir)
    await weir.deploy(sql_file(tmp_path, "hot", f"-- weir.on_problem: pause\n{HOT}"), sql=READINGS)
    rows = [reading("a", 35), reading("b", 35), reading("a", "warm"), reading("b", 36), reading("b", "mild")]
    await weir.publish("readings", rows, check=False)
    assert "offset 2" in (await until_state(weir, "hot", "paused"))["reason"]
    assert await kafka.log("hot") == {"a": [rows[0]], "b": [rows[1]]}

    await weir.resume("hot", skip=True)
    assert "offset 4" in (await until_state(weir, "hot", "paused"))["reason"]
    assert await kafka.log("hot") == {"a": [rows[0], None], "b": [rows[1], rows[3]]}

    await weir.resume("hot", skip=True)
    await weir.wait()
    assert await kafka.log("hot") == {"a": [rows[0], None], "b": [rows[1], rows[3], None]}
    assert await kafka.column(await fact(weir, "hot", "problem topic"), "offset") == [2, 4]
