"""A stream's Kafka records as typed rows, and typed rows as its records."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from transform_core.formats import binary
from transform_core.formats.binary import where
from transform_core.formats.connect import Wrapped
from transform_core.formats.debezium import ChangeDetails, Debezium
from transform_core.formats.decode import RowDecoder
from transform_core.formats.encode import encode_rows
from transform_core.formats.fields import Reasons
from transform_core.formats.keys import KeyCodec
from transform_core.objects import Stream


@dataclass(frozen=True)
class Decoded:
    """A row for each record. Those of tombstones, and of records with a reason, mean nothing."""

    arrays: list[pa.Array]
    tombstones: list[int]
    reasons: Reasons
    # On a keyed stream, the key whose row each record replaces or withdraws, where that can be told.
    keys: pa.Array | None
    # Of Debezium's changes. A truncate, or a row with values left out, means something only beside earlier records.
    changes: ChangeDetails = field(default_factory=ChangeDetails)
    # Whether rows have values of earlier records, and so may be larger than their own.
    is_filled: bool = False
    # The records before which a change of their key may have been missed.
    after_gaps: Collection[int] = ()

    @property
    def unusable(self) -> list[int]:
        return [*self.tombstones, *self.reasons, *self.changes.truncates, *self.changes.left_out]


class StreamCodec:
    """With `read`, the positions of the columns that someone reads, it checks and decodes only what they need.

    That is those columns, the key and the NOT NULL columns. Any other is NULL, whatever the record holds.
    """

    def __init__(self, stream: Stream, read: Collection[int] | None = None) -> None:
        self._stream = stream
        self._positions = checked_columns(stream, range(len(stream.columns)) if read is None else read)
        decoded = [stream.columns[position] for position in self._positions]
        self._rows = RowDecoder(decoded, stream.epoch_unit)
        self._debezium = Debezium(stream, decoded) if stream.format == "debezium" else None
        self._wrapped = Wrapped(stream.columns, decoded)
        self.keys = KeyCodec(stream) if stream.is_keyed else None

    @property
    def saw_only_strangers(self) -> bool:
        return self._rows.saw_only_strangers

    def unwrap(self, values: pa.Array) -> tuple[pa.Array, list[int], Reasons, ChangeDetails]:
        """Each record's row as a plain JSON object, which records are deletes, reasons, and what Debezium adds."""
        if self._debezium:
            rows, deletes, reasons, changes = self._debezium.rows(values.to_pylist())
            return binary.column(rows), deletes, reasons, changes
        tombstones = where(values.is_null()) if values.null_count else []
        objects, wrapped_tombstones, reasons = self._wrapped.rows(values.fill_null(b"{}") if tombstones else values)
        return objects, sorted([*tombstones, *wrapped_tombstones]), reasons, ChangeDetails()

    def decode(self, keys: pa.Array, values: pa.Array) -> Decoded:
        objects, tombstones, unwrapped, changes = self.unwrap(values)
        decoded, reasons = self._rows.decode(objects)
        by_position = dict(zip(self._positions, decoded, strict=True))
        arrays = [
            by_position[position] if position in by_position else pa.nulls(len(values), column.type.arrow)
            for position, column in enumerate(self._stream.columns)
        ]
        reasons |= unwrapped
        for index in tombstones:
            reasons.pop(index, None)
        if self.keys is None:
            return Decoded(arrays, tombstones, reasons, None)
        checked, mismatches = _check_keys(self.keys, keys, arrays, tombstones)
        reasons = mismatches | reasons
        if changes.truncates:
            # A truncate has no row, and no key.
            is_truncate = np.isin(np.arange(len(values)), changes.truncates)
            reasons = {index: why for index, why in reasons.items() if not is_truncate[index]}
            checked = checked.take(pa.array(np.arange(len(values)), mask=is_truncate))
        return Decoded(arrays, [i for i in tombstones if i not in mismatches], reasons, checked, changes)

    def encode(self, arrays: Sequence[pa.Array]) -> tuple[pa.Array | None, pa.Array, Reasons]:
        """Each row's key if the stream has one, its value, and by row the reason why it mustn't be written."""
        values, reasons = encode_rows(self._stream.columns, arrays)
        keys, keyless = self.keys.of_rows(arrays) if self.keys else (None, {})
        return keys, values.cast(pa.binary()), reasons | keyless


def without_not_null(stream: Stream) -> Stream:
    """For one who wants some columns of a record, whatever is wrong with its others."""
    nullable = tuple(column.model_copy(update={"not_null": False}) for column in stream.columns)
    return stream.model_copy(update={"columns": nullable})


def checked_columns(stream: Stream, read: Collection[int]) -> list[int]:
    """The positions of the columns in which a record is checked, for one who reads these."""
    columns = enumerate(stream.columns)
    return [
        position for position, column in columns if position in read or column.not_null or column.name in stream.key
    ]


def _check_keys(
    codec: KeyCodec, written: pa.Array, arrays: Sequence[pa.Array], tombstones: Sequence[int]
) -> tuple[pa.Array, Reasons]:
    of_values, keyless = codec.of_rows(arrays)
    if not keyless and of_values.equals(written):
        return written, {}
    keys, own = written.to_pylist(), of_values.to_pylist()
    reasons = {index: "the record has no Kafka key" for index, key in enumerate(keys) if key is None}
    doubtful = {i: key for i, key in enumerate(keys) if key is not None and (i in keyless or key != own[i])}
    respelled, unreadable = codec.respell(list(doubtful.values()))
    deletes = set(tombstones)
    for number, (index, key) in enumerate(zip(doubtful, respelled.to_pylist(), strict=True)):
        keys[index] = None if number in unreadable else key
        if number in unreadable:
            reasons[index] = f"the Kafka key can't be read: {unreadable[number]}"
        elif index not in deletes and (index in keyless or key != own[index]):
            shown = (text[:60].decode(errors="replace") for text in (key, own[index]))
            mismatch = "the Kafka key is {}, but the value's key is {}".format(*shown)
            hint = ". For a key that is a JSON object, declare key_format = 'json'"
            is_unread_json = key.startswith(b"{") and not own[index].startswith(b"{")
            reasons[index] = keyless.get(index) or mismatch + hint * is_unread_json
    return binary.column(keys), reasons
