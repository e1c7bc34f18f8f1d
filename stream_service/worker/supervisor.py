"""Brings the running transforms in line with the catalog."""

from __future__ import annotations

import asyncio
import logging
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mode import Service

from batch.stores.stores import Stores
from stream_service.catalog.assignments import Assignment
from stream_service.catalog.catalog import Catalog
from stream_service.catalog.models import Deployment, WorkerInfo
from stream_service.catalog.snapshot import Snapshot
from stream_service.catalog.tables import VERSION
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.connection import Connection
from stream_service.runtime.host import Host, Resources
from stream_service.runtime.migration.leftovers import delete_leftovers
from stream_service.worker.assignment import balanced_owners
from stream_service.worker.transform_service import TransformService

log = logging.getLogger("weir")

# Changes come in bursts. Once there has been none for so long, the catalog is read only this often.
_SETTLED_SECONDS, _SETTLED_READ_SECONDS = 10, 0.9


class Supervisor(Service):
    def __init__(
        self,
        catalog: Catalog,
        me: WorkerInfo,
        connection: Connection,
        state_folder: Path,
        stores: Stores,
        resources: Resources,
    ) -> None:
        super().__init__()
        self.connection = connection
        self._catalog = catalog
        self._me = me
        self._state_folder = state_folder
        self._stores = stores
        self._resources = resources
        self.peers = [me.id]
        self._partitions: dict[str, int] = {}
        self._transforms: dict[str, TransformService] = {}
        self._stopping: set[asyncio.Task[None]] = set()
        self._decided_on: object = None
        self._changed_at = self._read_at = time.monotonic()
        self._swept_after_migration: set[str] = set()

    async def heartbeat(self) -> None:
        troubles = {name: why for name, service in self._transforms.items() if (why := service.trouble)}
        await asyncio.to_thread(self._catalog.heartbeat, self._me.model_copy(update={"troubles": troubles}))
        self.peers = sorted({self._me.id, *await asyncio.to_thread(self._able_workers)})

    async def count_partitions(self) -> None:
        """Notices sources that have gained partitions."""
        deployments = [service.deployment for service in self._transforms.values()]
        async with Cluster.open(self.connection) as cluster:
            self._partitions = await cluster.partitions(s.topic for d in deployments for s in d.transform.sources)

    async def sweep(self) -> None:
        """Deletes the local state of transforms that have been retired, and what a migration has left behind."""
        folders = list(self._state_folder.glob("*"))
        live = {each.id: each for each in (await asyncio.to_thread(self._catalog.snapshot)).live.values()}
        for folder in folders:
            if folder.name not in live and folder.name not in self._transforms and not self._stopping:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
        for name, deployment in live.items():
            if deployment.is_migrated and deployment.spare_topics and name not in self._swept_after_migration:
                await delete_leftovers(self.connection, deployment, self._state_folder / name)
                self._swept_after_migration.add(name)

    async def reconcile(self) -> None:
        now = time.monotonic()
        if now - self._changed_at > _SETTLED_SECONDS and now - self._read_at < _SETTLED_READ_SECONDS:
            return
        decided_on, self._read_at = self._decided_on, now
        snapshot, assignments = await asyncio.to_thread(self._read_and_reassign)
        if self._decided_on != decided_on:
            self._changed_at = now
        if self.should_stop:
            return
        await self._run_only(_active(snapshot))
        for service in self._transforms.values():
            if assignment := assignments.get(service.deployment.application_id):
                service.assign(assignment)

    async def on_stop(self) -> None:
        self._stop_all_but({})
        await asyncio.gather(*self._stopping)

    def _read_and_reassign(self) -> tuple[Snapshot, dict[str, Assignment]]:
        """Starts a new generation of each transform whose shards don't fit the workers that there are."""
        snapshot, assignments = self._catalog.snapshot(), self._catalog.assignments.all()
        generations = {name: assignment.generation for name, assignment in assignments.items()}
        facts = (snapshot.revision, self.peers, self._partitions, generations)
        # Read afresh, or workers that differ on who is alive would undo each other's changes.
        if facts != self._decided_on and (workers := self._able_workers()):
            for deployment in _active(snapshot).values():
                name = deployment.application_id
                old = assignments.get(name) or Assignment(application_id=name)
                most_shards = deployment.scale if deployment.is_migrated else 1
                owners = balanced_owners(old, workers, self._partition_count(deployment, old), most_shards)
                if owners != old.owners and self._catalog.assignments.replace(old, new := old.followed_by(owners)):
                    assignments[name] = new
            self._decided_on = facts if workers == self.peers else None
        return snapshot, assignments

    def _able_workers(self) -> list[str]:
        # A worker of an earlier Weir can't read the catalog any more, so its work is taken from it.
        return sorted(each.id for each in self._catalog.workers() if each.catalog_version == VERSION)

    def _partition_count(self, deployment: Deployment, old: Assignment) -> int:
        """Another worker may have seen a source gain partitions first."""
        gained = (self._partitions.get(topic, 0) for topic in deployment.transform.source_topics)
        return max(len(old.owners), *gained, *(deployment.partitions[channel] for channel in deployment.inputs))

    async def _run_only(self, active: dict[str, Deployment]) -> None:
        self._stop_all_but(active)
        for name in active.keys() - self._transforms.keys():
            deployment, folder = active[name], self._state_folder / name
            log.info("%s is running.", deployment.name, extra={"event": "running", "transform": deployment.name})
            thread = ThreadPoolExecutor(1, thread_name_prefix=deployment.name)
            host = Host(self._me.id, self.connection, self._catalog, self._stores, self._resources, thread, folder)
            self._transforms[name] = TransformService(deployment, host)
            await self._transforms[name].start()

    def _stop_all_but(self, active: dict[str, Deployment]) -> None:
        for name, service in list(self._transforms.items()):
            is_same = active.get(name) is service.deployment or active.get(name) == service.deployment
            if not is_same or service.host.connection != self.connection:
                # Finishing a commit can take a while, and mustn't hold the other transforms up.
                stopping = asyncio.create_task(self._transforms.pop(name).stop())
                self._stopping.add(stopping)
                stopping.add_done_callback(self._stopping.discard)


def _active(snapshot: Snapshot) -> dict[str, Deployment]:
    return {deployment.id: deployment for deployment in snapshot.live.values() if deployment.state == "active"}
