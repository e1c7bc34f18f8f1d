"""A keyed stream's Kafka keys. Each row has one spelling of its key, so that equal keys are equal bytes."""

from __future__ import annotations

import re
from collections.abc import Sequence

import msgspec
import pyarrow as pa

from transform_core.formats.binary import Values, where
from transform_core.formats.connect import Wrapped, split_wrapper
from transform_core.formats.debezium import Debezium
from transform_core.formats.decode import RowDecoder
from transform_core.formats.encode import encode_rows, plain_text
from transform_core.formats.fields import Reasons
from transform_core.formats.logical_types import Schema
from transform_core.formats.surrogates import without_lone_surrogates
from transform_core.objects import Stream
from transform_core.types import Kind

_DELETE = re.compile(rb'\s*\{\s*"\$delete"\s*:')


class _Delete(msgspec.Struct, forbid_unknown_fields=True):
    key: msgspec.Raw = msgspec.field(name="$delete")


class KeyCodec:
    def __init__(self, stream: Stream) -> None:
        self._columns = stream.key_columns
        self._positions = [stream.columns.index(column) for column in self._columns]
        self._as_text, self._takes_nulls = stream.key_format == "text", stream.takes_null_keys
        self._debezium = Debezium(stream, self._columns) if stream.format == "debezium" else None
        self._wrapped = Wrapped(self._columns, self._columns)
        self._decoder = RowDecoder(self._columns, stream.epoch_unit)

    def of_rows(self, arrays: Sequence[pa.Array]) -> tuple[pa.Array, Reasons]:
        """The key of each row, given all of the stream's columns."""
        return self._encode([arrays[position] for position in self._positions], len(arrays[0]))

    def of_objects(self, objects: Values) -> tuple[pa.Array, Reasons]:
        """The key that each JSON object's fields give."""
        arrays, unreadable = self._decoder.decode(objects)
        keys, reasons = self._encode(arrays, len(objects))
        return keys, reasons | unreadable

    def respell(self, keys: Sequence[bytes]) -> tuple[pa.Array, Reasons]:
        """Keys as some producer wrote them, in Weir's spelling."""
        objects = self.as_objects(keys)
        if not self._debezium:
            objects = [self._unwrapped(key) or plain for key, plain in zip(keys, objects, strict=True)]
        return self.of_objects(objects)

    def as_objects(self, keys: Sequence[bytes]) -> Sequence[bytes]:
        if not self._as_text:
            return list(map(self._debezium.key, keys)) if self._debezium else keys
        opening = b"{%b:" % msgspec.json.encode(self._columns[0].name)
        return [b'%b"%b"}' % (opening, _ESCAPED.sub(_escape, key)) for key in keys]

    def _unwrapped(self, key: bytes) -> bytes | None:
        """The object for a key in Kafka Connect's wrapper."""
        if b'"payload"' not in key or not self._columns or not (parts := split_wrapper(key)):
            return None
        (payload, schema), first = parts, self._columns[0]
        if payload.startswith(b"{"):
            # A text key can itself be such JSON, as one made by `SELECT _key` from a connector's topic is.
            if self._as_text and first.type.kind == Kind.VARCHAR:
                return None
        else:
            payload = b"{%b:%b}" % (msgspec.json.encode(first.name), payload)
            schema = schema and Schema(fields=[msgspec.structs.replace(schema, field=first.name)])
        try:
            return self._wrapped.plain_row(payload, schema) if self._wrapped.is_wrapper(schema) else None
        except ValueError:
            return None

    def _encode(self, arrays: Sequence[pa.Array], count: int) -> tuple[pa.Array, Reasons]:
        reasons: Reasons = {}
        if not arrays:
            return pa.repeat(pa.scalar(b"{}", pa.binary()), count), reasons
        if self._as_text:
            text = plain_text(arrays[0], self._columns[0].type).fill_null("")
        else:
            text, reasons = encode_rows(self._columns, arrays)
        for column, values in zip(self._columns, arrays, strict=True):
            if values.null_count and not self._takes_nulls:
                reasons |= dict.fromkeys(where(values.is_null()), f"the key column {column.name} is NULL")
        return text.cast(pa.binary()), reasons


_ESCAPED = re.compile(rb'["\\\x00-\x1f]')


def _escape(match: re.Match[bytes]) -> bytes:
    return b"\\u%04x" % match[0][0]


def deleted_key(line: bytes) -> bytes | None:
    """The key's fields, if the line is {"$delete": {…}}."""
    if not _DELETE.match(line):
        return None
    try:
        return bytes(msgspec.json.decode(without_lone_surrogates(line), type=_Delete).key)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None
