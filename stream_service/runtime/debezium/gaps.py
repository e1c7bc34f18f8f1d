"""Finds the changes before which one of the same key may have been missed, so that its last values are unknown."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stream_service.kafka.records import Gaps, Records
from stream_service.runtime.debezium.known_keys import Gap, Key, KnownKeys


def after_gaps(known: KnownKeys, records: Records, keys: Sequence[Key | None]) -> set[int]:
    """The records that have a gap between their key's last change and themselves. It changes no state."""
    stored = [
        Gaps(partition, np.array([gap.offset]), gap.until)
        for partition in np.unique(records.partitions).tolist()
        for gap in known.gaps(partition)
    ]
    # By record, the last gap that it may depend on.
    last_gaps = np.full(len(records), -1)
    for partition, offsets, until in (*stored, *records.gaps):
        rows = np.flatnonzero((records.partitions == partition) & (records.offsets < until))
        own = np.append(-1, offsets)[np.searchsorted(offsets, records.offsets[rows], "right")]
        last_gaps[rows] = np.maximum(last_gaps[rows], own)
    if not (last_gaps >= 0).any():
        return set()
    previous = {key: entry.offset for key, entry in known.entries(list({key for key in keys if key})).items()}
    found = set()
    for row, (key, offset, gap) in enumerate(zip(keys, records.offsets.tolist(), last_gaps.tolist(), strict=True)):
        if key:
            if gap >= 0 and key in previous and previous[key] <= gap:
                found.add(row)
            previous[key] = offset
    return found


def note_gaps(known: KnownKeys, records: Records) -> None:
    """Those that the reader has passed with these records, which may be none."""
    for partition, offsets, until in records.gaps:
        if len(passed := offsets[offsets < records.ends.get(partition, 0)]):
            known.add_gap(partition, Gap(int(passed[-1]), until))
