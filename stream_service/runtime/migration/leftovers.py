"""What a migrated transform no longer needs."""

from __future__ import annotations

import asyncio
import re
import shutil
from pathlib import Path

from stream_service.catalog.models import Deployment
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.connection import Connection
from stream_service.runtime.migration.transfer import SCRATCH

# Each old task had one, and so had each partition of a rebuild.
_OLD_FOLDER = re.compile(rf"source_.*|(join|candidates|rebuild)-\d+|{SCRATCH}")


async def delete_leftovers(connection: Connection, migrated: Deployment, state_folder: Path) -> None:
    """Its old topics, and its old stores in one worker's folder for it."""
    for folder in (folder for folder in state_folder.glob("*") if _OLD_FOLDER.fullmatch(folder.name)):
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
    async with Cluster.open(connection) as cluster:
        await cluster.delete(list(await cluster.topics(migrated.spare_topics)))
