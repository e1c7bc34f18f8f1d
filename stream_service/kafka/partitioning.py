"""Which partition a key goes to."""

from __future__ import annotations

from itertools import repeat

import numpy as np
import pyarrow as pa
from murmurhash2 import murmurhash2

from stream_service.kafka.records import Send

_MURMUR_SEED = 0x9747B28C


def shares(routes: pa.Array, partitions: int) -> list[np.ndarray]:
    """The rows that go to each partition, as Kafka's Java client picks one for a key."""
    hashes = map(murmurhash2, routes.fill_null(b"").to_pylist(), repeat(_MURMUR_SEED))
    picked = (np.fromiter(hashes, np.int64, len(routes)) & 0x7FFFFFFF) % partitions
    return np.split(np.argsort(picked, kind="stable"), np.cumsum(np.bincount(picked, minlength=partitions))[:-1])


def by_key(send: Send, partitions: int) -> list[Send]:
    """Each record, sent to its key's partition."""
    if partitions == 1:
        return [send] if len(send) else []
    return [
        Send(send.channel, partition, send.keys.take(rows), send.values.take(rows), send.timestamps[rows])
        for partition, rows in enumerate(shares(send.keys, partitions))
        if len(rows)
    ]
