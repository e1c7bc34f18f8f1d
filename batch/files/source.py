"""A file's bytes and lines, the chunks they are handed on in, and errors that name a place in it."""

from __future__ import annotations

import gzip
import io
import zlib
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, TypeVar, cast

from transform_core.errors import BadInput
from transform_core.limits import MIB

CHUNK_ROWS = 20_000
CHUNK_BYTES = 8 * MIB
NOT_UTF8 = ("this isn't UTF-8 text.", "Save it as UTF-8. Weir reads JSON Lines, a JSON array, CSV and Parquet.")

# Told a sentence for the user, about what was made of a file.
OnNote = Callable[[str], None]

_Row = TypeVar("_Row", bound=Sized)


def ignore(note: str) -> None:
    """For a caller with no one to tell."""


@dataclass(frozen=True)
class Chunk:
    values: list[bytes]  # One JSON object's text per row.
    numbers: Sequence[int]  # Each row's line in the file, or its row number for Parquet or a JSON array.
    unit: str  # "line" or "row"
    done: float  # The fraction of the file read so far.
    lacks: Sequence[str] = ()  # The declared columns that a header doesn't have.


@dataclass
class FileSource:
    """One pass over a file. A second pass at the same time takes a copy."""

    path: Path
    label: str
    line: int = 0
    # How many lines of each kind the pass has left out.
    skipped: Counter[str] = field(default_factory=Counter)

    def error(self, line: int, cause: str, way_out: str) -> BadInput:
        return BadInput(f"{self.label}:{line}: {cause}", way_out)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """The bytes, gunzipped and without a byte order mark."""
        self.line = 0
        try:
            # A pipe would come up empty the second time it is opened.
            if self.path.exists() and not self.path.is_file():
                raise self.error(1, "this is a directory or a pipe, not a file.", "Name a data file.")
            with self.path.open("rb") as raw:
                self._raw, self._size = raw, self.path.stat().st_size
                stream = cast(BinaryIO, gzip.GzipFile(fileobj=raw)) if raw.peek(2).startswith(b"\x1f\x8b") else raw
                if stream.read(3) != BOM_UTF8:
                    stream.seek(0)
                yield stream
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise self.error(self.line + 1, "the gzip data is cut short or damaged.", "Copy the file again.") from None
        except OSError as error:
            cause = f"can't read the file: {(error.strerror or str(error)).lower()}."
            raise self.error(self.line + 1, cause, "Check its path and permissions.") from None

    def lines(self, encoding: str, newline: str) -> Iterator[str]:
        """Lines with their endings. Undecodable bytes become surrogates, so that their line can be named."""
        with self.open() as stream, io.TextIOWrapper(stream, encoding, "surrogateescape", newline) as text:
            for self.line, line in enumerate(text, 1):
                yield line

    @property
    def done(self) -> float:
        return 1.0 if self._raw.closed else self._raw.tell() / max(self._size, self._raw.tell(), 1)


def batched(rows: Iterable[tuple[int, _Row]]) -> Iterator[tuple[list[int], list[_Row]]]:
    """Numbered rows, a chunk's worth at a time."""
    numbers: list[int] = []
    values: list[_Row] = []
    size = 0
    for number, value in rows:
        if len(values) == CHUNK_ROWS or size >= CHUNK_BYTES:
            yield numbers, values
            numbers, values, size = [], [], 0
        numbers.append(number)
        values.append(value)
        size += len(value)
    if values:
        yield numbers, values
