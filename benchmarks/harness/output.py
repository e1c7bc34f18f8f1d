"""Waits for an engine's committed output, and checks it against the oracle."""

import asyncio
import time
from typing import NamedTuple

import numpy as np

from benchmarks.harness import kafka
from benchmarks.harness.engine import Engine
from benchmarks.harness.run import Run

_POLL_SECONDS = 0.02
# A transaction's markers reach its partitions one by one.
_SETTLE_SECONDS = 0.2
# Rows that change can't be counted, so they are read once none has changed for so long.
_QUIET_SECONDS = 3


class Commit(NamedTuple):
    ends: np.ndarray
    time: float
    cpu: float


class Output:
    """Watches the target. It is read only once it seems complete, so that reading takes no core from the engine."""

    def __init__(self, run: Run, engine: Engine) -> None:
        self._run, self._engine = run, engine
        self._hashes = np.zeros(0, np.uint64)
        # Of an updating workload: by key, its last value.
        self._latest: dict[bytes, bytes | None] = {}
        self._read, self._last_rows = np.zeros(run.target.partitions, np.int64), np.full(run.target.partitions, -1)
        self.commits = [Commit(self._read.copy(), time.monotonic(), 0)]

    async def completed(self, records: int) -> Commit:
        """The commit that completed the rows of that many records. Ends the benchmark unless they are the oracle's."""
        expected, since = self._run.oracle.expected(records), time.monotonic()
        watching = asyncio.create_task(self._watch())
        while not self._has_all(expected):
            await asyncio.sleep(5 * _POLL_SECONDS)
            if watching.done():
                watching.result()
            last = self.commits[-1]
            self._engine.check_progress(max(last.time, since), last.cpu, f"with {len(expected):,} rows due")
            if self._seems_complete(len(expected)):
                await asyncio.sleep(_SETTLE_SECONDS)
                await self._read_to(self.commits[-1].ends)
        watching.cancel()
        await asyncio.wait([watching])
        if not np.array_equal(self._hashes, expected):
            wrong = len(np.setdiff1d(self._hashes, expected))
            self._engine.fail(f"wrote {len(self._hashes):,} rows for {len(expected):,}, of which {wrong:,} are wrong")
        return next(commit for commit in self.commits if (commit.ends > self._last_rows).all())

    def _has_all(self, expected: np.ndarray) -> bool:
        if self._run.workload.is_updating:
            return np.array_equal(self._hashes, expected)
        return len(self._hashes) >= len(expected)

    def _seems_complete(self, rows: int) -> bool:
        last = self.commits[-1]
        unread = (last.ends - self._read).sum()
        if self._run.workload.is_updating:
            return unread > 0 and time.monotonic() - last.time > _QUIET_SECONDS
        # Transaction markers take offsets too.
        return unread >= rows - len(self._hashes)

    async def _watch(self) -> None:
        async with kafka.watching(self._run.target) as committed_ends:
            while True:
                if ((ends := await committed_ends()) != self.commits[-1].ends).any():
                    self.commits.append(Commit(ends, time.monotonic(), self._engine.cpu()))
                await asyncio.sleep(_POLL_SECONDS)

    async def _read_to(self, ends: np.ndarray) -> None:
        found = [self._hashes]
        async for records in kafka.read(self._run.target, self._read, ends):
            if self._run.workload.is_updating:
                self._latest.update(zip(records.keys, records.values, strict=True))
            elif records.values:
                found.append(await asyncio.to_thread(self._run.oracle.read, records.keys, records.values))
            for partition, offset in records.last_offsets.items():
                self._last_rows[partition] = offset
        if values := list(filter(None, self._latest.values())):
            found = [await asyncio.to_thread(self._run.oracle.read, [None] * len(values), values)]
        self._read, self._hashes = ends, np.sort(np.concatenate(found))
        if self._run.workload.key and self._engine.may_repeat and not self._latest:
            self._hashes = self._hashes[np.diff(self._hashes, prepend=np.uint64(0)) != 0]
