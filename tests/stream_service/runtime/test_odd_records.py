"""No record, however it was written, stops a transform."""

import base64
import gzip
import struct
from base64 import b64decode

import pytest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.util import calc_crc32c, encode_varint

from tests.support.kafka import Kafka, fact
from tests.support.pipeline import COPIED, NUMBERS, numbered
from tests.support.waiting import status_of

pytestmark = pytest.mark.broker


def varint(number):
    out = bytearray()
    encode_varint(number, out.append)
    return bytes(out)


def sized(data):
    return varint(-1) if data is None else varint(len(data)) + data


async def produce_by_hand(kafka, values, *, timestamp=1000, header=b"h", zipped=False):
    """A batch in Kafka's format, with what aiokafka's producer wouldn't write. The broker accepts it."""
    records = b"".join(
        sized(b"\0" + varint(i) * 2 + sized(b"k") + sized(value) + varint(1) + sized(header) + sized(b"v"))
        for i, value in enumerate(values)
    )
    last = len(values) - 1
    body = struct.pack(">hiqqqhii", zipped, last, timestamp, timestamp + last, -1, -1, -1, len(values))
    body += gzip.compress(records) if zipped else records
    batch = struct.pack(">qiibI", 0, len(body) + 9, -1, 2, calc_crc32c(body)) + body
    async with kafka.producer() as producer:
        request = ProduceRequest(None, -1, 10_000, [(kafka.topic("numbers"), [(0, batch)])])
        response = await producer.client.send(producer.client.get_random_node(), request)
    assert response.topics[0][1][0][1] == 0


async def test_bytes_that_are_not_text_can_be_recovered(weir):
    kafka = Kafka(weir)
    await weir.deploy(sql=NUMBERS + COPIED)
    await kafka.produce("numbers", [{"n": 0}, b"\x00\xfe\x41", {"n": 1}], key=b"\xff")
    await weir.wait()
    [problem] = await kafka.rows(await fact(weir, "copied", "problem topic"))
    assert (base64.b64decode(problem["key"]), base64.b64decode(problem["value"])) == (b"\xff", b"\x00\xfe\x41")
    assert (problem["topic"], problem["partition"], problem["offset"]) == (kafka.topic("numbers"), 0, 1)
    assert await kafka.rows("copied") == numbered(2)


async def test_a_header_name_need_not_be_text(idle):
    kafka = Kafka(idle)
    await idle.deploy(sql=NUMBERS)
    await produce_by_hand(kafka, [b'{"n":0}'])
    await produce_by_hand(kafka, [b'{"n":1}', None, b'{"n":2}'], header=b"\xff\xfe")
    await produce_by_hand(kafka, [b'{"n":3}', b'{"n":4}'], zipped=True, header=b"\xff\xfe")
    sql = "CREATE STREAM seen AS SELECT n, _key AS k, _offset AS o, EPOCH_MS(_timestamp) AS ms FROM numbers"
    rows = [tuple(row.values()) for row in (await idle.preview(sql=sql)).rows]
    assert rows == [(0, "k", 0, 1000), (1, "k", 1, 1000), (2, "k", 3, 1002), (3, "k", 4, 1000), (4, "k", 5, 1001)]


async def test_timestamps_are_kept_or_brought_into_range(weir):
    kafka = Kafka(weir)
    await weir.deploy(sql=NUMBERS + COPIED)
    year_9999 = 253_402_300_799_999
    for timestamp in (-1, 0, 1, 4_000_000_000_000, 2**63 - 2, 5):
        await produce_by_hand(kafka, [b'{"n":1}'], timestamp=timestamp)
    await produce_by_hand(kafka, [b"broken"], timestamp=-1)
    await produce_by_hand(kafka, [b'{"n":1}'], timestamp=7, header=b"\xff")
    assert len(await weir.query("numbers")) == 7
    await weir.wait()
    assert [r.timestamp for r in await kafka.records("copied")] == [0, 0, 1, 4_000_000_000_000, year_9999, 5, 7]
    assert [problem["value"] for problem in await weir.problems("copied")] == ["broken"]


async def test_compressed_batches_and_tombstones(weir):
    kafka = Kafka(weir)
    await weir.deploy(sql=NUMBERS + COPIED)
    for turn, codec in enumerate(["gzip", "lz4", "zstd", "snappy"]):
        values = [*numbered(turn * 500, (turn + 1) * 500), None]
        await kafka.produce("numbers", values, key=b"k", compression_type=codec, linger_ms=20)
    await weir.wait()
    assert await kafka.rows("copied") == numbered(2000)
    status = await status_of(weir, "copied")
    assert (status["skipped_tombstones"], status["problems"]) == (4, 0)


async def test_aborted_records_are_absent_and_markers_leave_no_lag(weir):
    kafka = Kafka(weir)
    await weir.deploy(sql=NUMBERS + COPIED)
    async with kafka.producer(transactional_id=kafka.topic("source")) as producer:
        for n in range(6):
            await producer.begin_transaction()
            await producer.send_and_wait(kafka.topic("numbers"), b'{"n":%d}' % n)
            await (producer.abort_transaction() if n % 2 else producer.commit_transaction())
    assert list(await weir.query("copied", wait=True)) == await kafka.rows("copied") == numbered(0, 6, 2)
    assert list(await weir.query("numbers")) == numbered(0, 6, 2)
    assert (await status_of(weir, "copied"))["lag"] == 0


@pytest.mark.parametrize(("limit", "fits"), [(None, 900_000), (2_000, 1_800)])
async def test_output_over_the_size_limit_is_a_problem(weir, limit, fits):
    kafka = Kafka(weir)
    if limit:
        await kafka.create("padded", config={"max.message.bytes": str(limit)})
    await weir.deploy(sql=NUMBERS + "CREATE STREAM padded AS SELECT REPEAT('a', n) || REPEAT('b', n) AS s FROM numbers")
    await weir.publish("numbers", [{"n": n} for n in (1, fits // 2, fits, fits // 2, 2)])
    await weir.wait()
    assert list(map(len, await kafka.column("padded", "s"))) == [2, fits, fits, 4]
    assert [problem["offset"] for problem in await weir.problems("padded")] == [2]


async def test_a_problem_is_whole_unless_it_is_too_large_to_keep(weir):
    kafka, key, values = Kafka(weir), b"\xff" * 1_000_000, [b"\xfe" * 5_000_000, b"\xfe" * 7_000_000, {"n": 0}]
    await kafka.create("numbers", config={"max.message.bytes": "9000000"})
    await weir.deploy(sql=NUMBERS + COPIED)
    await kafka.produce("numbers", values, key=key, max_request_size=9_000_000)
    await weir.wait()
    whole, cut = await weir.problems("copied")
    assert (b64decode(whole["key"]), b64decode(whole["value"])) == (key, values[0])
    assert (whole["truncated"], cut["truncated"]) == (False, True)
    assert await kafka.rows("copied") == numbered(1)


async def test_published_keys_go_where_the_java_client_puts_them(idle):
    await idle.deploy(sql="CREATE STREAM trees (name VARCHAR PRIMARY KEY) WITH (partitions = 6)")
    await idle.publish("trees", [{"name": name} for name in ("oak", "elm", "fir", "yew")])
    placed = {record.key: record.partition for record in await Kafka(idle).records("trees")}
    assert placed == {b"oak": 4, b"elm": 2, b"fir": 5, b"yew": 2}
