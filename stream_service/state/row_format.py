"""Typed rows as bytes, written and read a column at a time.

A row starts with a header of fixed size: a bit for each NULL, then each column's value or, if values vary in size,
its length. Those values follow. Equal rows are equal bytes, so a row can serve as a key.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transform_core.formats import binary

_LENGTH = "<u4"


class RowFormat:
    def __init__(self, types: Sequence[pa.DataType]) -> None:
        self._types = list(types)
        self._inner = [_inner_format(type_) for type_ in types]
        fields = [(str(number), *_header_field(type_)) for number, type_ in enumerate(types)]
        self._header = np.dtype([("nulls", "u1", (-(-len(fields) // 8),)), *fields])

    def encode(self, columns: Sequence[pa.Array], count: int) -> pa.Array:
        """`count` is the number of rows, which may have no columns."""
        if not columns or not count:
            return binary.between(np.zeros(0, np.uint8), np.zeros(count + 1))
        headers, tails = np.zeros(count, self._header), []
        for number, (values, inner) in enumerate(zip(columns, self._inner, strict=True)):
            field = headers[str(number)]
            for place, part in enumerate(_varying_parts(values, inner)):
                field[:, place] = binary.sizes(part)
                tails.append(binary.filled(part))
            if field.ndim == 1:
                field[:] = _fixed_values(values)
            if values.null_count:
                is_null = ~binary.is_present(values)
                headers["nulls"][is_null, number // 8] |= 1 << number % 8
                field[is_null] = np.zeros(1, field.dtype)
        return binary.joined(binary.fixed(headers), *tails) if tails else binary.fixed(headers)

    def decode(self, rows: pa.Array, skip: int = 0) -> list[pa.Array]:
        """The columns of rows that each start after `skip` bytes. One with no more bytes is NULL in all."""
        is_row = binary.sizes(rows) > skip
        if is_row.all():
            return self._decode(rows, skip)
        places = pa.array(np.cumsum(is_row) - 1, mask=~is_row)
        return [column.take(places) for column in self._decode(rows.filter(is_row), skip)]

    def _decode(self, rows: pa.Array, skip: int) -> list[pa.Array]:
        if not len(rows) or not self._types:
            return [pa.nulls(0, type_) for type_ in self._types]
        headers, data = binary.read_fixed(rows, skip, self._header), binary.buffer(rows)
        at, columns = binary.offsets(rows)[:-1] + (skip + self._header.itemsize), []
        for number, (type_, inner) in enumerate(zip(self._types, self._inner, strict=True)):
            field, is_null = headers[str(number)], headers["nulls"][:, number // 8] & (1 << number % 8) > 0
            nulls = pa.array(is_null) if is_null.any() else None
            if field.ndim == 1:
                columns.append(_fixed_column(type_, field, nulls))
                continue
            parts = []
            for lengths in field.T.astype(np.int32):
                parts.append(binary.spans(data, at, at + lengths))
                at = at + lengths
            columns.append(_varying_column(type_, parts, inner, nulls))
        return columns


def _inner_format(type_: pa.DataType) -> RowFormat | None:
    """A struct is a row, and so is each element of a list."""
    if pa.types.is_list(type_):
        return RowFormat([type_.value_type])
    return RowFormat([field.type for field in type_]) if pa.types.is_struct(type_) else None


def _header_field(type_: pa.DataType) -> tuple[str] | tuple[str, tuple[int]]:
    if pa.types.is_list(type_):
        return _LENGTH, (2,)
    if pa.types.is_struct(type_) or type_ in (pa.string(), pa.binary()):
        return _LENGTH, (1,)
    return ("V1",) if type_ in (pa.bool_(), pa.null()) else (f"V{type_.byte_width}",)


def _varying_parts(values: pa.Array, inner: RowFormat | None) -> Iterator[pa.Array]:
    """A list has two: its elements' lengths, and its elements."""
    if inner and pa.types.is_list(values.type):
        bounds = np.concatenate([[0], np.cumsum(values.value_lengths().fill_null(0))])
        elements = inner.encode([values.flatten()], int(bounds[-1]))
        yield binary.grouped(binary.fixed(binary.sizes(elements).astype(_LENGTH)), bounds)
        yield binary.grouped(elements, bounds)
    elif inner:
        fields = inner.encode(values.flatten(), len(values))
        yield pc.if_else(values.is_valid(), fields, None) if values.null_count else fields
    elif values.type in (pa.string(), pa.binary()):
        yield values.view(pa.binary())


def _fixed_values(values: pa.Array) -> np.ndarray:
    if values.type == pa.null():
        return np.zeros(len(values), "V1")
    if values.type == pa.bool_():
        return binary.flags(values).view("V1")
    width = values.type.byte_width
    found = np.frombuffer(values.buffers()[1], f"V{width}", len(values), values.offset * width)
    if values.type == pa.float64():
        # NaN has many spellings.
        numbers = found.view(np.float64)
        return np.where(np.isnan(numbers), np.nan, numbers).view("V8")
    return found


def _fixed_column(type_: pa.DataType, field: np.ndarray, nulls: pa.Array | None) -> pa.Array:
    data = np.ascontiguousarray(field).view(np.uint8)
    if type_ == pa.null():
        return pa.nulls(len(field))
    buffer = pa.array(data.view(bool)).buffers()[1] if type_ == pa.bool_() else pa.py_buffer(data)
    return pa.Array.from_buffers(type_, len(field), [_validity(nulls), buffer])


def _varying_column(
    type_: pa.DataType, parts: Sequence[pa.Array], inner: RowFormat | None, nulls: pa.Array | None
) -> pa.Array:
    if inner is None:
        return pa.Array.from_buffers(type_, len(parts[0]), [_validity(nulls), *parts[0].buffers()[1:]])
    if pa.types.is_list(type_):
        lengths, elements = binary.content(parts[0]).view(_LENGTH), binary.content(parts[1])
        (items,) = inner.decode(binary.between(elements, np.concatenate([[0], np.cumsum(lengths)])))
        bounds = pa.array(binary.offsets(parts[0]) // lengths.itemsize)
        return pa.ListArray.from_arrays(bounds, items, type_, mask=nulls)
    return pa.StructArray.from_arrays(inner.decode(parts[0]), fields=list(type_), mask=nulls)


def _validity(nulls: pa.Array | None) -> pa.Buffer | None:
    return None if nulls is None else pc.invert(nulls).buffers()[1]
