"""On real Kafka: each way out of a truncate, and the values of records that an earlier Weir read."""

from unittest.mock import patch

import pytest

from stream_service import Worker
from stream_service.runtime import loop
from stream_service.runtime.debezium.upserts import Upserts
from stream_service.runtime.stop_conditions import Pauses
from tests.support.advice import follow
from tests.support.compaction import compact_until, keys_in
from tests.support.debezium import LEFT_OUT, change
from tests.support.kafka import Kafka
from tests.support.waiting import until_state
from transform_core.errors import Refused

pytestmark = pytest.mark.broker

SOURCE = "CREATE STREAM s (id INT PRIMARY KEY, n INT, body VARCHAR) WITH (format = 'debezium', topic = 'cdc')"
COPY = "CREATE STREAM o (PRIMARY KEY (id)) AS SELECT * FROM s"


async def source(workspace, partitions):
    """Its topic isn't compacted, so it takes a truncate's NULL key. Gives a function that writes a change."""
    kafka = Kafka(workspace)
    await kafka.create("cdc", partitions)
    await workspace.deploy(sql=SOURCE)

    async def write(partition, op, lsn, **row):
        key, value = change(op, lsn and {"lsn": lsn}, **row)
        await kafka.produce("cdc", [value], key=key, partition=partition)

    return write


async def rows_of(workspace, name):
    return [tuple(row.values()) for row in await workspace.query(f"SELECT * FROM {name} ORDER BY id", wait=True)]


@pytest.mark.parametrize("flag", ["--truncate", "--skip"])
async def test_a_truncate_among_partitions_pauses_until_it_is_applied_or_skipped(idle, flag):
    write = await source(idle, 3)
    await idle.deploy(sql=COPY)
    async with Worker(idle.settings), Worker(idle.settings):
        await write(0, "c", 10, id=1, n=1, body="old")
        await write(1, "c", 11, id=2, n=1, body="old")
        await write(1, "c", 21, id=3, n=1, body="new")
        await idle.wait()
        with pytest.raises(Refused, match="isn't paused at a truncate"):
            await idle.resume("o", truncate=True)
        await write(0, "t", 20)
        reason = (await until_state(idle, "o", "paused"))["reason"]
        assert len(await idle.query("o")) == 3
        await write(2, "c", 12, id=4, n=1, body="late")
        await write(1, "u", 22, id=3, n=2, body=LEFT_OUT)

        assert f"`weir resume {flag} o`" in reason
        with pytest.raises(Refused, match="would pause again"):
            await idle.resume("o")
        await follow(f"Run `weir resume {flag} o`", idle)
        truncated, kept = [(3, 2, "new")], [(1, 1, "old"), (2, 1, "old"), (3, 2, "new"), (4, 1, "late")]
        assert await rows_of(idle, "o") == (truncated if flag == "--truncate" else kept)
        assert len(await idle.problems("o")) == (flag == "--skip")
        assert await rows_of(idle, "s") == truncated
        previewed = (await idle.preview(sql=COPY)).rows
        assert [tuple(row.values()) for row in previewed] == truncated


async def test_a_rebuild_pauses_at_a_truncate_too(weir):
    write = await source(weir, 2)
    await write(1, "c", 10, id=1, n=1, body="old")
    await write(1, "c", 21, id=2, n=1, body="new")
    await write(0, "t", 20)
    for sql, rebuild in ((COPY, False), (f"{COPY} WHERE n > 0", True)):
        await weir.deploy(sql=sql, rebuild=rebuild)
        await follow((await until_state(weir, "o", "paused"))["reason"], weir)
        assert await rows_of(weir, "o") == [(2, 1, "new")]


async def test_a_truncate_without_a_position_can_only_be_skipped(weir):
    write = await source(weir, 2)
    await weir.deploy(sql=COPY)
    await write(1, "c", None, id=1, n=1, body="a")
    await write(0, "t", None)
    reason = (await until_state(weir, "o", "paused"))["reason"]
    with pytest.raises(Refused, match="no position"):
        await weir.resume("o", truncate=True)
    await follow(reason, weir)
    assert await rows_of(weir, "o") == await rows_of(weir, "s") == [(1, 1, "a")]


async def test_what_was_never_stored_is_learnt_from_the_topic_and_from_the_rows_held(idle):
    write = await source(idle, 1)
    await idle.deploy(sql=COPY)
    await write(0, "c", 1, id=1, n=1, body="expired")
    await write(0, "c", 2, id=2, n=1, body="early")
    # As Weir 0.1 did, it writes the rows and stores no values.
    with patch.object(Upserts, "remember"), patch.object(loop, "backfill"):
        async with Worker(idle.settings):
            await idle.wait()
    await Kafka(idle).expire("cdc", 1)

    async with Worker(idle.settings):
        await write(0, "u", 3, id=2, n=2, body=LEFT_OUT)
        await write(0, "u", 4, id=3, n=2, body=LEFT_OUT)
        assert await rows_of(idle, "o") == [(1, 1, "expired"), (2, 2, "early")]
        assert "REPLICA IDENTITY" in (await idle.problems("o"))[0]["reason"]
        await idle.publish("s", [{"op": "t"}, {"op": "c", "after": {"id": 4, "n": 1, "body": "new"}}])
        assert await rows_of(idle, "o") == [(4, 1, "new")]
        await idle.retry("o")
        assert (await rows_of(idle, "o"), await idle.problems("o")) == ([(4, 1, "new")], [])


async def test_a_truncate_that_was_set_aside_removes_only_the_rows_before_it_when_it_is_retried(idle):
    write = await source(idle, 1)
    await idle.deploy(sql=COPY)
    await write(0, "c", 1, id=1, n=1, body="old")
    await write(0, "t", 2)
    await write(0, "c", 3, id=2, n=1, body="new")
    with patch.object(Upserts, "_applicable", return_value={}), patch.object(Pauses, "on", return_value=False):
        async with Worker(idle.settings):
            assert len(await rows_of(idle, "o")) == 2
    async with Worker(idle.settings):
        await idle.retry("o")
        assert (await rows_of(idle, "o"), await idle.problems("o")) == ([(2, 1, "new")], [])


@pytest.mark.parametrize(("earliest", "left"), [(1, [2]), (3, [1, 2])])
async def test_a_retried_truncate_spares_later_rows_whose_records_have_expired(idle, earliest, left):
    write = await source(idle, 1)
    await idle.deploy(sql=COPY)
    await write(0, "c", 1, id=1, n=1, body="old")
    await write(0, "t", 2)
    await write(0, "c", 3, id=2, n=1, body="new")
    with (
        patch.object(Upserts, "_applicable", return_value={}),
        patch.object(Upserts, "remember"),
        patch.object(Pauses, "on", return_value=False),
        patch.object(loop, "backfill"),
    ):
        async with Worker(idle.settings):
            await idle.wait()
    await Kafka(idle).expire("cdc", earliest)
    async with Worker(idle.settings):
        await idle.retry("o")
        assert [row[0] for row in await rows_of(idle, "o")] == left
        assert ["has left the source topic" in row["reason"] for row in await idle.problems("o")] == [True] * (
            1 in left
        )


@pytest.mark.parametrize("how", ["expired", "compacted"])
async def test_a_value_from_before_missed_records_is_unknown(idle, how):
    write, kafka = await source(idle, 1), Kafka(idle)
    await idle.deploy(sql=COPY)
    await write(0, "c", 1, id=1, n=1, body="A")
    async with Worker(idle.settings):
        await idle.wait()
    await write(0, "u", 2, id=1, n=2, body="B")
    await write(0, "u", 3, id=1, n=3, body=LEFT_OUT)
    await (kafka.expire("cdc", 2) if how == "expired" else compact_until(kafka, "cdc", lambda b: len(keys_in(b)) == 1))
    async with Worker(idle.settings):
        if how == "expired":
            await until_state(idle, "o", "stopped")
            await idle.resume("o", skip=True)
        assert await rows_of(idle, "o") == [(1, 1, "A")]
        assert "REPLICA IDENTITY" in (await idle.problems("o"))[0]["reason"]
