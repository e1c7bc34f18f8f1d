"""Settings change on a deployed object, which keeps its rows, and its transforms keep running."""

from datetime import UTC, datetime, timedelta

import pytest

from stream_service.catalog.access import Access
from tests.support.kafka import Kafka, fact
from tests.support.pipeline import COPIED, NUMBERS, numbered
from tests.support.waiting import until, until_status
from transform_core.errors import Denied, Refused

pytestmark = pytest.mark.broker

DAY_MS = 86_400_000
START = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=1)
UNPAID = """CREATE STREAM unpaid AS SELECT o.id FROM orders o
    LEFT JOIN payments p ON p.id = o.id AND p.at BETWEEN o.at AND o.at + INTERVAL 10 SECOND WHERE p.id IS NULL"""


def numbers(settings):
    return f"CREATE STREAM numbers (n INT) WITH ({settings});"


def timed(settings):
    return "".join(
        f"CREATE STREAM {name} (id INT, at TIMESTAMP) WITH (time_column = 'at', {settings});"
        for name in ("orders", "payments")
    )


def at(identity, seconds):
    return {"id": identity, "at": (START + timedelta(seconds=seconds)).isoformat()}


async def until_retention(kafka, topic, milliseconds):
    async def is_set():
        return (await kafka.config(topic))["retention.ms"] == str(milliseconds)

    await until(is_set)


async def test_retention_changes_on_a_source_and_on_a_derived_stream(weir):
    kafka = Kafka(weir)
    await weir.deploy(sql=numbers("retention = '7 days'") + COPIED)
    await weir.publish("numbers", numbered(3))
    await kafka.configure("copied", {"max.message.bytes": "2000000"})
    group = await fact(weir, "copied", "consumer group")
    changed = NUMBERS + COPIED.replace("copied AS", "copied WITH (retention = '30 days') AS")

    planned = {row["name"]: row["detail"] for row in await weir.deploy(sql=changed, plan=True) if row["detail"]}
    assert planned == {
        "numbers": "its retention would change from '1 week' to keeping records for good",
        "copied": "its retention would change from keeping records for good to '30 days', "
        "and Kafka would delete older records",
    }
    await until_retention(kafka, "numbers", 7 * DAY_MS)
    await weir.deploy(sql=changed)
    await until_retention(kafka, "numbers", -1)
    await until_retention(kafka, "copied", 30 * DAY_MS)
    assert (await kafka.config("copied"))["max.message.bytes"] == "2000000"
    assert {row["action"] for row in await weir.deploy(sql=changed)} == {"keep"}
    assert "30 days" in (await weir.show("copied"))[-1].sql

    await weir.publish("numbers", numbered(3, 5))
    await weir.wait()
    assert (await kafka.rows("copied"), await fact(weir, "copied", "consumer group")) == (numbered(5), group)


async def test_the_retention_of_someone_elses_topic_changes_only_when_it_is_adopted(idle):
    kafka = Kafka(idle)
    await kafka.create("numbers")
    await idle.deploy(sql=numbers("retention = '7 days'"))
    with pytest.raises(Refused, match="adopt = true"):
        await idle.deploy(sql=numbers("retention = '1 day'"))
    await idle.deploy(sql=numbers("retention = '1 day', adopt = true"))
    await until_retention(kafka, "numbers", DAY_MS)


async def test_an_idle_timeout_frees_the_windows_of_a_running_join(weir):
    await weir.deploy(sql=timed("max_lateness = '1 second'") + UNPAID)
    await weir.publish("orders", [at(1, 0)])
    assert list(await weir.query("unpaid", wait=True)) == []
    await weir.deploy(sql=timed("max_lateness = '1 second', idle_timeout = '1 second'"))
    await until_status(weir, "unpaid", lambda row: row["written"])
    assert await Kafka(weir).column("unpaid", "id") == [1]


async def test_more_lateness_opens_no_window_that_has_closed(weir):
    await weir.deploy(sql=timed("max_lateness = '1 second'") + UNPAID)
    await weir.publish("orders", [at(1, 0), at(2, 100)])
    await weir.publish("payments", [at(0, 50)])
    assert list(await weir.query("unpaid", wait=True)) == [{"id": 1}]

    await weir.deploy(sql=timed("max_lateness = '100 seconds'"))
    await weir.pause("unpaid")
    await weir.resume("unpaid")
    # The first is for a window that has closed. The third is late only by the old setting.
    await weir.publish("payments", [at(1, 5), at(0, 150), at(2, 105), at(0, 900)])
    assert list(await weir.query("unpaid", wait=True)) == [{"id": 1}]
    assert [problem["reason"][:4] for problem in await weir.problems("unpaid")] == ["late"]


async def test_an_epoch_unit_mends_the_problem_records_that_ask_for_one(weir):
    stream = "CREATE STREAM events (at TIMESTAMP){};"
    await weir.deploy(sql=stream.format("") + "CREATE STREAM years AS SELECT YEAR(at) AS year FROM events")
    await weir.publish("events", [{"at": 2_000_000_000}], check=False)
    await weir.wait()
    assert "epoch_unit" in (await weir.problems("years"))[0]["reason"]
    await weir.deploy(sql=stream.format(" WITH (epoch_unit = 's')"))
    await weir.retry("years")
    assert list(await weir.query("years", wait=True)) == [{"year": 2033}]


async def test_transforms_follow_their_objects_to_another_space(idle):
    def project(space):
        setting = f"WITH (space = '{space}')"
        return f"""CREATE STREAM numbers (n INT) {setting}; CREATE STREAM copied {setting} AS SELECT n FROM numbers;
            CREATE TABLE stock (n INT) {setting}; CREATE TABLE total {setting} AS SELECT SUM(n) AS n FROM stock"""

    def token(*spaces):
        return idle.seen_by(Access(role="write", spaces=frozenset(spaces)))

    async def transforms(workspace):
        return sorted(row["name"] for row in (await workspace.status()).transforms)

    await idle.deploy(sql=project("shop"))
    with pytest.raises(Denied):
        await token("shop").deploy(sql=project("hr"))
    await token("shop", "hr").deploy(sql=project("hr"))
    assert (await transforms(token("shop")), await transforms(token("hr"))) == ([], ["copied", "total"])

    for name in ("numbers", "fresh"):
        with pytest.raises(Denied, match="adopt"):
            await token("hr").deploy(sql=numbers("space = 'hr', adopt = true").replace("numbers", name))
    await idle.deploy(sql="CREATE STREAM secret WITH (space = 'board') AS SELECT n FROM numbers")
    with pytest.raises(Denied, match="another data space"):
        await token("hr").deploy(sql=numbers("space = 'hr', retention = '1 second'"))


async def test_advice_to_drop_says_that_rows_are_lost(idle):
    await idle.deploy(sql=NUMBERS + COPIED)
    for sql in (numbers("topic = 'other'"), COPIED.replace("n FROM", "-n AS n FROM")):
        with pytest.raises(Refused, match=r"lose the rows.*`weir drop"):
            await idle.deploy(sql=sql)
