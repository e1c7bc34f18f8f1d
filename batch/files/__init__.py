"""Reads users' data files (JSON Lines, a JSON array, CSV or Parquet, gzipped or not) as JSON objects."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from batch.files.csv_file import read_csv
from batch.files.infer import csv_columns, json_columns, parquet_columns
from batch.files.json_file import read_json, split_lines
from batch.files.parquet_file import read_parquet
from batch.files.source import NOT_UTF8, Chunk, FileSource, OnNote, ignore
from transform_core.types import Column

__all__ = ["Chunk", "OnNote", "ignore", "infer_columns", "is_empty", "read_file", "read_lines"]

# It starts as JSON does, is empty, or has an object below a bad first line.
_LOOKS_LIKE_JSON = re.compile(rb'\A\s*(\{|\[\s*[\[\]{"\d]|\Z)|^\{ *"[^"]', re.MULTILINE)


def read_file(
    path: Path, columns: Sequence[Column], *, null: str | None = None, label: str | None = None, note: OnNote = ignore
) -> Iterator[Chunk]:
    """The file's rows, not yet type-checked. BadInput may come at any point, even after some chunks.

    At the end, `note` is told of the lines that were skipped.
    """
    source = FileSource(path, label or str(path))
    form = _form(source)
    if form == "parquet":
        yield from read_parquet(source, columns)
    elif form == "csv":
        yield from read_csv(source, columns, null)
    else:
        yield from read_json(source, named_lines=form == "jsonl")
    if source.skipped:
        counts = ", ".join(f"{count:,} {kind}{'s' * (count > 1)}" for kind, count in source.skipped.items())
        note(f"Skipped in {source.label}: {counts}.")


def is_empty(path: Path, columns: Sequence[Column], *, null: str | None, label: str) -> bool:
    """Whether the file has no rows, as a failed export has none. Only JSON's `[]` says that none are meant."""
    source = FileSource(path, label)
    with source.open() as stream:
        if not any(block.strip() for block in iter(lambda: stream.read(4096), b"")):
            return True
    if _form(source) in ("json", "jsonl"):
        return False
    return not any(len(chunk.values) for chunk in read_file(path, columns, null=null, label=label))


def infer_columns(
    path: Path, *, null: str | None = None, label: str | None = None, note: OnNote = ignore
) -> tuple[Column, ...]:
    """The columns with which read_file keeps every value in the file."""
    source = FileSource(path, label or str(path))
    form = _form(source)
    if form == "parquet":
        return parquet_columns(source, note)
    return csv_columns(source, null, note) if form == "csv" else json_columns(source, named_lines=form == "jsonl")


def read_lines(path: Path) -> Iterator[Chunk]:
    """Each non-blank line's bytes, unchecked."""
    return split_lines(FileSource(path, str(path)))


def _form(source: FileSource) -> Literal["parquet", "csv", "json", "jsonl"]:
    with source.open() as stream:
        head = stream.read(4096)
    suffix = Path(source.path.name.lower().removesuffix(".gz")).suffix
    if suffix == ".parquet" or head.startswith(b"PAR1\x15"):
        return "parquet"
    if head.startswith(b"PK\x03\x04"):
        raise source.error(1, "this is a spreadsheet or a zip archive.", "Save it as CSV, or unpack it.")
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in head[:2]:
        raise source.error(1, *NOT_UTF8)
    if suffix in (".jsonl", ".ndjson"):
        return "jsonl"
    return "json" if suffix == ".json" or (suffix not in (".csv", ".tsv") and _LOOKS_LIKE_JSON.search(head)) else "csv"
