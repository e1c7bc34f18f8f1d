"""The further worker processes of `weir serve --workers N`. They serve no HTTP, and end when their stdin closes."""

from __future__ import annotations

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

log = logging.getLogger("weir")

_RESTART_SECONDS = 1


@asynccontextmanager
async def siblings(count: int, options: Sequence[str]) -> AsyncIterator[None]:
    """Keeps so many running, each with these options of `weir serve`."""
    tasks = [asyncio.create_task(_keep_running(options)) for _ in range(count)]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def until_stdin_closes() -> None:
    """That also happens when the first process is killed."""
    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    await reader.read()


async def _keep_running(options: Sequence[str]) -> None:
    command = [sys.executable, "-P", "-m", "stream_service.cli", "serve", "--sibling", *options]
    while True:
        # In a session of its own, so that a terminal's Ctrl-C doesn't look like a crash.
        process = await asyncio.create_subprocess_exec(*command, stdin=asyncio.subprocess.PIPE, start_new_session=True)
        assert process.stdin
        try:
            code = await process.wait()
        finally:
            process.stdin.close()
            await process.wait()
        log.warning("A worker ended with %s, and is started again.", code, extra={"event": "worker_ended"})
        await asyncio.sleep(_RESTART_SECONDS)
