"""Brings the running transforms in line with the catalog."""

from __future__ import annotations

import asyncio
import logging
import shutil
from pathlib import Path

from mode import Service

from batch.stores.stores import Stores
from stream_service.catalog.catalog import Catalog
from stream_service.catalog.models import Deployment, WorkerInfo
from stream_service.catalog.tables import VERSION
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.connection import Connection
from stream_service.runtime.tasks import Task, tasks_for
from stream_service.worker.assignment import share_of
from stream_service.worker.transform_service import TransformService

log = logging.getLogger("weir")


class Supervisor(Service):
    def __init__(
        self, catalog: Catalog, me: WorkerInfo, connection: Connection, state_folder: Path, stores: Stores
    ) -> None:
        super().__init__()
        self.connection = connection
        self._catalog = catalog
        self._me = me
        self._state_folder = state_folder
        self._stores = stores
        self.peers = [me.id]
        self._partitions: dict[str, int] = {}
        self._transforms: dict[str, TransformService] = {}
        self._stopping: set[asyncio.Task[None]] = set()
        self._decided_on: object = None
        self._shares: dict[str, set[Task]] = {}

    async def heartbeat(self) -> None:
        troubles = {name: why for name, service in self._transforms.items() if (why := service.trouble)}
        await asyncio.to_thread(self._catalog.heartbeat, self._me.model_copy(update={"troubles": troubles}))
        # A worker of an earlier Weir can't read the catalog any more, so its work is taken from it.
        able = (each.id for each in await asyncio.to_thread(self._catalog.workers) if each.catalog_version == VERSION)
        self.peers = sorted({self._me.id, *able})

    async def count_partitions(self) -> None:
        """Notices sources that have gained partitions."""
        deployments = [service.deployment for service in self._transforms.values()]
        async with Cluster.open(self.connection) as cluster:
            self._partitions = await cluster.partitions(s.topic for d in deployments for s in d.transform.sources)

    async def sweep(self) -> None:
        """Deletes the local state of transforms that have been retired."""
        folders = list(self._state_folder.glob("*"))
        live = {deployment.id for deployment in (await asyncio.to_thread(self._catalog.snapshot)).live.values()}
        for folder in folders:
            if folder.name not in live and folder.name not in self._transforms and not self._stopping:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    async def reconcile(self) -> None:
        snapshot = await asyncio.to_thread(self._catalog.snapshot)
        if self.should_stop:
            return
        facts = (snapshot.revision, self.peers, self._partitions, self.connection)
        if facts != self._decided_on:
            await self._decide({d.id: d for d in snapshot.live.values() if d.state == "active"})
            self._decided_on = facts
        for name, service in self._transforms.items():
            service.assign(self._shares[name])

    async def on_stop(self) -> None:
        self._stop_all_but({})
        await asyncio.gather(*self._stopping)

    async def _decide(self, active: dict[str, Deployment]) -> None:
        self._stop_all_but(active)
        self._shares = {
            name: share_of(self._me.id, self.peers, deployment.application_id, tasks_for(deployment, self._partitions))
            for name, deployment in active.items()
        }
        for name in active.keys() - self._transforms.keys():
            log.info("%s is running.", active[name].name, extra={"event": "running", "transform": active[name].name})
            self._transforms[name] = TransformService(
                active[name], self.connection, self._catalog, self._state_folder / name, self._stores
            )
            await self._transforms[name].start()

    def _stop_all_but(self, active: dict[str, Deployment]) -> None:
        for name, service in list(self._transforms.items()):
            if active.get(name) != service.deployment or service.host.connection != self.connection:
                # Finishing a commit can take a while, and mustn't hold the other transforms up.
                stopping = asyncio.create_task(self._transforms.pop(name).stop())
                self._stopping.add(stopping)
                stopping.add_done_callback(self._stopping.discard)
