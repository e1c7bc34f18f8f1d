"""A worker's identity. One that restarts takes the same slot, and so its old shards, without waiting."""

from __future__ import annotations

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout


@dataclass(frozen=True)
class Slot:
    id: str
    folder: Path


@contextmanager
def take_slot(home: Path) -> Iterator[Slot]:
    """The first that no running worker of this home holds."""
    for number in count(1):
        folder = home / "workers" / str(number)
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.with_suffix(".lock"), timeout=0, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            continue
        try:
            yield Slot(f"{socket.gethostname()}-{sha256(bytes(home)).hexdigest()[:4]}-{number}", folder)
        finally:
            lock.release()
        return
