"""Which worker runs which task. Each worker works it out alone; while they disagree, fencing keeps them safe."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import blake2b

from stream_service.runtime.tasks import Task


def share_of(worker: str, workers: Sequence[str], application_id: str, tasks: Sequence[Task]) -> set[Task]:
    """Each stage's tasks are spread evenly, and few of them move when a worker comes or goes."""
    sizes = Counter(task.channel for task in tasks)
    loads: Counter[tuple[str, str]] = Counter()
    own = set()
    for task in tasks:
        most = -(-sizes[task.channel] // len(workers))
        free = (candidate for candidate in workers if loads[candidate, task.channel] < most)
        owner = preferred(free, f"{application_id} {task.name}")
        loads[owner, task.channel] += 1
        if owner == worker:
            own.add(task)
    return own


def preferred(workers: Iterable[str], work: str) -> str:
    return max(workers, key=lambda worker: blake2b(f"{worker} {work}".encode()).digest())
