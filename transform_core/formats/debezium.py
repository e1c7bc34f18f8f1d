"""Debezium's changes in JSON, with or without Kafka Connect's wrapper, as plain rows."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta

import msgspec
from msgspec import Raw

from transform_core.formats import logical_types, placeholders
from transform_core.formats.connect import OBJECT, WRAPPER, LeftOut, Payloads, read_schema
from transform_core.formats.fields import Reasons
from transform_core.formats.logical_types import INTEGER, Schema
from transform_core.formats.malformed import over_limits, why_malformed
from transform_core.formats.scalars import NANOSECONDS
from transform_core.formats.source_positions import ANY_TABLE, UNKNOWN, SourcePosition, read_source
from transform_core.formats.surrogates import without_lone_surrogates
from transform_core.objects import Stream
from transform_core.types import TIMES, Column, EpochUnit, Kind, Type

_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}(?:[A-Za-z0-9+/]{2}|[A-Za-z0-9+/]=|==)")
_ALSO_A_NUMBER = re.compile(r"\+?\d+([eE]\+?\d+)?")
# Debezium picks a column's unit by its precision. These are the units that a finer one could be mistaken for.
COARSER_UNITS: dict[EpochUnit | None, tuple[EpochUnit, ...]] = {"us": ("ms",), "ns": ("us", "ms")}
# Any time up to the year 2161 falls within this of 1970, if it is read in a unit a thousand times too fine.
_NEAR_1970_NANOSECONDS = timedelta(weeks=10) // timedelta(microseconds=1) * 1000
# What `before` has for a column that the table's replica identity lacks. No large value is one of these.
_BLANKS = {b"null", b'""', b"[]", b"{}", b'"{}"'}


class _Change(msgspec.Struct):
    op: str
    before: dict[str, Raw] | None = None
    after: dict[str, Raw] | None = None
    source: Raw = Raw(b"{}")


@dataclass(frozen=True)
class ChangeDetails:
    """What some changes say beside their rows."""

    # By change.
    positions: list[SourcePosition] = field(default_factory=list)
    tables: list[int] = field(default_factory=list)
    truncates: list[int] = field(default_factory=list)
    # By change, the names of the columns whose unchanged values it left out. Its row has stand-ins for those.
    left_out: dict[int, list[str]] = field(default_factory=dict)


class Debezium(Payloads):
    """Of the stream's columns, it gives only those that are `decoded`."""

    def __init__(self, stream: Stream, decoded: Sequence[Column]) -> None:
        super().__init__(decoded)
        self._stream = stream
        self._key = {name.lower() for name in stream.key}

    def rows(self, values: Sequence[bytes | None]) -> tuple[list[bytes], list[int], Reasons, ChangeDetails]:
        """Each change's row (a delete's has just its key), which changes are deletes, reasons, and all else."""
        rows, deletes, reasons = [b"{}"] * len(values), [], over_limits([value or b"" for value in values])
        details = ChangeDetails([UNKNOWN] * len(values), [ANY_TABLE] * len(values))
        for index, value in enumerate(values):
            try:
                if index not in reasons:
                    rows[index], deleted = self._row(value, index, details)
                    deletes += [index] * deleted
            except ValueError as error:
                reasons[index] = str(error)
        return rows, deletes, reasons, details

    def key(self, key: bytes) -> bytes:
        """A Kafka key as a plain object. One that isn't Debezium's is left for the decoder to judge."""
        try:
            payload, schema = _unwrap(key)
            if self._key <= WRAPPER and not payload.startswith(b"{"):
                # What looked like the wrapper is the key's own columns.
                payload, schema = key, None
            return self.plain_row(OBJECT.decode(payload), schema)
        except (ValueError, msgspec.DecodeError):
            return key

    def _row(self, value: bytes | None, index: int, details: ChangeDetails) -> tuple[bytes, bool]:
        """Adds to the details."""
        payload, schema = _unwrap(value) if value not in (None, b"null") else (b"null", None)
        if payload == b"null":
            return b"{}", True
        try:
            change = msgspec.json.decode(payload, type=_Change)
        except msgspec.DecodeError:
            raise ValueError("not one of Debezium's changes, with `op`, `before` and `after`") from None
        schema = schema and schema.by_field.get("after")
        details.positions[index], details.tables[index] = read_source(change.source)
        if change.op == "t":
            details.truncates.append(index)
            return b"{}", False
        if change.op == "d":
            key = {name: token for name, token in (change.before or {}).items() if name.lower() in self._key}
            return self.plain_row(key, schema), True
        if change.op not in ("c", "r", "u") or change.after is None:
            raise ValueError(f"Debezium's operation {change.op[:10]!r} gives no row, and can't be applied")
        try:
            return self.plain_row(change.after, schema), False
        except LeftOut:
            row, left_out = self._partial_row(change.after, change.before or {}, schema)
        if left_out:
            details.left_out[index] = left_out
        return row, False

    def _partial_row(
        self, after: dict[str, Raw], before: dict[str, Raw], schema: Schema | None
    ) -> tuple[bytes, list[str]]:
        """A row that has placeholders, and the names of the columns whose values `before` doesn't have either."""
        fields, stand_ins = dict(after), {}
        for name, raw in after.items():
            column = self._columns.get(name.lower())
            if column is None or not placeholders.is_placeholder(bytes(raw)):
                continue
            if _is_value(bytes(before.get(name, b"null"))):
                fields[name] = before[name]
            elif column.type.kind in placeholders.STAND_INS and name.lower() not in self._key:
                stand_ins[column.name] = Raw(placeholders.STAND_INS[column.type.kind])
                del fields[name]
        return msgspec.json.encode(self.plain_fields(fields, schema) | stand_ins), list(stand_ins)

    def _without_schema(self, token: bytes, column: Column) -> object:
        return self._by_declared_type(token, column.type, column)

    def _by_declared_type(self, token: bytes, type_: Type, column: Column) -> object:
        kind = type_.kind
        if token.startswith(b'"'):
            text = msgspec.json.decode(token)
            return self._decimal(text, type_) if kind == Kind.DECIMAL else logical_types.plain_string(text, type_)
        if token.startswith(b"[") and kind == Kind.ARRAY:
            elements = msgspec.json.decode(token, type=list[Raw])
            return [self._by_declared_type(bytes(element), type_.item, column) for element in elements]
        if token.startswith(b"{") and kind in (Kind.DECIMAL, Kind.DOUBLE):
            return logical_types.variable_scale_decimal(token)
        if kind not in TIMES or not INTEGER.fullmatch(token):
            return Raw(token)
        count, unit = int(token), column.epoch_unit or self._stream.epoch_unit
        if kind == Kind.DATE:
            return logical_types.day_text(count)
        if unit and not column.epoch_unit:
            _check_unit(count, unit)
        return (unit and logical_types.infinity(count, unit)) or count

    def _decimal(self, text: str, type_: Type) -> object:
        encoding = self._stream.decimal_encoding
        if encoding == "text" or not _BASE64.fullmatch(text):
            return text
        if encoding == "base64":
            return logical_types.decimal_number(text, type_.scale)
        base64 = f"'base64', which assumes that the database's scale is {type_.scale}, as this column's is"
        if _ALSO_A_NUMBER.fullmatch(text):
            raise ValueError(f"{text} may be a number or Base64. Declare decimal_encoding = 'text' or {base64}")
        raise ValueError(f"{text[:60]} is Base64, with no scale. Declare decimal_encoding = {base64}")


def source_of(change: bytes) -> tuple[SourcePosition, int]:
    """The position and the table's digest of a record that has been read as a change."""
    return read_source(msgspec.json.decode(_unwrap(change)[0], type=_Change).source)


def completed(record: bytes, earlier: bytes | None) -> tuple[bytes, bytes | None]:
    """A change with the values that it left out, where they are known, and the fields that the next may leave out.

    `earlier` is what this gave for the key's last change. Nothing is decoded, so it needs no column's type.
    """
    try:
        payload = _unwrap(record)[0]
        change = msgspec.json.decode(payload, type=_Change)
        after, before = dict(change.after or {}), change.before or {}
        large = [name for name, raw in after.items() if bytes(raw)[:1] in b'"[{']
        if left_out := [name for name in large if placeholders.is_placeholder(bytes(after[name]))]:
            known = OBJECT.decode(earlier or b"{}") | {n: raw for n, raw in before.items() if _is_value(bytes(raw))}
            after |= {name: known[name] for name in left_out if name in known}
            whole = msgspec.json.encode(OBJECT.decode(payload) | {"after": after})
            record = without_lone_surrogates(record).replace(without_lone_surrogates(payload), whole)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return record, None
    return record, msgspec.json.encode({name: after[name] for name in large})


def _is_value(token: bytes) -> bool:
    """Of a field in `before`."""
    return token not in _BLANKS and not placeholders.is_placeholder(token)


def asks_for_a_setting(reason: str) -> bool:
    """Whether a record is a problem only because its stream doesn't say how Debezium wrote a value."""
    return "Declare decimal_encoding" in reason or "Declare the column with EPOCH_UNIT" in reason


def _check_unit(count: int, unit: EpochUnit) -> None:
    """Refuses a time within weeks of 1970 that would be an ordinary one in another of Debezium's units."""
    for other in COARSER_UNITS.get(unit, ()):
        if abs(count) * NANOSECONDS[unit] < _NEAR_1970_NANOSECONDS <= abs(count) * NANOSECONDS[other]:
            own, ordinary = (logical_types.instant_text(count, each) for each in (unit, other))
            raise ValueError(
                f"{count} is {own} in the stream's epoch_unit, but {ordinary} in {other!r}. "
                f"Declare the column with EPOCH_UNIT {other!r} or {unit!r}"
            )


def _unwrap(value: bytes) -> tuple[bytes, Schema | None]:
    """Some tools keep the wrapper, and drop its schema."""
    try:
        fields = OBJECT.decode(value)
        if "payload" in fields and fields.keys() <= WRAPPER:
            return bytes(fields["payload"]), read_schema(bytes(fields.get("schema", b"null")))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        if (mended := without_lone_surrogates(value)) != value:
            return _unwrap(mended)
        raise ValueError(why_malformed(value, error)) from None
    return value, None
