"""Splits the records of a batch that are laid out alike, without parsing each.

A producer writes the same names in the same order, so most records differ only in their values. Those are found by
the `":` before them. That is only a guess, which is then proved: if all that stands between the values is as in a
valid sample, and each value is a JSON scalar, the record is valid and has the sample's structure.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transform_core import limits
from transform_core.formats import binary

T = TypeVar("T")

# With fewer, parsing each record is cheaper.
FEWEST_RECORDS = 400
_MOST_VALUES = 500
_MOST_SAMPLES = 6
_QUOTE, _COLON, _BACKSLASH = b'":\\'
# Small enough to stay in the processor's cache.
_PIECE_BYTES = 1 << 17
_NULL = pa.scalar(b"null", pa.binary())
_STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-ce-fA-CE-F][0-9a-fA-F]{3})*"'
_SCALAR = rf"^(?:{_STRING}|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null)$"
_GLUE = re.compile(rb'(?:[\s,{}]|"(?:[^"\\]++|\\.)*+"\s*+:)++')
# A name, a value, or the start of an array.
_PIECE = re.compile(rb'"(?:[^"\\]++|\\.)*+"(?P<colon>\s*+:)?|[^\s,:{}\[\]"]++|\[')


@dataclass(frozen=True)
class Layout:
    # What stands before each value, and then after the last.
    glue: tuple[bytes, ...]
    # For each value: which of the record's `":` comes last before it, and how far before.
    marks: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, sample: bytes) -> Layout | None:
        glue, marks, end, count = [], [], 0, 0
        for piece in _PIECE.finditer(sample):
            if piece["colon"] is None:
                before = sample[end : piece.start()]
                if piece[0] == b"[" or b'":' not in before or not _GLUE.fullmatch(before):
                    return None
                count += before.count(b'":')
                glue.append(before)
                marks.append((count - 1, len(before) - before.rindex(b'":')))
                end = piece.end()
        return cls((*glue, sample[end:]), tuple(marks)) if glue and _GLUE.fullmatch(sample[end:]) else None

    @property
    def numbered(self) -> bytes:
        """A record in which each value is its own number."""
        return b"".join(b"%b%d" % (glue, number) for number, glue in enumerate(self.glue[:-1])) + self.glue[-1]


@dataclass(frozen=True)
class Alike(Generic[T]):
    meaning: T
    rows: np.ndarray
    # The JSON text of each of the layout's values, NULL where it is null.
    tokens: list[pa.Array]


def split_alike(values: pa.Array, understand: Callable[[Layout], T | None]) -> Iterator[Alike[T]]:
    """Some of the records. `understand` must give None unless the layout's numbered record is valid."""
    if len(values) < FEWEST_RECORDS:
        return
    data, bounds = binary.content(values), binary.offsets(values) - binary.offsets(values)[0]
    marks = _marks(data)
    firsts = np.searchsorted(marks, bounds)
    counts = np.where(np.diff(bounds) <= limits.RECORD_BYTES, np.diff(firsts), 0)
    counts[counts > _MOST_VALUES] = 0
    misses = 0
    for _ in range(_MOST_SAMPLES):
        frequency = np.bincount(counts, minlength=2)[1:]
        if frequency.max() < FEWEST_RECORDS or misses > 1:
            return
        rows = np.flatnonzero(counts == frequency.argmax() + 1)
        sample = rows[len(rows) // 2]
        layout = Layout.of(values[sample].as_py())
        meaning, fitting = understand(layout) if layout else None, rows[:0]
        if layout and meaning is not None and layout.marks[-1][0] < counts[sample]:
            fitting, tokens = _cut(layout, data, bounds, marks, firsts, rows)
            if len(fitting):
                yield Alike(meaning, fitting, tokens)
        counts[fitting] = counts[sample] = 0
        misses += len(fitting) < len(rows) // 5


def _marks(data: np.ndarray) -> np.ndarray:
    found = [np.zeros(0, np.int64)]
    for start in range(0, len(data), _PIECE_BYTES):
        piece = data[start : start + _PIECE_BYTES + 1]
        found.append(np.flatnonzero((piece[:-1] == _QUOTE) & (piece[1:] == _COLON)) + start)
    return np.concatenate(found)


def _cut(
    layout: Layout, data: np.ndarray, bounds: np.ndarray, marks: np.ndarray, firsts: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, list[pa.Array]]:
    """The rows that have the layout, and their values."""
    first = firsts[rows]
    # Where each piece of glue ends, and starts.
    ends = np.array([*(marks[first + number] + gap for number, gap in layout.marks), bounds[rows + 1]])
    starts = ends - np.array([len(glue) for glue in layout.glue])[:, None]
    fits = (starts[0] == bounds[rows]) & (starts[1:] > ends[:-1]).all(axis=0)
    if not fits.all():
        rows, starts, ends = rows[fits], starts[:, fits], ends[:, fits]
    fits = np.ones(len(rows), bool)
    tokens = []
    for number, glue in enumerate(layout.glue):
        found = binary.items_at(data, starts[number], f"S{len(glue)}")
        if found.tobytes() != glue * len(rows):
            fits &= found == glue
        if number:
            tokens.append(_scalars(binary.spans(data, ends[number - 1], starts[number]), fits))
    return (rows, tokens) if fits.all() else (rows[fits], [column.filter(fits) for column in tokens])


def _scalars(tokens: pa.Array, fits: np.ndarray) -> pa.Array:
    """Takes the rows whose token is no JSON scalar out of `fits`."""
    data, bounds = binary.buffer(tokens), binary.offsets(tokens)
    first, lengths = data[bounds[:-1]], np.diff(bounds)
    is_plain, is_null = first == _QUOTE, first == ord("n")
    if is_plain.any():
        is_plain &= (data[bounds[1:] - 1] == _QUOTE) & (lengths > 1)
        text = binary.content(tokens)
        is_plain &= (
            np.count_nonzero(text == _QUOTE) == 2 * np.count_nonzero(is_plain)
            and text.min() >= ord(" ")
            and not (text == _BACKSLASH).any()
        )
    elif binary.is_digits(tokens):
        is_plain = (first != ord("0")) | (lengths == 1)
    if is_null.any():
        present = pc.not_equal(tokens, _NULL)
        is_plain |= ~binary.flags(present)
    if not is_plain.all():
        fits &= binary.flags(pc.match_substring_regex(tokens, _SCALAR))
    return binary.only(tokens, present) if is_null.any() else tokens
