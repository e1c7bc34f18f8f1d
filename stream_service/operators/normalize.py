"""What a stage remembers of each source key: read for a whole batch at once, and written back once."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress
from operator import ne

import numpy as np
import pyarrow as pa

from stream_service.state.state import State
from transform_core.formats import binary

_PREFIX = b"k"


@dataclass(frozen=True)
class Remembered:
    # By record, whether its key's entry differs from the one before.
    changed: np.ndarray
    # That earlier entry, for the records that changed one.
    earlier: dict[int, bytes]
    # How many more keys are remembered now.
    gained: int


def remember(state: State, source_keys: pa.Array, entries: pa.Array, bounds: np.ndarray) -> Remembered:
    """Stores each record's entry under its key, or forgets the key if the bounds give the record no rows."""
    records = np.flatnonzero(binary.is_present(source_keys))
    entries = binary.only(entries, np.diff(bounds) > 0)
    keys: list[bytes] = binary.joined(_PREFIX, source_keys).drop_null().to_pylist()
    new: list[bytes | None] = (entries.take(records) if source_keys.null_count else entries).to_pylist()
    old, latest = state.get_many(keys), dict(zip(keys, new, strict=True))
    if len(latest) < len(keys):
        seen: dict[bytes, bytes | None] = {}
        for index, key in enumerate(keys):
            old[index], seen[key] = seen.get(key, old[index]), new[index]
    differs, changed = list(map(ne, old, new)), np.zeros(len(source_keys), bool)
    changed[records] = np.frombuffer(bytes(differs), bool)
    state.writes.update(latest if all(differs) else compress(zip(keys, new, strict=True), differs))
    earlier = compress(zip(records.tolist(), old, strict=True), differs) if any(old) else ()
    return Remembered(changed, {record: entry for record, entry in earlier if entry}, old.count(None) - new.count(None))
