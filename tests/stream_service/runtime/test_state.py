"""State outlives its local copy, and compaction."""

import asyncio
import shutil
import signal
from hashlib import sha256

import pytest
from aiokafka.consumer.fetcher import PartitionRecords

from stream_service import Worker
from stream_service.kafka.changelog import Changelog
from tests.support.compaction import FILLER, compact_until, has_empty_control_batch, keys_in
from tests.support.kafka import Kafka, internal_topic
from tests.support.pipeline import HOT, READINGS, deletion, reading

pytestmark = pytest.mark.broker


@pytest.fixture(autouse=True)
def patient_consumer(monkeypatch):
    """aiokafka's consumer, which judges these tests, can't pass an empty control batch. Weir doesn't use it."""

    def contains_abort_marker(_, batch):
        return any(marker.key[2:4] == b"\0\0" for marker in batch)

    monkeypatch.setattr(PartitionRecords, "_contains_abort_marker", contains_abort_marker)


async def run(workspace, *rows):
    """Each row commits alone, in a worker that then leaves."""
    async with Worker(workspace.settings):
        for row in rows:
            await workspace.publish("readings", [row])
            await workspace.wait()


async def written_since(kafka, ends):
    (end,) = ends.values()
    return [(r.key, r.value) for r in await kafka.records("hot") if r.offset >= end and r.key != FILLER]


async def test_a_clean_restart_reuses_the_local_copy(idle, monkeypatch):
    replayed, replay = [], Changelog._replay

    def noting_replay(self, records, *arguments):
        replayed.extend(records.keys.to_pylist())
        replay(self, records, *arguments)

    monkeypatch.setattr(Changelog, "_replay", noting_replay)
    await idle.deploy(sql=READINGS + HOT)
    await run(idle, reading("a", 35), reading("b", 35))
    await run(idle, deletion("a"))
    assert replayed == []
    shutil.rmtree(idle.settings.home / "workers")
    await run(idle, deletion("b"))
    assert len(replayed) == 3
    assert await Kafka(idle).log("hot") == {key: [reading(key, 35), None] for key in "ab"}


@pytest.mark.parametrize("copy", ["wiped", "stale"])
async def test_state_restores_once_its_tombstones_are_compacted_away(idle, tmp_path, copy):
    kafka, workers = Kafka(idle), idle.settings.home / "workers"
    await idle.deploy(sql=READINGS + HOT)
    await run(idle, reading("back", 35), reading("gone", 35))
    workers.rename(tmp_path / "stale")
    await run(idle, deletion("back"), deletion("gone"), reading("back", 36))
    changelog = await internal_topic(idle, "hot", "state.source.readings")
    await compact_until(kafka, changelog, lambda batches: len(keys_in(batches)) == 1)
    shutil.rmtree(workers)
    if copy == "stale":
        (tmp_path / "stale").rename(workers)

    # Only the right state knows that the first is unchanged, and the second is new.
    ends = await kafka.ends("hot")
    await run(idle, reading("back", 36), reading("gone", 35))
    assert await written_since(kafka, ends) == [(b"gone", b'{"id":"gone","temp":35}')]
    assert await kafka.current("hot") == {"back": reading("back", 36), "gone": reading("gone", 35)}


async def test_empty_control_batches_stop_no_reader(idle, serve):
    kafka = Kafka(idle)
    await idle.deploy(sql=READINGS + HOT)
    await run(idle, reading("a", 35), reading("b", 35))
    await idle.publish("readings", [deletion("a"), reading("c", 35)])
    worker = serve(idle.settings, crash=("before", 1), crash_signal=signal.SIGSTOP)
    await worker.frozen()
    await idle.pause("hot")
    worker.kill()
    topics = ["hot", await internal_topic(idle, "hot", "state.source.readings")]
    await asyncio.gather(*(compact_until(kafka, topic, has_empty_control_batch) for topic in topics))
    assert list(await idle.query("hot")) == [reading("a", 35), reading("b", 35)]

    shutil.rmtree(idle.settings.home / "workers")
    ends = await kafka.ends("hot")
    await idle.deploy(sql="CREATE STREAM cooled (PRIMARY KEY (id)) AS SELECT id, temp - 30 AS temp FROM hot")
    await idle.resume("hot")
    await run(idle, reading("b", 35))
    assert await written_since(kafka, ends) == [(b"a", None), (b"c", b'{"id":"c","temp":35}')]
    assert await kafka.current("cooled") == {"b": reading("b", 5), "c": reading("c", 5)}


async def test_a_corrupt_copy_is_restored_from_kafka(idle):
    rows = [reading(sha256(b"%d" % n).hexdigest(), 35) for n in range(3_000)]
    await idle.deploy(sql=READINGS + HOT)
    await idle.publish("readings", rows)
    await run(idle, rows[0])
    (file,) = (idle.settings.home / "workers").rglob("*.sst")
    damaged = bytearray(file.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    file.write_bytes(damaged)

    ends = await Kafka(idle).ends("hot")
    await idle.publish("readings", rows)
    await run(idle, deletion(rows[0]["id"]))
    assert await written_since(Kafka(idle), ends) == [(rows[0]["id"].encode(), None)]
