"""What the operators do to a batch's rows in bulk.

Most rows are new, and take the same way. They stay in columns, and only the others are handled one by one.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_digest

from transform_core.formats import binary


def amended(rows: pa.Table, places: np.ndarray, kept: np.ndarray, others: Sequence[tuple[object, ...]]) -> pa.Table:
    """The rows that are kept, and others, in the order of their places. Each other is its place, then its values.

    It goes before the rows that have the same place.
    """
    rows, places = (rows, places) if kept.all() else (rows.filter(kept), places[kept])
    if not others:
        return rows
    own_places, *columns = zip(*others, strict=True)
    both = pa.concat_tables([pa.table(list(map(list, columns)), schema=rows.schema), rows])
    return both.take(np.argsort(np.concatenate([own_places, places]), kind="stable"))


def arrays_of(rows: pa.Table) -> list[pa.Array]:
    return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in rows.columns]


def digests(values: pa.Array) -> pa.Array:
    return binary.fixed(np.frombuffer(b"".join(map(xxh3_128_digest, values.to_pylist())), "V16"))
