"""Which partition a key goes to."""

from __future__ import annotations

from itertools import repeat

import numpy as np
import pyarrow as pa
from murmurhash2 import murmurhash2

from transform_core.formats import binary

_MURMUR_SEED = 0x9747B28C


def partitions_for(keys: pa.Array, count: int) -> np.ndarray:
    """As Kafka's Java client picks them."""
    if count == 1:
        return np.zeros(len(keys), np.int32)
    hashes = map(murmurhash2, binary.filled(keys).to_pylist(), repeat(_MURMUR_SEED))
    return ((np.fromiter(hashes, np.int64, len(keys)) & 0x7FFFFFFF) % count).astype(np.int32)
