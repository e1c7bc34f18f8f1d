"""Locks that go with the process that holds them.

Deploys and drops take turns, or one could adopt what another is deleting. So do the runs of one transform.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from hashlib import sha256

import sqlalchemy as sa
from filelock import FileLock, Timeout

from stream_service.catalog.database import explained

_POLL_SECONDS = 0.05


class Busy(Exception):
    """Someone else has the turn."""


def refuse_to_wait() -> None:
    raise Busy


@asynccontextmanager
async def hold_lock(engine: sa.Engine, at: str, waiting: Callable[[], None]) -> AsyncIterator[None]:
    """`waiting` is called each time the turn is found to be taken."""
    number = int.from_bytes(sha256(at.encode()).digest()[:7])
    with (_on_file if engine.dialect.name == "sqlite" else _on_server)(engine, number) as attempt:
        while not attempt():
            waiting()
            await asyncio.sleep(_POLL_SECONDS)
        yield


@contextmanager
def _on_file(engine: sa.Engine, number: int) -> Iterator[Callable[[], bool]]:
    lock = FileLock(f"{engine.url.database}.locks/{number:x}", blocking=False)

    def attempt() -> bool:
        with suppress(Timeout):
            lock.acquire()
        return lock.is_locked

    try:
        yield attempt
    finally:
        lock.release()


@contextmanager
def _on_server(engine: sa.Engine, number: int) -> Iterator[Callable[[], bool]]:
    with explained(engine), engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        # Back in the pool, the connection would keep the lock.
        connection.detach()
        yield lambda: bool(connection.scalar(sa.select(sa.func.pg_try_advisory_lock(number))))
