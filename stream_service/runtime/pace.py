"""How long a busy shard gathers records. A transaction costs much the same for one record as for a thousand."""

from __future__ import annotations

import asyncio
import time

_LEAST_SECONDS, _USUAL_SECONDS, _MOST_SECONDS = 0.05, 0.1, 1.0
# The cores that a worker aims to stay within: first with a beat up to the usual, and then with any. Python's own
# code can't use more than one.
_LITTLE_CPU, _MOST_CPU = 0.17, 0.65
_MEASURE_SECONDS = 0.5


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
        # The CPU that transactions take goes with their number.
        thrifty, needed = (self.seconds * cores / aim for aim in (_LITTLE_CPU, _MOST_CPU))
        self.seconds = min(max(_LEAST_SECONDS, min(thrifty, _USUAL_SECONDS), needed), _MOST_SECONDS)
