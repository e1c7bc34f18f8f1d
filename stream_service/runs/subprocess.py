"""Calls functions in a process of their own, where their work can't stall the streams, and can be ended."""

from __future__ import annotations

import asyncio
import os
import pickle
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Self, TypeVar

import psutil

from transform_core.errors import Refused, Unavailable
from transform_core.limits import MIB

T = TypeVar("T")

# An answer starts with its length, in this many bytes.
LENGTH_BYTES = 8
_POLL_SECONDS = 0.05
_STOP_SECONDS = 30


@dataclass(frozen=True)
class Allowance:
    seconds: float
    memory_bytes: int


class Subprocess:
    """A process that takes one call at a time. Leaving it cancels the call under way."""

    def __init__(self, process: asyncio.subprocess.Process, scratch: TemporaryDirectory[str]) -> None:
        self._process, self._scratch = process, scratch
        # How long the call under way may take to clean up.
        self._patience = 0.0
        self._answer: asyncio.Future[bytes] | None = None

    @classmethod
    async def start(cls) -> Subprocess:
        # A process that is killed leaves its temporary files.
        scratch, pipe = TemporaryDirectory(prefix="weir-apart-"), asyncio.subprocess.PIPE
        command = [sys.executable, "-P", "-m", "stream_service.runs.subprocess_main", scratch.name]
        environment = os.environ | {"TMPDIR": scratch.name}
        process = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True
        )
        return cls(process, scratch)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.end()

    @property
    def is_idle(self) -> bool:
        return self._process.returncode is None and (self._answer is None or self._answer.done())

    @property
    def memory_bytes(self) -> int:
        with suppress(psutil.Error):
            return psutil.Process(self._process.pid).memory_info().rss
        return 0

    async def call(self, work: Callable[[], Awaitable[T]], allowance: Allowance | None = None) -> T:
        """`work` is pickled. One with an allowance must be safe to kill."""
        assert self._process.stdin
        self._patience = 0 if allowance else _STOP_SECONDS
        # Not in the arguments, which anyone can read: the catalog's URL may hold a password.
        self._process.stdin.write(pickle.dumps((work, self._patience)))
        self._answer = asyncio.ensure_future(self._read())
        if allowance:
            await self._keep_within(allowance, self._answer)
        if not (said := await asyncio.shield(self._answer)):
            raise Unavailable(f"the process that did this work ended with status {await self._process.wait()}.")
        result: T
        result, error = pickle.loads(said)
        if error:
            raise error
        return result

    async def end(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), 0 if self.is_idle else self._patience)
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.wait()
        self._scratch.cleanup()

    async def _read(self) -> bytes:
        assert self._process.stdout
        with suppress(asyncio.IncompleteReadError):
            length = int.from_bytes(await self._process.stdout.readexactly(LENGTH_BYTES))
            return await self._process.stdout.readexactly(length)
        return b""

    async def _keep_within(self, allowance: Allowance, answer: asyncio.Future[bytes]) -> None:
        clock, way_out = asyncio.get_running_loop().time, "Ask for less, or use the command line, which has no limit."
        deadline = clock() + allowance.seconds
        while not (await asyncio.wait([answer], timeout=_POLL_SECONDS))[0]:
            if clock() > deadline:
                raise Refused(f"this takes longer than the limit of {allowance.seconds:g} seconds.", way_out)
            if self.memory_bytes > allowance.memory_bytes:
                raise Refused(
                    f"this needs more memory than the {allowance.memory_bytes // MIB:,} MiB allowed.", way_out
                )
