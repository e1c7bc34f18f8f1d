"""What a worker lends a transform's shard."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batch.stores.stores import Stores
from stream_service.catalog.catalog import Catalog
from stream_service.kafka.connection import Connection
from stream_service.kafka.fetch import SharedFetches
from stream_service.runtime.pace import Pace
from transform_core.sql import engine

# A batch takes about this many times the bytes that were fetched, by the time that its output is packed.
_BATCH_GROWTH = 12


class Resources:
    """What all of a worker's shards share. Its memory goes in quarters: batches, DuckDB, RocksDB, and Python itself."""

    def __init__(self, memory_bytes: int) -> None:
        quarter = memory_bytes // 4
        self.fetches = SharedFetches(quarter // _BATCH_GROWTH)
        self.state_bytes = quarter
        self.pace = Pace()
        engine.limit_memory(quarter)


@dataclass(frozen=True)
class Host:
    worker: str
    connection: Connection
    catalog: Catalog
    stores: Stores
    resources: Resources
    # One thread for each transform, so that a slow one holds up no other.
    thread: Executor
    state_folder: Path

    async def off_loop(self, function: Callable[..., Any], *arguments: object) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self.thread, function, *arguments)
