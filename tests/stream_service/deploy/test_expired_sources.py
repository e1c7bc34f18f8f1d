"""`--rebuild` keeps the rows whose source records have expired, by refusing, unless it is told to drop them."""

import pytest

from stream_service import Worker
from tests.support.advice import follow
from tests.support.kafka import Kafka
from tests.support.pipeline import HOT, NUMBERS, READINGS, numbered, reading
from tests.support.waiting import until_state
from transform_core.errors import Refused

pytestmark = pytest.mark.broker

LATEST = "CREATE {} latest (PRIMARY KEY (k)) AS SELECT n % 100 AS k, n + {} AS n FROM numbers"


async def rows_of(workspace, name):
    return sorted(tuple(row.values()) for row in await workspace.query(name, wait=True))


@pytest.mark.parametrize(("kind", "deleted"), [("STREAM", False), ("STREAM", True), ("TABLE", False)])
async def test_it_is_refused_with_the_count(weir, kind, deleted):
    kafka = Kafka(weir)
    await weir.deploy(sql=NUMBERS + LATEST.format(kind, 0))
    # Keys 0 to 29 come again, so of the 70 records that expire, only 40 are their key's latest.
    await kafka.produce("numbers", numbered(130))
    before = await rows_of(weir, "latest")
    await kafka.expire("numbers", before=70)
    if deleted:
        await weir.delete("latest")
    for plan in (True, False):
        with pytest.raises(Refused, match=r"(?s)delete 40 of the 100 row.*--drop-expired"):
            await weir.deploy(sql=LATEST.format(kind, 1), rebuild=True, plan=plan)
    assert await rows_of(weir, "latest") == before

    await weir.deploy(sql=LATEST.format(kind, 1), rebuild=True, drop_expired=True)
    assert await rows_of(weir, "latest") == sorted((n % 100, n + 1) for n in range(70, 130))
    # Nothing more has expired since.
    await weir.deploy(sql=LATEST.format(kind, 2), rebuild=True)
    assert await rows_of(weir, "latest") == sorted((n % 100, n + 2) for n in range(70, 130))


async def test_expired_records_that_no_row_comes_from_are_no_obstacle(weir):
    kafka = Kafka(weir)
    await weir.deploy(sql=NUMBERS + LATEST.format("STREAM", 0))
    await kafka.produce("numbers", numbered(200))
    await weir.wait()
    await kafka.expire("numbers", before=100)
    await weir.deploy(sql=LATEST.format("STREAM", 1) + " WHERE n % 100 < 10", rebuild=True)
    assert await rows_of(weir, "latest") == [(k, 101 + k) for k in range(10)]


async def test_a_joined_row_that_would_lose_its_other_side_counts(weir):
    kafka = Kafka(weir)
    join = """CREATE STREAM seen (PRIMARY KEY (id, k)) AS
        SELECT id, 0 AS k, n FROM readings LEFT JOIN known ON temp = n"""
    await kafka.create("known")
    await weir.deploy(sql=READINGS + "CREATE STREAM known (n INT PRIMARY KEY);" + join)
    await weir.publish("readings", [reading(str(n), n) for n in range(5)])
    for n in range(5):
        await kafka.produce("known", [{"n": n}], key=b"%d" % n)
    await weir.wait()
    await kafka.expire("known", before=2)
    with pytest.raises(Refused, match="delete or change 2 of the 5 row"):
        await weir.deploy(sql=join, rebuild=True)


async def test_an_unchanged_statement_is_rebuilt_when_nothing_else_is_deployed(weir):
    kafka = Kafka(weir)
    await weir.deploy(sql=READINGS + HOT)
    await weir.publish("readings", [reading("a", 35)])
    await weir.wait()
    await kafka.produce("hot", [None], key=b"a")
    assert "rebuild" not in {row["action"] for row in await weir.deploy(sql=NUMBERS + HOT, rebuild=True)}
    await weir.deploy(sql=NUMBERS + HOT, rebuild=True)
    assert await rows_of(weir, "hot") == [("a", 35)]
    with pytest.raises(Refused, match="with --rebuild"):
        await weir.deploy(sql=HOT, drop_expired=True)


async def test_a_repeated_deploy_drops_no_other_transforms_rows(weir):
    other = LATEST.format("STREAM", 0).replace("latest", "other")
    await weir.deploy(sql=f"{NUMBERS}{LATEST.format('STREAM', 0)}; {other}")
    await Kafka(weir).produce("numbers", numbered(100))
    await weir.wait()
    await Kafka(weir).expire("numbers", before=70)
    edited = {"sql": f"{LATEST.format('STREAM', 1)}; {other}", "rebuild": True, "drop_expired": True}
    assert "delete 70 of the 100" in (await weir.deploy(**edited, plan=True)).notes[0]
    await weir.deploy(**edited)
    with pytest.raises(Refused, match="all of latest, other"):
        await weir.deploy(**edited)
    assert [len(await rows_of(weir, name)) for name in ("latest", "other")] == [30, 100]


async def test_records_that_expire_during_a_rebuild_are_not_skipped(idle):
    await idle.deploy(sql=NUMBERS + LATEST.format("STREAM", 0))
    await Kafka(idle).produce("numbers", numbered(100))
    async with Worker(idle.settings):
        await idle.wait()
    await idle.deploy(sql=LATEST.format("STREAM", 1), rebuild=True)
    await Kafka(idle).expire("numbers", before=70)
    async with Worker(idle.settings):
        reason = (await until_state(idle, "latest", "stopped"))["reason"]
        with pytest.raises(Refused, match="can't skip"):
            await idle.resume("latest", skip=True)
        with pytest.raises(Refused, match="delete 70 of the 100"):
            await follow(reason, idle, LATEST.format("STREAM", 1))
    assert len(await idle.query("latest")) == 100
