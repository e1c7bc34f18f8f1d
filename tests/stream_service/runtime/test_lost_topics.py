"""A topic that is gone, or is a namesake, stops a transform. The way out in the message is followed to its end."""

import shutil

import pytest

from stream_service import Worker
from tests.support.advice import follow, ways
from tests.support.kafka import Kafka, fact, internal_topic
from tests.support.pipeline import COPIED, HOT, NUMBERS, READINGS, deletion, numbered, partitioned, reading, sql_file
from tests.support.waiting import until, until_state
from transform_core.errors import Refused, Stopped

pytestmark = pytest.mark.broker

COMPACT = {"cleanup.policy": "compact"}
WARM = [reading(f"r{n}", 40 + n) for n in range(20)]


def by_id(rows):
    return {row["id"]: row for row in rows}


async def reason_of(workspace, transform):
    return (await until_state(workspace, transform, "stopped"))["reason"]


@pytest.mark.parametrize("namesake", [None, COMPACT, {}], ids=["gone", "compacted namesake", "default namesake"])
async def test_a_keyed_target_is_refilled(weir, namesake):
    kafka = Kafka(weir)
    await weir.deploy(sql=READINGS + HOT)
    await weir.publish("readings", WARM)
    await weir.wait()
    await (kafka.delete("hot") if namesake is None else kafka.replace("hot", config=namesake))
    await weir.publish("readings", [reading("new", 99)])
    reason = await reason_of(weir, "hot")
    assert (await weir.status()).faults

    for skip in (False, True):
        with pytest.raises(Refused, match="--rebuild"):
            await weir.resume("hot", skip=skip)
    assert namesake is None or await kafka.rows("hot") == []
    reason = await reason_of(weir, "hot")
    await follow(reason, weir, READINGS + HOT)
    await weir.wait()
    assert await kafka.current("hot") == by_id([*WARM, reading("new", 99)])
    assert (await weir.status()).faults == []

    await weir.delete("hot")
    assert await weir.drop("hot") == (namesake is None)
    await weir.drop("readings")
    assert await kafka.topics() == (set() if namesake is None else {"hot"})


async def test_a_log_is_refilled_from_where_it_began(weir):
    kafka, latest = Kafka(weir), "-- weir.start: latest\n" + COPIED
    await weir.deploy(sql=NUMBERS)
    await weir.publish("numbers", numbered(3))
    await weir.deploy(sql=latest)
    await weir.publish("numbers", numbered(3, 6))
    await weir.wait()
    await kafka.replace("copied")
    await weir.publish("numbers", numbered(6, 7))
    await follow(await reason_of(weir, "copied"), weir, latest)
    await weir.wait()
    assert await kafka.rows("copied") == numbered(3, 7)


async def test_a_chain_is_refilled_from_its_start_and_the_rest_is_left_alone(idle):
    kafka = Kafka(idle)
    sql = f"""{READINGS}{HOT}
        CREATE STREAM hotter (PRIMARY KEY (id)) AS SELECT id, temp FROM hot WHERE temp >= 50;
        CREATE STREAM other (PRIMARY KEY (id)) AS SELECT id FROM readings"""
    await idle.deploy(sql=sql)
    await idle.publish("readings", WARM)
    async with Worker(idle.settings):
        await idle.wait()
    await kafka.delete("hot")
    for rebuilt in ("hot", "hotter"):
        changes = await idle.deploy(sql=sql, rebuild=True)
        assert [row["name"] for row in changes if row["action"] == "rebuild"] == [rebuilt]
        if rebuilt == "hot":
            with pytest.raises(Refused, match="hot hasn't been refilled"):
                await idle.deploy(sql=sql, rebuild=True, drop_expired=True)
        async with Worker(idle.settings):
            await idle.wait(rebuilt)
    assert await kafka.log("hotter") == {row["id"]: [row] for row in WARM[10:]}


async def test_a_new_source_that_is_longer_than_the_old_one_is_read_from_its_start(idle):
    kafka = Kafka(idle)
    await idle.deploy(sql=partitioned(2) + COPIED)
    await kafka.produce("numbers", numbered(3))
    async with Worker(idle.settings):
        await idle.wait()
    await kafka.replace("numbers")
    await kafka.produce("numbers", numbered(10, 20))
    assert "numbers was deleted, and another has its name" in " ".join((await idle.status()).faults)
    async with Worker(idle.settings):
        reason = await reason_of(idle, "copied")
        assert await kafka.rows("copied") == numbered(3)
        await follow(reason, idle)
        await idle.wait()
    assert await kafka.rows("copied") == numbered(3) + numbered(10, 20)


async def test_a_keyed_target_follows_a_new_source_only_when_told_to_lose_rows(weir):
    kafka = Kafka(weir)
    await weir.deploy(sql=READINGS + HOT)
    await weir.publish("readings", WARM)
    await weir.wait()
    await kafka.delete("readings")
    reason = await reason_of(weir, "hot")
    assert f"Create the topic {kafka.topic('readings')} again" in reason
    assert "To delete the rows of hot" in reason
    await kafka.create("readings", config=COMPACT)
    await weir.publish("readings", WARM[:5])
    with pytest.raises(Refused, match="delete 15 of the 20 row"):
        await weir.deploy(sql=HOT, rebuild=True)
    await follow(ways(reason)[1], weir, HOT)
    await weir.wait()
    assert await kafka.current("hot") == by_id(WARM[:5])


async def test_a_keyed_target_keeps_its_rows_when_a_new_source_goes_to_another(weir, tmp_path):
    kafka = Kafka(weir)
    await weir.deploy(sql_file(tmp_path, "warm", HOT), sql=READINGS)
    await weir.publish("readings", WARM)
    await weir.wait()
    await kafka.delete("readings")
    keeping, _ = ways(await reason_of(weir, "warm"))
    await weir.deploy(sql=READINGS)
    await weir.publish("readings", WARM[:5])
    await follow(keeping, weir, None, sql_file(tmp_path, "warm", HOT.replace("hot", "again")))
    await weir.wait()
    assert [await kafka.current(name) for name in ("hot", "again")] == [by_id(WARM), by_id(WARM[:5])]


async def test_a_missing_source_is_deployed_again_and_each_step_says_what_is_left(weir):
    kafka, unread = Kafka(weir), "may never have been read"
    numbers = "CREATE STREAM numbers (n INT) WITH (partitions = 2, retention = '1 hour');"
    await weir.deploy(sql=numbers + COPIED)
    await kafka.produce("numbers", numbered(3))
    await weir.wait()
    await kafka.delete("numbers")
    reason = await reason_of(weir, "copied")
    assert unread in reason
    assert "again: `weir deploy` does that" in reason
    with pytest.raises(Refused, match="numbers no longer exists"):
        await weir.resume("copied")

    for plan in (True, False):
        assert "numbers" not in await kafka.topics()
        changes = [row for row in await weir.deploy(sql=numbers + COPIED, plan=plan) if row["action"] != "keep"]
        assert [(row["action"], row["name"]) for row in changes] == [("create", kafka.topic("numbers"))]
    assert (await kafka.partitions("numbers"), (await kafka.config("numbers"))["retention.ms"]) == (2, "3600000")
    await kafka.produce("numbers", numbered(10, 20))
    with pytest.raises(Stopped) as waited:
        await weir.wait()
    for reason in (await reason_of(weir, "copied"), await fact(weir, "copied", "reason"), str(waited.value)):
        assert (unread in reason, "Create the topic" in reason, "no longer exists" in reason) == (True, False, False)

    assert unread in " ".join(await weir.resume("copied", skip=True))
    await weir.wait()
    assert await kafka.rows("copied") == numbered(3) + numbered(10, 20)
    await weir.delete("copied")
    assert await weir.drop("numbers")


async def test_a_lookup(weir):
    kafka = Kafka(weir)
    await weir.deploy(sql=READINGS + NUMBERS)
    await weir.deploy(
        sql="""-- weir.lookup: readings
        CREATE STREAM felt AS SELECT n, temp FROM numbers LEFT JOIN readings ON id = CAST(n AS VARCHAR)"""
    )
    await weir.publish("readings", [reading("0", 10), reading("1", 11)])
    await weir.publish("numbers", numbered(1))
    await weir.wait()
    await kafka.replace("readings", config=COMPACT)
    await weir.publish("numbers", numbered(1, 2))
    reason = await reason_of(weir, "felt")
    await weir.publish("readings", [reading("1", 21)])
    await follow(reason, weir)
    await weir.wait()
    assert await kafka.column("felt", "temp") == [10, 21]


@pytest.mark.parametrize("suffix", ["changelog", "exchange.materialize", "problems", "positions"])
async def test_an_internal_topic(idle, suffix):
    kafka, elected = Kafka(idle), "CREATE STREAM hot (PRIMARY KEY (id)) AS SELECT LOWER(id) AS id, temp FROM readings"
    await idle.deploy(sql=READINGS + elected)
    await idle.publish("readings", [*WARM, {"id": "bad", "temp": "x"}], check=False)
    async with Worker(idle.settings):
        await idle.wait()
        await idle.retry("hot")
    await kafka.replace(await internal_topic(idle, "hot", suffix))
    await idle.publish("readings", [deletion("r0"), {"id": "worse", "temp": "y"}], check=False)
    async with Worker(idle.settings):
        await follow(await reason_of(idle, "hot"), idle, elected)
        await idle.wait()
        assert "worse" in [problem["key"] for problem in await idle.problems("hot")]
    assert await kafka.log("hot") == {row["id"]: [row] for row in WARM} | {"r0": [WARM[0], None]}


async def test_a_log_that_has_lost_its_state_goes_on_under_another_name(weir):
    kafka = Kafka(weir)
    pairs = "CREATE STREAM {} AS SELECT a.n FROM numbers a JOIN numbers b ON a.n = b.n + 1"
    await weir.deploy(sql=NUMBERS + pairs.format("pairs"))
    await weir.publish("numbers", numbered(3))
    await weir.wait()
    await kafka.delete(await internal_topic(weir, "pairs", "changelog"))
    reason = await reason_of(weir, "pairs")
    assert "target of another name" in reason
    await follow(reason, weir)
    await weir.deploy(sql=pairs.format("again"))
    await weir.wait()
    assert [sorted(await kafka.column(name, "n")) for name in ("pairs", "again")] == [[1, 2], [1, 2]]


async def test_state_that_was_purged_from_its_topic_is_not_restored_in_part(idle):
    kafka = Kafka(idle)
    await idle.deploy(sql=READINGS + HOT)
    await idle.publish("readings", WARM)
    async with Worker(idle.settings):
        await idle.wait()
    changelog = await internal_topic(idle, "hot", "changelog")
    await kafka.configure(changelog, {"cleanup.policy": "delete"})
    await kafka.expire(changelog, before=10)
    await kafka.configure(changelog, COMPACT)
    shutil.rmtree(idle.settings.home / "workers")
    await idle.publish("readings", [deletion("r0")])
    async with Worker(idle.settings):
        await follow(await reason_of(idle, "hot"), idle, HOT)
        await idle.wait()
    assert await kafka.current("hot") == by_id(WARM[1:])


async def test_a_keyed_source_that_gained_partitions(weir):
    kafka = Kafka(weir)
    await weir.deploy(sql=READINGS + HOT)
    await weir.publish("readings", WARM)
    await weir.wait()
    await kafka.grow("readings", 2)
    reason = await reason_of(weir, "hot")
    assert "Copy its rows to a new topic" in reason
    await weir.deploy(sql=READINGS.replace("readings", "wider"))
    await weir.publish("wider", [*await weir.query("readings"), deletion("r0")])
    await follow(reason, weir, HOT.replace("readings", "wider"))
    await weir.wait()
    assert await kafka.current("hot") == by_id(WARM[1:])


@pytest.mark.parametrize("key", ["", "(PRIMARY KEY (n))"])
async def test_a_table_that_was_deleted_is_refilled(idle, key):
    table = f"CREATE TABLE kept {key} AS SELECT n FROM numbers"
    await idle.deploy(sql=NUMBERS + table)
    await idle.publish("numbers", numbered(3))
    sink = await internal_topic(idle, "kept", "sink")

    async def is_purged():
        return any((await Kafka(idle).starts(sink)).values())

    async with Worker(idle.settings):
        await idle.wait()
        await until(is_purged)
    shutil.rmtree(idle.settings.home / "lake")
    async with Worker(idle.settings):
        await follow(await reason_of(idle, "kept"), idle, table)
        await idle.wait()
    assert sorted(row["n"] for row in await idle.query("kept")) == [0, 1, 2]


async def test_the_reader_of_a_refilled_log_is_not_told_to_read_it_again(weir):
    kafka, again = Kafka(weir), "CREATE STREAM {} AS SELECT n FROM copied"
    await weir.deploy(sql=NUMBERS + COPIED + again.format("again"))
    await weir.publish("numbers", numbered(3))
    await weir.wait()
    await kafka.delete("copied")
    with pytest.raises(Refused, match="--rebuild refills it"):
        await weir.deploy(sql=COPIED.replace("numbers", "numbers WHERE n >= 0"), resume=True)
    reason = await reason_of(weir, "again")
    assert "First let the transform that writes" in reason
    await weir.deploy(sql=COPIED, rebuild=True)
    await follow(reason, weir)
    await weir.deploy(sql=again.format("afresh"))
    await weir.wait()
    assert [await kafka.rows(name) for name in ("copied", "again", "afresh")] == [numbered(3)] * 3


async def test_a_namesake_that_holds_records_is_left_to_their_owner(idle):
    kafka, sql = Kafka(idle), NUMBERS + COPIED + READINGS + HOT
    await idle.deploy(sql=sql)
    await kafka.replace("copied")
    await kafka.produce("copied", numbered(1))
    assert "target of another name" in (await idle.status()).faults[-1]
    changes = await idle.deploy(sql=sql, rebuild=True)
    assert ({row["action"] for row in changes}, "can't be rebuilt" in changes.notes[0]) == ({"keep"}, True)
