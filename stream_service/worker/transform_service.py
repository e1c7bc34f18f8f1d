"""Keeps one transform's tasks running on this worker. Its failures touch no other transform."""

from __future__ import annotations

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from aiokafka.errors import KafkaError
from mode import Service

from batch.stores.stores import Stores
from stream_service.catalog.catalog import Catalog
from stream_service.catalog.models import Deployment, Halt, State
from stream_service.kafka.connection import Connection, describe
from stream_service.runtime.stop_conditions import Paused
from stream_service.runtime.lookups import Lookups
from stream_service.runtime.shard import Host, run_task
from stream_service.runtime.secret_checks import check_secrets
from stream_service.runtime.tasks import Task
from stream_service.runtime.topic_checks import TopicWatch
from stream_service.runtime.ways_out import start_again
from stream_service.planner.plan import Plan
from transform_core.errors import StateLost, Stopped, WeirError

log = logging.getLogger("weir")

_FIRST_DELAY, _LONGEST_DELAY = 0.1, 5.0
# A task that is fenced once, as when its work moves, isn't in trouble yet.
_FAILURES_TO_REPORT = 2
_EXPECTED = (WeirError, KafkaError, TimeoutError, OSError)


class TransformService(Service):
    def __init__(
        self, deployment: Deployment, connection: Connection, catalog: Catalog, state_folder: Path, stores: Stores
    ) -> None:
        super().__init__()
        self.deployment = deployment
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=deployment.name)
        self.host = Host(connection, catalog, self._thread, state_folder, stores, TopicWatch(deployment, catalog))
        self._prepared: tuple[Plan, Lookups] | None = None
        self._running: dict[Task, asyncio.Task[None]] = {}
        self._ending: set[asyncio.Task[None]] = set()
        self._assigned = asyncio.Event()
        self._troubles: dict[Task, tuple[str, float]] = {}

    @property
    def trouble(self) -> str | None:
        """Why a task keeps failing, if one has lately."""
        now = self.loop.time()
        return next((why for why, until in self._troubles.values() if now < until), None)

    def assign(self, tasks: set[Task]) -> None:
        for task in self._running.keys() - tasks:
            running = self._running.pop(task)
            running.cancel()
            self._ending.add(running)
            running.add_done_callback(self._ending.discard)
            self._troubles.pop(task, None)
        for task in tasks - self._running.keys():
            self._running[task] = asyncio.create_task(self._keep_running(task))
        self._assigned.set()

    async def on_stop(self) -> None:
        self.assign(set())
        await asyncio.gather(*self._ending, return_exceptions=True)
        await asyncio.to_thread(self._thread.shutdown)

    async def _keep_running(self, task: Task) -> None:
        failures, me = 0, asyncio.current_task()
        while self._running.get(task) is me:
            began = self.loop.time()
            try:
                await self._run(task)
            except Paused as paused:
                await self._halt("paused", paused.halt)
            except Stopped as stopped:
                way_out = start_again(self.deployment) if isinstance(stopped, StateLost) else ""
                await self._halt("stopped", Halt(reason=" ".join(f"{stopped} {way_out}".split())))
            except Exception as error:
                failures = 1 if self.loop.time() - began > 60 else failures + 1
                if failures >= _FAILURES_TO_REPORT or not isinstance(error, _EXPECTED):
                    self._report(task, error)
            if self._running.get(task) is me:
                await asyncio.sleep(min(_FIRST_DELAY * 2 ** min(failures, 10), _LONGEST_DELAY))
                # Starting fences the owner, so wait until the catalog has confirmed that this worker is it.
                self._assigned.clear()
                await self._assigned.wait()

    async def _run(self, task: Task) -> None:
        def prepare() -> tuple[Plan, Lookups]:
            if self._prepared is None:
                plan = self.deployment.plan()
                check_secrets(self.deployment, plan, self.host.catalog)
                self._prepared = plan, Lookups(plan.compiled.related, self.host.stores, self.deployment)
            return self._prepared

        def on_ready() -> None:
            # The trouble is over, unless the task fails again soon.
            if task in self._troubles:
                self._troubles[task] = (self._troubles[task][0], self.loop.time() + 2)

        plan, lookups = await self.host.off_loop(prepare)
        await run_task(self.host, self.deployment, plan, lookups, task, on_ready)

    def _report(self, task: Task, error: Exception) -> None:
        why = describe(error)
        # An outage fails every task in the same way, and is worth one line.
        if not any(why == known and self.loop.time() < until for known, until in self._troubles.values()):
            trace = None if isinstance(error, _EXPECTED) else error
            facts = {"event": "retrying", "transform": self.deployment.name, "task": task.name}
            log.warning("%s is retrying %s: %s", self.deployment.name, task.name, why, exc_info=trace, extra=facts)
        self._troubles[task] = (why, float("inf"))

    async def _halt(self, state: State, halt: Halt) -> None:
        def change(current: Deployment) -> Deployment:
            return current.model_copy(update={"state": state, "halt": halt}) if current == self.deployment else current

        with suppress(WeirError):
            # A transform that was just deleted finds its topics gone, which is no news.
            if self.deployment not in (await asyncio.to_thread(self.host.catalog.snapshot)).live.values():
                return
            # The reason may quote a record, so it goes to the catalog and not to the log.
            facts = {"event": state, "transform": self.deployment.name}
            log.warning("%s has %s. `weir status` says why.", self.deployment.name, state, extra=facts)
            await asyncio.to_thread(self.host.catalog.update, self.deployment.id, change)
