"""One side's typed rows, as the keyed rows that go to a join.

An equality that can fail is asked only about the rows that the equalities before it have matched. A row on which one
fails has no join key to find such a match by. It is kept under the values of the earlier equalities instead, and
each row of the other side leaves a witness there. A row that meets a witness is a failing pair; one that meets none
is unmatched. Pairing on the earlier equalities alone would cost the square of their groups.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators.calc import ROW_BYTES
from stream_service.operators.join.layout import EQUAL, JOIN_KEY_AT, SIDES, WITNESS, exchange_keys
from stream_service.operators.protocol import Packed
from stream_service.state.row_format import RowFormat
from stream_service.state.timers import microseconds
from transform_core.formats import binary
from transform_core.sql.join_programs import JoinPrograms


class KeyedRows:
    def __init__(self, programs: JoinPrograms, side: int) -> None:
        self._side, self._own, self._other = side, programs.sides[side], programs.sides[1 - side]
        self._timed = programs.join.window is not None
        key_types = [type_.arrow for type_ in self._own.key_types]
        # By how many equalities they are of.
        self._key_formats = [RowFormat(key_types[:count]) for count in range(len(key_types) + 1)]
        # The columns that are read after the join and, if an equality can fail, why it does.
        self.format = RowFormat([*(s.type.arrow for s in self._own.slots), *[pa.string()] * bool(self._own.late_keys)])

    def pack(self, arrays: Sequence[pa.Array], _: np.ndarray) -> Packed:
        """From what the side's plan gives. The witnesses follow the rows."""
        keys, columns, failures, time = self._own.split(arrays)
        count, times = len(keys[0]), microseconds(time) if self._timed else None
        join_keys, reasons = self.join_keys(EQUAL, keys), pa.nulls(count, pa.string())
        for equality, why in failures.items():
            meeting = self.join_keys(_meeting(self._side, equality), keys[:equality])
            fails = pa.array((binary.sizes(meeting) > 0) & binary.is_present(why))
            join_keys, reasons = pc.if_else(fails, meeting, join_keys), pc.if_else(fails, why, reasons)
        row_keys = exchange_keys(self._side, join_keys, times)
        rows = self.format.encode([*columns, *[reasons] * bool(failures)], count)
        sizes = binary.sizes(row_keys) + binary.sizes(rows)
        too_large = {
            row: f"a row for the join would have {sizes[row]:,} bytes, and the limit is {ROW_BYTES:,}"
            for row in np.flatnonzero(sizes > ROW_BYTES).tolist()
        }
        if not self._other.late_keys:
            return Packed(row_keys, rows, too_large, {})
        all_keys, picks = [row_keys], [np.arange(count)]
        for equality in self._other.late_keys:
            meeting = self.join_keys(_meeting(1 - self._side, equality), keys[:equality])
            picks.append(np.flatnonzero(binary.sizes(meeting)))
            all_keys.append(exchange_keys(self._side, meeting, times).take(picks[-1]))
        no_columns = pa.repeat(pa.scalar(b"", pa.binary()), sum(map(len, picks[1:])))
        return Packed(
            pa.concat_arrays(all_keys), pa.concat_arrays([rows, no_columns]), too_large, {}, np.concatenate(picks)
        )

    def join_keys(self, mark: bytes, keys: Sequence[pa.Array]) -> pa.Array:
        """Of the first few equalities. Empty where any value is NULL."""
        encoded = binary.joined(mark, self._key_formats[len(keys)].encode(keys, len(keys[0])))
        for key in (key for key in keys if key.null_count):
            encoded = pc.if_else(key.is_valid(), encoded, b"")
        return encoded


def is_witness(side: int, keys: pa.Array) -> np.ndarray:
    """Of one side's keys in the state."""
    can_match = binary.flags(pc.not_equal(pc.binary_slice(keys, JOIN_KEY_AT - 4, JOIN_KEY_AT), bytes(4)))
    marks = pc.binary_slice(keys, JOIN_KEY_AT, JOIN_KEY_AT + 2)
    found: np.ndarray = can_match & binary.flags(pc.equal(marks, WITNESS + SIDES[1 - side]))
    return found


def _meeting(failing_side: int, equality: int) -> bytes:
    """What the join key starts with where one side's failing rows meet their witnesses."""
    return WITNESS + SIDES[failing_side] + equality.to_bytes(2)
