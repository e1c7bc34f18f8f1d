"""The rows that a caller supplies: a file, JSON Lines text, or Python values."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import cast

from batch.files import Chunk, OnNote, ignore, read_file, read_lines
from transform_core.errors import BadInput
from transform_core.formats.encode import to_json
from transform_core.objects import DataObject

# Told what is being done, and the fraction of it that is.
OnProgress = Callable[[str, float], None]

_CHUNK_ROWS = 20_000


@dataclass(frozen=True)
class File:
    """A data file. `null` is a CSV's null marker, and `label` is what messages call it."""

    path: str | os.PathLike[str]
    null: str | None = None
    label: str | None = None


# A path, or rows: each a mapping, or one JSON object's text.
Data = File | str | os.PathLike[str] | Iterable[Mapping[str, object] | str | bytes]


def as_text(variables: Mapping[str, object] | None) -> dict[str, str]:
    """Variables as they would be typed."""
    return {
        name: to_json(value).decode() if isinstance(value, list | dict | bool) else str(value)
        for name, value in (variables or {}).items()
    }


def as_file(data: Data) -> File | None:
    return File(data) if isinstance(data, str | os.PathLike) else data if isinstance(data, File) else None


def read_data(data: Data, into: DataObject, raw: bool = False, note: OnNote = ignore) -> tuple[str, Iterator[Chunk]]:
    """What to call the data in messages, and its rows as JSON."""
    if isinstance(data, Mapping):
        raise BadInput("this is one row, and a list of rows is needed.", "Put it in brackets.")
    if (file := as_file(data)) is None:
        return "rows", _chunks(iter(cast("Iterable[object]", data)))
    path, label = Path(file.path), file.label or str(file.path)
    return label, read_lines(path) if raw else read_file(path, into.columns, null=file.null, label=label, note=note)


def _chunks(rows: Iterator[object]) -> Iterator[Chunk]:
    start = 1
    while values := [to_json(row) for row in islice(rows, _CHUNK_ROWS)]:
        yield Chunk(values, range(start, start + len(values)), "row", 0.0)
        start += len(values)
