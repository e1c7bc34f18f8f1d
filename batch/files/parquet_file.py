"""Parquet. Values are written by the file's own types, and text is read like a CSV's cells."""

from __future__ import annotations

import gzip
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import pyarrow as pa
import pyarrow.compute as pc

from batch.files.cells import CellWriter, Table, joined_fields, objects, quoted, rewritten
from batch.files.header import match_columns
from batch.files.source import CHUNK_BYTES, CHUNK_ROWS, Chunk, FileSource, batched
from transform_core.formats.encode import NOT_FINITE
from transform_core.types import Column

_TEXT = (pa.string(), pa.large_string(), pa.string_view())


@contextmanager
def open_parquet(source: FileSource) -> Iterator[pa.parquet.ParquetFile]:
    import pyarrow.parquet as pq  # Slow to import, and most files aren't Parquet.

    with source.open() as stream, ExitStack() as stack:
        # Parquet is read out of order, and gzip can only go forwards.
        if isinstance(stream, gzip.GzipFile):
            unpacked = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, unpacked)
            stream = unpacked
        try:
            yield pq.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit="us")
        except (pa.ArrowException, OSError, ValueError) as error:
            cause = f"this can't be read as Parquet: {' '.join(str(error).split())[:200]}"
            raise source.error(source.line + 1, cause, "Copy or export the file again.") from None


def count_rows(file: pa.parquet.ParquetFile) -> int:
    """By its row groups, because some writers leave 0 in the footer's own count."""
    return sum(file.metadata.row_group(number).num_rows for number in range(file.num_row_groups))


def read_parquet(source: FileSource, columns: Sequence[Column]) -> Iterator[Chunk]:
    with open_parquet(source) as file:
        yield from _chunks(source, file, columns)


def _chunks(source: FileSource, file: pa.parquet.ParquetFile, columns: Sequence[Column]) -> Iterator[Chunk]:
    names = file.schema_arrow.names
    # Each is the file's name for it, and how many earlier columns have that name too.
    positions = match_columns(source, 1, names, columns)
    found = {ours: (names[index], names[:index].count(names[index])) for ours, index in positions.items()}
    wanted, total = list(dict.fromkeys(name for name, _ in found.values())), count_rows(file)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
    rows = max(1, min(CHUNK_ROWS, CHUNK_BYTES // max(row_bytes, 1)))

    def tables() -> Iterator[Table]:
        first = 1
        for batch in file.iter_batches(rows, columns=wanted, use_threads=False):
            batch.validate(full=True)
            named = batch.schema.get_all_field_indices
            table = {ours: _plain(batch[named(theirs)[nth]]) for ours, (theirs, nth) in found.items()}
            yield range(first, first + len(batch)), table
            first += len(batch)

    def texts() -> Iterator[Table]:
        for numbers, table in tables():
            yield numbers, {name: values for name, values in table.items() if values.type == pa.string()}

    writer = CellWriter(source, columns, texts)
    for numbers, table in tables():
        tokens = {}
        for column in (column for column in columns if column.name in table):
            values = table[column.name]
            try:
                is_text = values.type == pa.string()
                tokens[column.name] = writer.tokens(column, values, numbers) if is_text else _tokens(values)
            except pa.ArrowException:
                cause = f"{column.name} holds {values.type} values, here or further on, that JSON has no form for."
                raise source.error(numbers[0], cause, "Export the column as text.") from None
        # Dictionary encoding can make rows far larger than the file says.
        for part, rows_text in batched(zip(numbers, objects(columns, tokens), strict=True)):
            source.line = part[-1]
            done = part[-1] / max(total, part[-1])
            yield Chunk(rows_text, part, "row", done, [c.name for c in columns if c.name not in found])


def _plain(values: pa.Array) -> pa.Array:
    """The values without Arrow's other ways of storing them."""
    if pa.types.is_dictionary(values.type):
        return _plain(values.dictionary_decode())
    if isinstance(values.type, pa.UuidType):
        return pa.array([value and str(value) for value in values.to_pylist()], pa.string())
    if isinstance(values.type, pa.BaseExtensionType):
        return _plain(values.storage)
    return values.cast(pa.string()) if values.type in _TEXT else values


def _tokens(values: pa.Array) -> pa.Array:
    """Each value's JSON text."""
    values = _plain(values)
    type_, is_ = values.type, pa.types
    if is_.is_struct(type_):
        fields = [(field.name, _tokens(part)) for field, part in zip(type_, values.flatten(), strict=True)]
        return pc.if_else(values.is_valid(), joined_fields(fields), None)
    if is_.is_map(type_):
        entries = values.cast(pa.list_(pa.struct([type_.key_field, type_.item_field])))
        keys, items = entries.flatten().flatten()
        pairs = pc.binary_join_element_wise(quoted(keys.cast(pa.string())), _tokens(items).fill_null("null"), ":")
        return _bracketed("{}", entries, pairs)
    if is_.is_nested(type_):
        return _bracketed("[]", values, _tokens(values.flatten()).fill_null("null"))
    if is_.is_timestamp(type_):
        # Dropping the zone leaves UTC.
        text = values.cast(pa.timestamp(type_.unit)).cast(pa.string())
        text = text if type_.unit == "s" else pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
        return quoted(pc.binary_join_element_wise(pc.replace_substring(text, " ", "T"), "Z", ""))
    text = values.cast(pa.string())
    if is_.is_floating(type_):
        return pc.coalesce(rewritten(pc.if_else(pc.match_substring(text, "n"), text, None), NOT_FINITE.get), text)
    return text if is_.is_integer(type_) or is_.is_decimal(type_) or is_.is_boolean(type_) else quoted(text)


def _bracketed(brackets: str, lists: pa.Array, elements: pa.Array) -> pa.Array:
    ends = pc.cumulative_sum(pc.list_value_length(lists).fill_null(0)).cast(pa.int32())
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    joined = pc.binary_join(pa.ListArray.from_arrays(offsets, elements, mask=lists.is_null()), ",")
    return pc.binary_join_element_wise(brackets[0], joined, brackets[1], "")
