"""A target's topic is Weir's to write, and keeps its rows."""

import time
from dataclasses import replace

import pytest

from stream_service import Worker, Workspace
from stream_service.catalog.catalog import Catalog
from stream_service.testing.live import WAIT_SECONDS
from tests.support.advice import follow
from tests.support.kafka import Kafka
from tests.support.pipeline import COPIED, HOT, NUMBERS, READINGS, numbered, reading
from tests.support.waiting import until_state
from transform_core.errors import Refused

pytestmark = pytest.mark.broker

ADOPTING = COPIED.replace("copied AS", "copied WITH (adopt = true) AS")
MONTH_MS = 30 * 86_400_000


@pytest.fixture
async def neighbour(weir, tmp_path):
    """Another workspace, with its own WEIR_PREFIX, that sees the same topics."""
    settings = replace(weir.settings, home=tmp_path / "neighbour", prefix=f"{weir.settings.prefix}next.")
    async with Workspace(settings, timeout=WAIT_SECONDS) as workspace:
        yield workspace


@pytest.mark.parametrize("policy", ["delete", "compact,delete"])
async def test_a_keyed_target_that_would_expire_is_refused_until_it_is_mended(weir, policy):
    kafka = Kafka(weir)
    await kafka.create("hot", config={"cleanup.policy": policy})
    for plan in (True, False):
        with pytest.raises(Refused, match=r"cleanup\.policy") as refused:
            await weir.deploy(sql=READINGS + HOT, plan=plan)
    assert await kafka.topics() == {"hot"}
    if policy == "delete":
        await follow(str(refused.value), weir)
        await weir.deploy(sql=READINGS + HOT)
        await kafka.produce("readings", [reading("a", 35)], key=b"a", timestamp_ms=time.time_ns() // 10**6 - MONTH_MS)
        assert list(await weir.query("hot", wait=True)) == [reading("a", 35)]


async def test_a_later_change_of_policy_stops_the_transform(weir):
    kafka = Kafka(weir)
    await weir.deploy(sql=READINGS + HOT)
    await weir.wait()
    await kafka.configure("hot", {"cleanup.policy": "delete"})
    assert "cleanup.policy=delete" in " ".join((await weir.status()).faults)
    reason = (await until_state(weir, "hot", "stopped"))["reason"]
    await weir.publish("readings", [reading("a", 35)])
    await follow(reason, weir, HOT)
    await weir.wait()
    assert (await kafka.log("hot"), (await weir.status()).faults) == ({"a": [reading("a", 35)]}, [])


async def test_another_workspaces_target_is_refused_even_while_it_is_empty(weir, neighbour):
    kafka = Kafka(weir)
    await weir.deploy(sql=NUMBERS + COPIED)
    with pytest.raises(Refused, match=r"(?s)target in another workspace.*adopt = true"):
        await neighbour.deploy(sql=NUMBERS + COPIED)
    assert len(await neighbour.list()) == 0

    await neighbour.deploy(sql=NUMBERS + ADOPTING)
    await weir.publish("numbers", numbered(1))
    async with Worker(neighbour.settings):
        await neighbour.wait()
    await weir.wait()
    await weir.delete("copied")
    assert not await weir.drop("copied")
    assert await kafka.rows("copied") == numbered(1) * 2


async def test_a_dropped_target_is_free_again(weir, neighbour):
    await Kafka(weir).create("copied", config={"retention.ms": "3600000"})
    created = {row["name"]: row["detail"] for row in await weir.deploy(sql=NUMBERS + COPIED) if row["kind"] == "stream"}
    assert "deletes records after 1 hour" in created["copied"]
    await weir.delete("copied")
    await weir.drop("copied")
    assert "create" in {row["action"] for row in await neighbour.deploy(sql=NUMBERS + COPIED)}


async def test_a_topic_with_records_is_written_only_when_adopted(weir):
    kafka, insert = Kafka(weir), "INSERT INTO copied SELECT n FROM numbers"
    await kafka.create("copied")
    await kafka.produce("copied", numbered(100, 101))
    with pytest.raises(Refused, match="holds records"):
        await weir.deploy(sql=NUMBERS + COPIED)
    await weir.deploy(sql=NUMBERS + "CREATE STREAM copied (n INT)")
    with pytest.raises(Refused, match="holds records"):
        await weir.deploy(sql=insert)
    await weir.deploy(sql=f"CREATE STREAM copied (n INT) WITH (adopt = true); {insert}")
    await weir.publish("numbers", numbered(1))
    await weir.wait()
    assert await kafka.column("copied", "n") == [100, 0]


async def test_the_claim_of_a_deploy_that_was_cut_short_is_still_the_workspaces(idle, monkeypatch):
    def interrupt(*_):
        raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Catalog, "commit", interrupt)
        await idle.deploy(sql=NUMBERS + COPIED)
    await idle.deploy(sql=NUMBERS + COPIED)
    assert len([topic for topic in await Kafka(idle).topics() if topic.startswith("claim.")]) == 1
