"""On real Kafka: each way out of a truncate, and the values of records that a transform never read."""

import pytest

from stream_service import Worker
from tests.support.advice import follow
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
        await follow(f"Run `weir resume {flag} o`", idle)
        truncated, kept = [(3, 2, "new")], [(1, 1, "old"), (2, 1, "old"), (3, 2, "new"), (4, 1, "late")]
        assert await rows_of(idle, "o") == (truncated if flag == "--truncate" else kept)
        assert len(await idle.problems("o")) == (flag == "--skip")
        assert await rows_of(idle, "s") == truncated
        previewed = (await idle.preview(sql=COPY)).rows
        assert [tuple(row.values()) for row in previewed] == truncated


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


async def test_values_from_before_the_start_are_learnt_and_a_retry_brings_no_truncated_row_back(weir):
    write = await source(weir, 1)
    await write(0, "c", 1, id=1, n=1, body="early")
    await weir.deploy(sql=f"-- weir.start: latest\n{COPY}")
    await write(0, "u", 2, id=1, n=2, body=LEFT_OUT)
    await write(0, "u", 3, id=2, n=2, body=LEFT_OUT)
    assert await rows_of(weir, "o") == [(1, 2, "early")]
    assert "REPLICA IDENTITY" in (await weir.problems("o"))[0]["reason"]

    await write(0, "t", 4)
    await write(0, "c", 5, id=3, n=1, body="new")
    assert await rows_of(weir, "o") == [(3, 1, "new")]
    await weir.retry("o")
    assert (await rows_of(weir, "o"), await weir.problems("o")) == ([(3, 1, "new")], [])
