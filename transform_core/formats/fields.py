"""Splits JSON objects into one column of JSON text for each declared field.

Values stay text here, so that no number passes through a float.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import chain

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw

from transform_core.formats import binary
from transform_core.formats.malformed import why_malformed
from transform_core.formats.surrogates import without_lone_surrogates

Reasons = dict[int, str]

_NULL = Raw(b"null")
_ENCODER = msgspec.json.Encoder()
_ANY_OBJECT = msgspec.json.Decoder(dict[str, Raw])
# Few enough that a chunk's Python objects stay in the processor's cache.
_CHUNK = 256
_MOST_EXTRAS = 64
_MOST_RELEARNING = 100
_PLAIN_NAME = re.compile(r'[^"\\\x00-\x1f]+')


class FieldSplitter:
    """Matches fields exactly, else ignoring case.

    A record with only the spellings seen before takes a compiled decoder. Any other is matched field by
    field, and teaches that decoder its spellings.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._names = tuple(names)
        self._folded = {name.lower(): index for index, name in enumerate(names)}
        self._spellings = list(names)
        self._extras: dict[str, None] = {}
        self._relearned = 0
        self._compile()

    @property
    def has_extras(self) -> bool:
        return bool(self._extras)

    def split(self, values: Sequence[bytes]) -> tuple[list[pa.Array], Reasons]:
        """A binary array for each field, NULL where it is null or missing, and why any record can't be read."""
        if self._compiled != [*self._spellings, *self._extras] and self._relearned < _MOST_RELEARNING:
            self._relearned += 1
            self._compile()
        reasons: Reasons = {}
        width = len(self._compiled)
        chunks = (self._chunk(values, start, reasons) for start in range(0, len(values), _CHUNK))
        tokens = b"".join(chunks)
        return columns_of(tokens, width, len(self._names)), reasons

    def _compile(self) -> None:
        self._compiled = [*self._spellings, *self._extras]
        fields = [f"f{index}" for index in range(len(self._compiled))]
        # msgspec can't match a name that needs escapes, so such a field always goes the slow way.
        names = [n if _PLAIN_NAME.fullmatch(n) else f"\ufdd0{f}" for f, n in zip(fields, self._compiled, strict=True)]
        shape = msgspec.defstruct(
            "Fields",
            [(field, Raw, _NULL) for field in fields],
            rename=dict(zip(fields, names, strict=True)),
            forbid_unknown_fields=True,
            gc=False,
        )
        self._decode = msgspec.json.Decoder(shape).decode

    def _chunk(self, values: Sequence[bytes], start: int, reasons: Reasons) -> bytes:
        chunk = values[start : start + _CHUNK]
        rows: list[Sequence[Raw]] = []
        decoded = map(msgspec.structs.astuple, map(self._decode, chunk))
        while len(rows) < len(chunk):
            try:
                rows.extend(decoded)
            except (msgspec.DecodeError, ValueError, RecursionError):
                row = [_NULL] * len(self._compiled)
                reason = self._match(chunk[len(rows)], row)
                if reason:
                    reasons[start + len(rows)] = reason
                rows.append(row)
        return lines(list(chain.from_iterable(rows)))

    def _match(self, value: bytes, row: list[Raw]) -> str | None:
        try:
            fields = _ANY_OBJECT.decode(without_lone_surrogates(value))
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            return why_malformed(value, error)
        for name, token in fields.items():
            index = self._folded.get(name.lower())
            if index is None:
                if len(self._extras) < _MOST_EXTRAS:
                    self._extras[name] = None
            elif name == self._names[index] or self._names[index] not in fields:
                if row[index] is not _NULL:
                    return f"the fields {self._spellings[index]} and {name} both match {self._names[index]}"
                row[index], self._spellings[index] = token, name
        return None


def lines(tokens: list[Raw]) -> bytes:
    """JSON values, one to a line."""
    text = _ENCODER.encode_lines(tokens)
    if np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")) == len(tokens):
        return text
    return b"".join(bytes(token).replace(b"\n", b" ") + b"\n" for token in tokens)


def columns_of(text: bytes, width: int, wanted: int) -> list[pa.Array]:
    """The first `wanted` columns of lines that come in rows of `width`."""
    data = np.frombuffer(text, np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    starts = np.concatenate([[0], ends + 1])[:-1]
    columns = (binary.spans(data, starts[index::width], ends[index::width]) for index in range(wanted))
    return [binary.only(tokens, pc.not_equal(tokens, pa.scalar(b"null", pa.binary()))) for tokens in columns]
