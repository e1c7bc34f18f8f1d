"""`--rebuild` keeps the rows that others put in an adopted target, by refusing, unless it is told to drop them."""

import pytest

from tests.support.advice import follow, ways
from tests.support.kafka import Kafka
from tests.support.pipeline import HOT, READINGS, reading, sql_file
from tests.support.waiting import until_state
from transform_core.errors import Refused

pytestmark = pytest.mark.broker

INSERT = "INSERT INTO {} SELECT id, temp FROM readings"
THEIRS, OURS = reading("theirs", 1), reading("ours", 40)


def definition(kind, name="kept", settings="WITH (adopt = true)"):
    return f"CREATE {kind} {name} (id VARCHAR PRIMARY KEY, temp INT) {settings};"


async def adopt(weir, kind):
    await weir.deploy(sql=READINGS + definition(kind))
    await (weir.load if kind == "TABLE" else weir.publish)("kept", [THEIRS])
    await weir.publish("readings", [OURS])


async def rows_of(weir, name):
    return sorted(await weir.query(name, wait=True), key=lambda row: row["id"])


@pytest.mark.parametrize("kind", ["TABLE", "STREAM"])
async def test_they_are_counted_and_go_only_when_told_to(weir, kind):
    await adopt(weir, kind)
    await weir.deploy(sql=INSERT.format("kept"))
    await weir.wait()
    for plan in (True, False):
        with pytest.raises(Refused, match=r"delete 1 of the 2 row.*adopted") as refused:
            await weir.deploy(sql=INSERT.format("kept"), rebuild=True, plan=plan)
    assert "have expired" not in str(refused.value)
    assert await rows_of(weir, "kept") == [OURS, THEIRS]
    planned = await weir.deploy(sql=INSERT.format("kept"), rebuild=True, drop_expired=True, plan=True)
    assert "delete 1 of the 2 row" in planned.notes[0]

    await follow(ways(str(refused.value))[1], weir, INSERT.format("kept"))
    assert await rows_of(weir, "kept") == [OURS]
    # The rows that a new statement leaves out are the transform's own.
    await weir.deploy(sql=INSERT.format("kept") + " WHERE temp < 0", rebuild=True)
    assert await rows_of(weir, "kept") == []


async def test_they_outlast_the_setting_and_stay_when_the_transform_moves_on(weir, tmp_path):
    await adopt(weir, "STREAM")
    await weir.deploy(sql_file(tmp_path, "fill", INSERT.format("kept")))
    await weir.wait()
    await weir.deploy(sql=definition("STREAM", settings=""))
    with pytest.raises(Refused, match="delete 1 of the 2 row") as refused:
        await weir.deploy(tmp_path / "fill.sql", rebuild=True)
    moved = sql_file(tmp_path, "fill", INSERT.format("other"))
    await follow(ways(str(refused.value))[0], weir, definition("STREAM", "other", ""), moved)
    assert (await rows_of(weir, "kept"), await rows_of(weir, "other")) == ([OURS, THEIRS], [OURS])


@pytest.mark.parametrize("kind", ["TABLE", "STREAM"])
async def test_a_transform_that_moves_into_an_adopted_target_counts_them_too(idle, tmp_path, kind):
    await adopt(idle, kind)
    await idle.deploy(sql_file(tmp_path, "fill", HOT))
    with pytest.raises(Refused, match="delete 1 of the 1 row"):
        await idle.deploy(sql_file(tmp_path, "fill", INSERT.format("kept")), rebuild=True)


async def test_a_namesakes_rows_go_only_by_the_advice_that_says_so(weir):
    kafka, adopting = Kafka(weir), HOT.replace(" AS ", " WITH (adopt = true) AS ")
    await weir.deploy(sql=READINGS + HOT)
    await weir.publish("readings", [OURS])
    await weir.wait()
    await kafka.replace("hot", config={"cleanup.policy": "compact"})
    await kafka.produce("hot", [THEIRS], key=b"theirs")
    losing = ways((await until_state(weir, "hot", "stopped"))["reason"])[1]
    assert "To delete the new topic's rows, give hot adopt = true" in losing
    with pytest.raises(Refused, match="delete 1 of the 1 row"):
        await weir.deploy(sql=adopting, rebuild=True)
    await follow(losing, weir, adopting)
    assert await rows_of(weir, "hot") == [OURS]
