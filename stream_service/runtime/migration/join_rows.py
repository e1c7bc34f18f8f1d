"""A join's old rows, as the keyed rows of today.

An old key is the side, the join key, a zero byte, the time if the join is bounded in time, and the row id. Join keys
and rows are JSON objects with the fields "0", "1" and so on. A join key with a NULL in it is empty.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators.join.keyed_rows import KeyedRows
from stream_service.operators.join.layout import EQUAL, SIDES, exchange_keys
from stream_service.runtime.exchange import MESSAGE_BYTES
from stream_service.runtime.migration.row_ids import converted_ids
from stream_service.state.timers import TIME_BYTES
from transform_core import types
from transform_core.errors import StateLost
from transform_core.formats import binary
from transform_core.formats.decode import RowDecoder
from transform_core.limits import MIB
from transform_core.plan.compile import Compiled
from transform_core.sql.join_programs import JoinPrograms
from transform_core.types import Column, Kind, Type

_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
# With its key, a row must fit a record of an internal topic.
_ROW_BYTES = MESSAGE_BYTES - 3 * MIB


class JoinRows:
    def __init__(self, compiled: Compiled) -> None:
        (join,) = compiled.joins
        programs = JoinPrograms(join, [compiled.plan])
        self.is_timed = join.window is not None
        self._sides = programs.sides
        self._keyed = [KeyedRows(programs, side) for side in range(len(SIDES))]
        self._join_keys = [_Objects(side.key_types) for side in self._sides]
        self._rows = [_Objects([slot.type for slot in side.slots]) for side in self._sides]

    def keys(self, old_keys: pa.Array) -> pa.Array:
        """As the exchange has them."""
        return _by_side(old_keys, old_keys, self._keys)

    def ids(self, old_keys: pa.Array) -> pa.Array:
        bounds = binary.offsets(old_keys)
        starts = bounds[:-1] + _join_key_ends(old_keys) + 1 + TIME_BYTES * self.is_timed
        return converted_ids(binary.spans(binary.buffer(old_keys), starts, bounds[1:]))

    def values(self, old_keys: pa.Array, old_rows: pa.Array) -> pa.Array:
        """NULL stays NULL."""
        return _by_side(old_keys, old_rows, self._values)

    def _keys(self, side: int, old_keys: pa.Array) -> pa.Array:
        data, starts = binary.buffer(old_keys), binary.offsets(old_keys)[:-1]
        ends = starts + _join_key_ends(old_keys)
        objects = binary.spans(data, starts + 1, ends)
        columns = self._join_keys[side].decode(pc.if_else(ends > starts + 1, objects, None))
        keys = exchange_keys(side, self._keyed[side].join_keys(EQUAL, columns), None)
        return binary.joined(keys, binary.spans(data, ends + 1, ends + 1 + TIME_BYTES)) if self.is_timed else keys

    def _values(self, side: int, old_rows: pa.Array) -> pa.Array:
        # A row on which an equality failed never reached the join.
        no_failures = [pa.nulls(len(old_rows), pa.string())] * bool(self._sides[side].late_keys)
        rows = self._keyed[side].format.encode([*self._rows[side].decode(old_rows), *no_failures], len(old_rows))
        if (size := binary.sizes(rows).max()) > _ROW_BYTES:
            raise StateLost(f"a row of its join would now have {size:,} bytes, and the limit is {_ROW_BYTES:,}.")
        return pc.if_else(old_rows.is_valid(), rows, None)


class _Objects:
    """Reads JSON objects whose fields have these types."""

    def __init__(self, column_types: Sequence[Type]) -> None:
        self._types = column_types
        self._decoder = RowDecoder([Column(name=str(n), type=_as_stored(t)) for n, t in enumerate(column_types)])

    def decode(self, objects: pa.Array) -> list[pa.Array]:
        """NULL is NULL in every column."""
        present = objects.drop_null()
        # Nothing stored names the columns, and every row of a side has the same ones.
        if len(present) and (count := len(_FIELDS.decode(present[0].as_py()))) != len(self._types):
            raise StateLost(
                f"Weir 0.1 kept {count} column(s) of each row on one side of its join, and its statement now reads "
                f"{len(self._types)}."
            )
        if not self._types:
            return []
        columns, reasons = self._decoder.decode(objects.fill_null(b"{}"), limited=False)
        if reasons:
            raise StateLost(f"a row that Weir 0.1 kept for its join doesn't fit now: column {min(reasons.values())}.")
        return [column.cast(type_.arrow) for column, type_ in zip(columns, self._types, strict=True)]


def _as_stored(type_: Type) -> Type:
    """JSON was kept as text, which tells a JSON null from NULL."""
    if type_.kind == Kind.ARRAY:
        return types.array(_as_stored(type_.item))
    if type_.kind == Kind.STRUCT:
        return types.struct(tuple(Column(name=field.name, type=_as_stored(field.type)) for field in type_.fields))
    return types.VARCHAR if type_.kind in (Kind.JSON, Kind.NULL) else type_


def _join_key_ends(old_keys: pa.Array) -> np.ndarray:
    places: np.ndarray = pc.find_substring(old_keys, b"\0").to_numpy()
    return places


def _by_side(old_keys: pa.Array, values: pa.Array, convert: Callable[[int, pa.Array], pa.Array]) -> pa.Array:
    """Converts each side's values together, and keeps their order."""
    sides = binary.read_fixed(old_keys, 0, "S1")
    places = [np.flatnonzero(sides == name) for name in SIDES]
    parts = [convert(side, values.take(own)) for side, own in enumerate(places) if len(own)]
    return pa.concat_arrays(parts).take(np.argsort(np.concatenate(places)))
