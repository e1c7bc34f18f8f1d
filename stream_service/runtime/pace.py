"""How long a busy shard gathers records. A transaction costs much the same for one record as for a thousand."""

from __future__ import annotations

import asyncio
import time

_LEAST_SECONDS, _MOST_SECONDS = 0.05, 1.0
# In cores. Python's own code can't use more than one.
_SHORT_OF_CPU, _CPU_TO_SPARE = 0.7, 0.5
_MEASURE_SECONDS = 0.5
_CHANGE = 1.3


class Pace:
    """A worker's beat. Its shards all fetch on it, so that those that are level can share a fetch."""

    def __init__(self) -> None:
        self.seconds = _LEAST_SECONDS
        self._next = 0.0
        self._measured = time.monotonic(), time.process_time()

    async def gather(self, since: float) -> None:
        """Until the next beat. A shard that last took records over a beat ago, by `time.monotonic`, doesn't wait."""
        now = time.monotonic()
        if now - since >= self.seconds:
            return
        if now >= self._next:
            self._adapt(now)
            self._next = max(self._next, since) + self.seconds
        await asyncio.sleep(self._next - now)

    def _adapt(self, now: float) -> None:
        (then, used), cpu = self._measured, time.process_time()
        if now - then < _MEASURE_SECONDS:
            return
        cores, self._measured = (cpu - used) / (now - then), (now, cpu)
        if cores > _SHORT_OF_CPU:
            self.seconds = min(self.seconds * _CHANGE, _MOST_SECONDS)
        elif cores < _CPU_TO_SPARE:
            # The CPU that transactions take goes with their number.
            self.seconds = max(self.seconds * cores / _CPU_TO_SPARE, _LEAST_SECONDS)
