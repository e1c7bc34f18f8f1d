"""Rows as bytes that sort in a statement's order: the order's key, the ties' key, the columns, two lengths."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from stream_service.state.row_format import RowFormat
from stream_service.state.sort_keys import sort_keys
from transform_core.expressions.expression import Slot
from transform_core.formats import binary
from transform_core.plan.relations import SortKey

# Of the order's key, and of the columns.
_LENGTHS = np.dtype([("order", ">u4"), ("columns", ">u4")])


class RankedRows:
    """The order's values are columns. Only the `kept` ones can be read back."""

    def __init__(self, order: Sequence[SortKey], ties: Sequence[Slot], kept: Sequence[Slot]) -> None:
        self._order, self._kept = order, kept
        self._ties = [slot for slot in ties if not any(key.value.slot is slot for key in order)]
        self._format = RowFormat([slot.type.arrow for slot in kept])

    def encode(self, columns: Mapping[Slot, pa.Array], count: int) -> pa.Array:
        order = [sort_keys(columns[key.value.reads[0]], key.descending, key.nulls_first) for key in self._order]
        kept = self._format.encode([columns[slot] for slot in self._kept], count)
        lengths = np.zeros(count, _LENGTHS)
        lengths["order"], lengths["columns"] = sum(map(binary.sizes, order)), binary.sizes(kept)
        return binary.joined(*order, *(sort_keys(columns[slot]) for slot in self._ties), kept, binary.fixed(lengths))

    def decode(self, rows: pa.Array) -> list[pa.Array]:
        """NULL in all columns for a row that is NULL."""
        present = binary.is_present(rows)
        own = rows.drop_null()
        ends = binary.offsets(own)[1:] - _LENGTHS.itemsize
        starts = ends - binary.items_at(binary.buffer(own), ends, _LENGTHS)["columns"].astype(np.int32)
        columns = self._format.decode(binary.spans(binary.buffer(own), starts, ends))
        places = pa.array(np.cumsum(present) - 1, mask=~present)
        return [column.take(places) for column in columns] if rows.null_count else columns


def order_key(row: bytes) -> bytes:
    """The same for rows that tie."""
    return row[: int.from_bytes(row[-_LENGTHS.itemsize : -_LENGTHS.itemsize // 2])]
