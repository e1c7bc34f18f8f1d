"""Which worker gets which of a transform's partitions. Every worker comes to the same answer from the catalog."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from hashlib import blake2b

from stream_service.catalog.assignments import Assignment


def balanced_owners(
    old: Assignment, workers: Sequence[str], partitions: int, most_shards: int | None
) -> tuple[str, ...]:
    """By partition. The shards are even, and as few partitions move as can."""
    chosen = ranked(workers, old.application_id)[: min(most_shards or partitions, partitions)]
    least, larger = divmod(partitions, len(chosen))
    held = Counter(old.owners[:partitions])
    room = {worker: least + (place < larger) for place, worker in enumerate(sorted(chosen, key=lambda w: -held[w]))}
    owners: dict[int, str] = {}
    # One worker's neighbouring partitions are given up alternately, so that a source with few is spread too.
    for partition in sorted(range(min(partitions, len(old.owners))), key=lambda partition: partition % len(chosen)):
        if room.get(old.owners[partition]):
            owners[partition] = old.owners[partition]
            room[owners[partition]] -= 1
    for partition in (partition for partition in range(partitions) if partition not in owners):
        owners[partition] = max(room, key=room.__getitem__)
        room[owners[partition]] -= 1
    return tuple(owners[partition] for partition in range(partitions))


def ranked(workers: Iterable[str], work: str) -> list[str]:
    """In an order of the work's own, which one worker's coming or going doesn't otherwise change."""
    return sorted(workers, key=lambda worker: blake2b(f"{worker} {work}".encode()).digest(), reverse=True)


def preferred(workers: Iterable[str], work: str) -> str:
    return ranked(workers, work)[0]
