"""What the released Weir stored goes on under this one, with nothing lost or doubled."""

import asyncio
import signal
from collections import Counter
from itertools import pairwise

import httpx
import pytest

from stream_service import Settings, Workspace
from stream_service.kafka.local import processes
from stream_service.testing.live import WAIT_SECONDS
from tests.support.advice import follow
from tests.support.kafka import Kafka, fact
from tests.support.waiting import until, until_state
from tests.upgrade.released import Released
from tests.upgrade.shop import KINDS, RATES, TRANSFORMS, Shop, write_files

pytestmark = pytest.mark.upgrade

STREAMING = [name for name in TRANSFORMS if name != "totals"]


class ReleasedShop(Released):
    """With its local broker, after it has deployed and run the shop."""

    async def start(self):
        self.files = write_files(self.workspace.settings.home.parent / "sql")
        self.worker = await self.serve().ready()
        self.kafka = Kafka(self.workspace, self.worker.kafka)
        self.shop = Shop(self.kafka)
        await self.weir("deploy", self.files)
        await self.weir("publish", "kinds", "-", rows=KINDS)
        await self.weir("load", "rates", "-", rows=RATES)
        self.token = (await self.weir("token", "create", "ci")).strip()
        await self.shop.publish(300)
        # Reading with this Weir changes nothing.
        await self.workspace.wait()
        await self.weir("pause", "paused")
        await self.weir("run", "totals")
        return self


@pytest.fixture
async def released(released_python, tmp_path, serve):
    async with Workspace(Settings(tmp_path / "home"), timeout=WAIT_SECONDS) as workspace:
        yield await ReleasedShop(released_python, workspace, serve).start()


async def expire_what_was_read(kafka, workspace):
    """Each source partition loses the records that all of its readers have passed. Gives how many."""
    read = {}
    async with kafka.admin() as admin:
        for name in STREAMING:
            for partition, at in (
                await admin.list_consumer_group_offsets(await fact(workspace, name, "consumer group"))
            ).items():
                read[partition] = min(at.offset, read.get(partition, at.offset))
    read = {partition: offset for partition, offset in read.items() if not partition.topic.startswith("weir.")}
    for keyed in ("accounts", "owners"):
        await kafka.configure(keyed, {"cleanup.policy": "compact,delete", "retention.ms": "-1"})
    for (topic, number), offset in read.items():
        await kafka.expire(topic, offset, number)
    return sum(read.values())


async def finish_and_judge(released, worker):
    workspace, shop, kafka = released.workspace, released.shop, released.kafka
    earlier_runs = {run["run_id"] for run in await workspace.runs("totals")}
    await kafka.forget_group(await fact(workspace, "paused", "consumer group"))
    await workspace.resume("paused")
    await shop.publish(300)
    await shop.close_windows()
    await workspace.wait()
    expected = shop.expected()

    async def rows_of(name):
        return Counter(tuple(row.values()) for row in await workspace.query(name))

    async def schedule_has_caught_up():
        return await rows_of("totals") == expected["totals"]

    await until(schedule_has_caught_up, every=0.5)
    assert {name: await rows_of(name) for name in TRANSFORMS} == expected
    for name in ("keyed", "elected"):
        assert all(old != new for rows in (await kafka.log(name)).values() for old, new in pairwise(rows))
    assert [problem["value"] for problem in await workspace.problems("keyless")] == ["not JSON"] * shop.unreadable

    async def modes():
        runs = [run for run in await workspace.runs("totals") if run["run_id"] not in earlier_runs]
        return all(run["state"] != "running" for run in runs) and {
            run["mode"] for run in runs if run["state"] == "succeeded"
        }

    assert await until(modes) - {"skipped"} == {"incremental"}
    assert (await workspace.status()).faults == []
    assert {row["action"] for row in await workspace.deploy(released.files)} == {"keep"}
    me = httpx.get(f"{worker.link}api/me", headers={"Authorization": f"Bearer {released.token}"}, trust_env=False)
    assert me.json()["name"] == "ci"


async def test_after_a_kill_in_mid_stream_and_the_expiry_of_what_was_read(released, serve):
    workspace, kafka = released.workspace, released.kafka
    released.worker.kill()
    await released.shop.publish(600)
    before = {row["name"]: row for row in (await workspace.status()).transforms}
    assert await released.serve(crash=("before", 16)).exited() == -signal.SIGKILL
    after = {row["name"]: row for row in (await workspace.status()).transforms}
    assert any(after[name]["read"] > before[name]["read"] for name in STREAMING)
    assert any(after[name]["lag"] for name in STREAMING if name != "paused")
    assert await expire_what_was_read(kafka, workspace) > 1_000

    processes.kill_strays(workspace.settings.broker_folder.resolve())
    worker = await serve(workspace.settings).ready()
    assert worker.kafka == kafka.address
    await finish_and_judge(released, worker)


async def test_a_new_worker_takes_over_from_an_old_one_that_keeps_running(released, serve):
    workspace = released.workspace
    await workspace.check(released.files)
    assert (await workspace.status()).faults == []
    await released.weir("status", "--check")

    worker = serve(workspace.settings)
    while not (worker.folder / "out").read_text():
        await released.shop.publish(20)
        await asyncio.sleep(0.1)
    await finish_and_judge(released, await worker.ready())
    assert released.worker.process.poll() is None


async def test_check_and_status_name_what_a_new_meaning_touches(released_python, tmp_path, serve):
    streams = "CREATE STREAM s (id INT PRIMARY KEY, j JSON); CREATE STREAM log (ts TIMESTAMP); CREATE TABLE t (j JSON);"
    there_and_back = "ts AT TIME ZONE 'Asia/Tokyo' AT TIME ZONE 'Asia/Tokyo'"
    statements = {
        "keyed": "CREATE STREAM keyed (PRIMARY KEY (id)) AS SELECT id, j ->> '/x' AS x FROM s",
        "keyless": f"CREATE STREAM keyless AS SELECT {there_and_back} AS ts FROM log",
        "batch": "CREATE TABLE batch AS SELECT j ->> 'x' AS x FROM t",
        "cron": "-- weir.schedule: 0 9-9 1 1 *\nCREATE TABLE cron AS SELECT j FROM t",
        "plain": "CREATE STREAM plain AS SELECT ts FROM log",
    }
    files = tmp_path / "touched"
    files.mkdir()
    for name, sql in (statements | {"streams": streams}).items():
        (files / f"{name}.sql").write_text(sql)

    async def named():
        in_status = [warning.split()[0] for warning in (await workspace.status()).warnings]
        notes = (await workspace.check(files)).notes
        assert in_status == [note.split()[1] for note in notes if note.startswith("warning:")]
        return sorted(in_status)

    async with Workspace(Settings(tmp_path / "home"), timeout=WAIT_SECONDS) as workspace:
        released = Released(released_python, workspace, serve)
        old = await released.serve().ready()
        await released.weir("deploy", files)
        await released.weir("publish", "s", "-", rows=[{"id": 1, "j": {"/x": "key", "x": "pointer"}}])
        assert await workspace.query("keyed", wait=True) == [{"id": 1, "x": "pointer"}]
        assert await named() == ["batch", "cron", "keyed", "keyless"]
        old.kill()
        await serve(workspace.settings).ready()
        assert await named() == ["batch", "cron", "keyed", "keyless"]

        await workspace.deploy(files / "keyed.sql", rebuild=True)
        await workspace.deploy(files, resume=True)
        assert await workspace.query("keyed", wait=True) == [{"id": 1, "x": "key"}]
        assert await named() == ["batch", "cron"]


async def test_a_debezium_row_that_now_needs_a_setting_is_not_withdrawn(released_python, tmp_path, serve):
    stream = "CREATE STREAM prices (id INT PRIMARY KEY, price DECIMAL(10,2)) WITH (format = 'debezium'{})"

    def change(base64):
        return {"after": {"id": 1, "price": base64}, "op": "u"}

    (files := tmp_path / "cdc").mkdir()
    (files / "prices.sql").write_text(stream.format(""))
    (files / "copied.sql").write_text("CREATE STREAM copied (PRIMARY KEY (id)) AS SELECT * FROM prices")
    async with Workspace(Settings(tmp_path / "home"), timeout=WAIT_SECONDS) as workspace:
        released = Released(released_python, workspace, serve)
        old = await released.serve().ready()
        await released.weir("deploy", files)
        # 1234, and then 1235.
        await released.weir("publish", "prices", "-", rows=[change("BNI=")])
        await workspace.wait()
        old.kill()
        await workspace.publish("prices", [change("BNM=")], check=False)
        await serve(workspace.settings).ready()
        reason = (await until_state(workspace, "copied", "paused"))["reason"]
        await workspace.deploy(sql=stream.format(", decimal_encoding = 'base64'"))
        await follow(reason, workspace)
        rows = await workspace.query("copied", wait=True, changes=True)
        assert [str(row["price"]) for row in rows] == ["12.34", "12.35"]


async def test_a_debezium_transform_learns_the_large_values_that_it_never_stored(released_python, tmp_path, serve):
    def change(op, key, n, body):
        return {"after": {"id": key, "n": n, "body": body}, "op": op}

    (files := tmp_path / "cdc").mkdir()
    (files / "s.sql").write_text("CREATE STREAM s (id INT PRIMARY KEY, n INT, body VARCHAR) WITH (format = 'debezium')")
    (files / "o.sql").write_text("CREATE STREAM o (PRIMARY KEY (id)) AS SELECT * FROM s")
    async with Workspace(Settings(tmp_path / "home"), timeout=WAIT_SECONDS) as workspace:
        released = Released(released_python, workspace, serve)
        old = await released.serve().ready()
        await released.weir("deploy", files)
        await released.weir("publish", "s", "-", rows=[change("c", 1, 1, "long"), change("c", 2, 1, "other")])
        await until(lambda: workspace.query("SELECT 1 AS one FROM o WHERE id = 2"))
        old.kill()
        await workspace.publish("s", [change("u", 1, 2, "__debezium_unavailable_value")])
        await serve(workspace.settings).ready()
        assert await workspace.query("SELECT n, body FROM o WHERE id = 1", wait=True) == [{"n": 2, "body": "long"}]
        await workspace.publish("s", [{"op": "t"}])
        assert await workspace.query("o", wait=True) == []
