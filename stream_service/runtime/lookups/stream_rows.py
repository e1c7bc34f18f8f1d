"""Applies a keyed stream's records to an index."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from stream_service.kafka.records import Records
from stream_service.operators.lookup import LookupIndex
from stream_service.runtime.lookups.stream_copy import RECORD_BYTES
from transform_core.formats import binary
from transform_core.formats.stream import StreamCodec
from transform_core.objects import Stream


class StreamRows:
    """A record that doesn't fit the checked columns withdraws its key's row, as it does from any keyed source."""

    def __init__(self, index: LookupIndex) -> None:
        assert isinstance(index.related.of, Stream)
        self._index, self.stream = index, index.related.of
        self._codec = StreamCodec(self.stream, index.columns)

    def add(self, records: Records) -> Records:
        """Gives what they amount to: each key's last record, with the key in its one spelling, or a tombstone."""
        if not len(records):
            return records
        decoded = self._codec.decode(records.keys, records.values)
        assert decoded.keys is not None
        keys = enumerate(decoded.keys.to_pylist())
        last = {key: row for row, key in keys if key is not None and len(key) <= RECORD_BYTES}
        rows = np.fromiter(last.values(), np.int64, len(last))
        latest = replace(records, keys=decoded.keys).where(np.bincount(rows, minlength=len(records)) > 0)
        rows.sort()
        is_too_large = binary.sizes(latest.keys) + binary.sizes(latest.values) > RECORD_BYTES
        is_gone = np.isin(rows, decoded.tombstones) | is_too_large
        self._index.delete(latest.keys.filter(is_gone).to_pylist())
        self._index.upsert(
            latest.keys.filter(~is_gone).to_pylist(),
            [decoded.arrays[position].take(rows[~is_gone]) for position in self._index.columns],
            ~np.isin(rows[~is_gone], list(decoded.reasons)),
        )
        return replace(latest, values=pc.if_else(is_gone, None, latest.values))
