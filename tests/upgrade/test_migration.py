"""A migration is right wherever the old worker was, wherever it is cut short itself, and whatever is done meanwhile."""

import asyncio
import json
import secrets
import signal
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest

from stream_service import Settings, Workspace
from stream_service.kafka.writer import Writer
from stream_service.runtime.migration.transfer import Transfer
from stream_service.testing.live import WAIT_SECONDS
from stream_service.worker import Worker, transform_service
from tests.support.advice import follow
from tests.support.histories import judge
from tests.support.kafka import Kafka, fact
from tests.support.waiting import status_of, until, until_state
from tests.upgrade.released import Released
from transform_core.errors import Stopped

pytestmark = pytest.mark.upgrade

COLUMNS = "id INT, k INT, v INT"
PAIRS = "SELECT l.id AS x, r.id AS y, l.v FROM l JOIN r USING (k) WHERE (l.id + r.id) % 50 = 0"
BY_PAIR = "(PRIMARY KEY (x, y))"


class Site(Released):
    """The streams `l`, with three partitions, and `r`, with one, and the rows that they are left with."""

    def __init__(self, python, workspace, serve):
        super().__init__(python, workspace, serve)
        # The released Weir can't be given a prefix for streams' topics, so the statements name those.
        self.kafka = Kafka(Workspace(replace(workspace.settings, topic_prefix=workspace.settings.prefix)))
        self.rows, self._queries = {"l": {}, "r": {}}, {}

    def statement(self, name, key, query):
        self._queries[name] = query
        return f"CREATE STREAM {name} {key} WITH (topic = '{self.kafka.topic(name)}') AS {query}"

    async def deploy(self, transforms, *flags, keyed=True):
        """By name, each one's key and query."""
        (folder := self.workspace.settings.home.parent / "sql").mkdir(exist_ok=True)
        for name, count in (("l", 3), ("r", 1)):
            settings = f"WITH (topic = '{self.kafka.topic(name)}', partitions = {count})"
            columns = COLUMNS + ", PRIMARY KEY (id)" * keyed
            (folder / f"{name}.sql").write_text(f"CREATE STREAM {name} ({columns}) {settings}")
        for name, (key, query) in transforms.items():
            (folder / f"{name}.sql").write_text(self.statement(name, key, query))
        await self.weir("deploy", folder, *flags)

    async def publish(self, name, ids, v=0, k=lambda id_: 0):
        """A row for each id or, if `v` is None, a delete."""
        async with self.kafka.producer(linger_ms=20) as producer:
            for id_ in ids:
                row = self.rows[name][id_] = {"id": id_, "k": k(id_), "v": v}
                value = None if v is None else json.dumps(row).encode()
                await producer.send(self.kafka.topic(name), value, str(id_).encode())
        self.rows[name] = {id_: row for id_, row in self.rows[name].items() if row["v"] is not None}

    async def run_until_caught_up(self):
        worker = await self.serve().ready()
        await self.workspace.wait()
        await worker.terminate()

    async def check(self, *names):
        await self.workspace.wait(*names)
        tables = {name: rows.values() for name, rows in self.rows.items()}
        for name in names:
            found = Counter(tuple(row.values()) for row in await self.workspace.query(name))
            assert found == judge(self._queries[name], COLUMNS, tables), name

    async def topics_of(self, group):
        """What follows the group's name in its topics'."""
        whole = map(self.kafka.topic, await self.kafka.topics())
        return {topic.removeprefix(f"{group}.") for topic in whole if topic.startswith(f"{group}.")}

    async def until_topics(self, group, expected):
        async def are_left():
            return await self.topics_of(group) == {"problems", "positions", *expected}

        await until(are_left, every=0.2)


@pytest.fixture
async def site(released_python, weir_kafka, tmp_path, serve):
    prefix = f"upgrade-{secrets.token_hex(4)}."
    settings = Settings(tmp_path / "home", kafka=weir_kafka, prefix=prefix)
    async with Workspace(settings, timeout=WAIT_SECONDS) as workspace:
        yield Site(released_python, workspace, serve)


async def fail_at_every_commit(workspace):
    """Runs a migration up to the switch. Each commit that moves a position fails once before it is made, and after."""
    commit, run, failed, is_done = Writer.commit, Transfer.run, set(), asyncio.Event()

    async def failing_commit(self, group="", offsets=None):
        if offsets and (moved := frozenset(offsets.items())) not in failed:
            failed.add(moved)
            raise TimeoutError
        await commit(self, group, offsets)
        if offsets:
            raise TimeoutError

    async def run_and_stay(*arguments):
        await run(*arguments)
        is_done.set()
        await asyncio.Future()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Writer, "commit", failing_commit)
        patch.setattr(Transfer, "run", run_and_stay)
        patch.setattr(transform_service, "_LONGEST_DELAY", 0)
        async with Worker(workspace.settings):
            await until(is_done.is_set)


async def test_a_hot_key_in_mid_chunk_and_kills_during_the_migration(site, serve):
    workspace = site.workspace
    await site.deploy({"pairs": (BY_PAIR, PAIRS)})
    await site.publish("l", range(700), k=lambda id_: id_ * (id_ >= 600))
    await site.run_until_caught_up()
    await site.publish("r", range(300))
    # The source commits, and then the join its first chunk.
    assert await site.serve(crash=("after", 2)).exited() == -signal.SIGKILL
    group = await fact(workspace, "pairs", "consumer group")
    assert [record.value for record in await site.kafka.records(f"{group}.state.join") if record.key == b"b"][-1]
    assert await site.kafka.records(f"{group}.candidates")
    assert await site.kafka.records("pairs") == []
    before = await status_of(workspace, "pairs")

    assert await serve(workspace.settings, crash=("before", 4)).exited() == -signal.SIGKILL
    assert (await status_of(workspace, "pairs"))["state"] == "migrating"
    await fail_at_every_commit(workspace)
    assert (await status_of(workspace, "pairs"))["state"] == "migrating"
    await asyncio.gather(*(serve(workspace.settings).ready() for _ in range(2)))
    await site.check("pairs")
    log = await site.kafka.log("pairs")
    assert {len(rows) for rows in log.values()} == {1}
    after = await status_of(workspace, "pairs")
    assert (after["read"], after["written"]) == (before["read"], len(log))
    # Each source row is remembered, and is in the join.
    assert await fact(workspace, "pairs", "state rows") == 2 * (700 + 300) + len(log)

    await site.publish("r", range(0, 300, 7), v=None)
    await site.publish("l", range(0, 700, 9), v=1)
    await site.check("pairs")
    await site.until_topics(group, ["changelog", "exchange.join", "exchange.materialize"])
    await until(lambda: {path.name for path in workspace.settings.home.glob("workers/*/state/*/*")} == {"store"})


async def test_an_old_worker_that_is_frozen_with_unread_records_wakes_after_the_migration(site):
    workspace = site.workspace
    await site.deploy({"pairs": ("", PAIRS)}, keyed=False)
    await site.publish("l", range(200), k=lambda id_: id_ % 5)
    await site.run_until_caught_up()
    await site.publish("r", range(100), k=lambda id_: id_ % 5)
    # The source commits, and the join has its pairs in an open transaction.
    old = site.serve(crash=("before", 2), crash_signal=signal.SIGSTOP)
    await old.frozen()
    assert (await status_of(workspace, "pairs"))["lag"]
    await site.publish("r", range(100, 200), k=lambda id_: id_ % 5)

    async with Worker(workspace.settings):
        await site.check("pairs")
        old.wake()
        await until(lambda: "validation error" in old.log)
        await site.publish("l", range(200, 300), k=lambda id_: id_ % 5)
        await site.check("pairs")
        await old.terminate()
        await site.check("pairs")
        assert (await workspace.status()).faults == []


async def test_an_unfinished_rebuild_still_writes_only_the_differences(site):
    await site.deploy({"kept": ("(PRIMARY KEY (id))", "SELECT id, v FROM l")})
    await site.publish("l", range(90))
    await site.run_until_caught_up()
    query = "SELECT id, v + CAST(id % 3 = 0 AS INT) AS v FROM l WHERE id >= 10"
    await site.deploy({"kept": ("(PRIMARY KEY (id))", query)}, "--rebuild")
    assert await site.serve(crash=("after", 2)).exited() == -signal.SIGKILL
    assert (await status_of(site.workspace, "kept"))["state"] == "rebuilding"

    async with Worker(site.workspace.settings):
        await site.check("kept")
    log = await site.kafka.log("kept")
    assert all(old != new for rows in log.values() for old, new in pairwise(rows))
    assert {int(key) for key, rows in log.items() if rows[1:]} == {*range(10), *range(0, 90, 3)}


async def test_commands_and_losses_before_and_during_a_migration(site, monkeypatch):
    workspace, kafka = site.workspace, site.kafka
    joins = dict.fromkeys(["paused", "deleted", "rebuilt", "lost", "waited"], (BY_PAIR, PAIRS))
    await site.deploy(joins | {"copied": ("(PRIMARY KEY (id))", "SELECT id, v FROM l")})
    await site.publish("l", range(100))
    await site.publish("r", range(20))
    await site.run_until_caught_up()
    groups = {name: await fact(workspace, name, "consumer group") for name in joins}
    await kafka.delete(f"{groups['lost']}.state.join")

    held, may_go_on, run = set(), asyncio.Event(), Transfer.run

    async def slow_run(self, *arguments):
        await run(self, *arguments)
        if self.old.name in joins:
            held.add(self.old.name)
            await may_go_on.wait()

    monkeypatch.setattr(Transfer, "run", slow_run)
    async with Worker(workspace.settings):
        await until(lambda: held == joins.keys() - {"lost"})
        waiting = asyncio.create_task(workspace.wait("waited"))
        reason = (await until_state(workspace, "lost", "stopped"))["reason"]
        assert f"the topic {groups['lost']}.state.join no longer exists" in reason
        await site.publish("l", range(0, 100, 3), v=1)
        await site.check("copied")
        assert (await status_of(workspace, "waited"))["state"] == "migrating"
        assert await fact(workspace, "waited", "positions")

        await workspace.pause("paused")
        with pytest.raises(Stopped, match="paused"):
            await workspace.wait("paused")
        await workspace.delete("deleted")
        assert await site.topics_of(groups["deleted"]) == {"problems", "positions"}
        await workspace.deploy(sql=site.statement("rebuilt", BY_PAIR, f"{PAIRS} AND l.id > 9"), rebuild=True)
        assert await site.topics_of(groups["rebuilt"]) == {"problems", "positions"}
        await follow(reason, workspace, site.statement("lost", BY_PAIR, PAIRS))
        assert not waiting.done()

        may_go_on.set()
        await waiting
        assert {row["v"] for row in (await kafka.current("waited")).values()} == {0, 1}
        await workspace.resume("paused", skip=True)
        await site.publish("r", range(5), v=None)
        await site.check("paused", "rebuilt", "lost", "waited")
        assert (await workspace.status()).faults == []


async def test_a_successor_that_resumes_fences_the_old_tasks_even_if_its_deploy_could_not(site, monkeypatch):
    await site.deploy({"copied": ("", "SELECT id, v FROM r")}, keyed=False)
    await site.publish("r", range(10))
    old = site.serve(crash=("before", 1), crash_signal=signal.SIGSTOP)
    await old.frozen()

    async def cut_short(*_):
        raise InterruptedError

    monkeypatch.setattr("stream_service.deploy.apply.fence_all", cut_short)
    with pytest.raises(InterruptedError):
        await site.workspace.deploy(sql=site.statement("copied", "", "SELECT id, v FROM r WHERE v = 0"), resume=True)
    async with Worker(site.workspace.settings):
        await site.check("copied")
        old.wake()
        await old.terminate()
        await site.check("copied")
