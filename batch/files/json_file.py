"""JSON Lines, a JSON array or one object. Each row keeps its text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

import msgspec

from batch.files.source import Chunk, FileSource, batched
from transform_core.formats.surrogates import without_lone_surrogates

_DOCUMENT = msgspec.json.Decoder(list[msgspec.Raw])
_VALUE = msgspec.json.Decoder(msgspec.Raw)


def read_json(source: FileSource, named_lines: bool) -> Iterator[Chunk]:
    if not _is_document([line for _, line in islice(_lines(source), 10)]):
        yield from split_lines(source)
        return
    with source.open() as stream:
        text = without_lone_surrogates(stream.read())
    try:
        rows = _DOCUMENT.decode(text) if text.lstrip().startswith(b"[") else [_VALUE.decode(text)]
    except (ValueError, RecursionError) as error:
        if named_lines:
            yield from split_lines(source)
            return
        cause, _, offset = str(error).removeprefix("JSON is malformed: ").partition(" (byte ")
        line = text.count(b"\n", 0, int(offset.rstrip(")") or len(text.rstrip()))) + 1
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else cause[0].lower() + cause[1:]
        raise source.error(
            line, f"this isn't valid JSON: {cause}.", "Write one array of objects, or one object on each line."
        ) from None
    for numbers, values in batched(enumerate(map(bytes, rows), 1)):
        yield Chunk(values, numbers, "row", numbers[-1] / len(rows))


def split_lines(source: FileSource) -> Iterator[Chunk]:
    for numbers, values in batched(_lines(source)):
        yield Chunk(values, numbers, "line", source.done)


def is_json(text: bytes | str) -> bool:
    try:
        _VALUE.decode(without_lone_surrogates(text.encode() if isinstance(text, str) else text))
    except (ValueError, RecursionError):
        return False
    return True


def _lines(source: FileSource) -> Iterator[tuple[int, bytes]]:
    with source.open() as stream:
        head = stream.read(1 << 16)
    # A lone CR ends lines only in a file that has no other line ending.
    ending = "\r" if b"\n" not in head and re.search(rb"\}\r+\{", head) else "\n"
    # Latin-1 gives every byte back unchanged.
    for text in source.lines("latin-1", ending):
        line = text.encode("latin-1").removesuffix(b"\n").removesuffix(b"\r")
        if line.strip():
            yield source.line, line


def _is_document(first: list[bytes]) -> bool:
    """Whether the first lines open one value, rather than being JSON Lines with perhaps a bad line or two."""
    if len(first) < 2:
        return bool(first) and first[0].lstrip().startswith(b"[")
    if is_json(first[0]):
        return False
    # In one value, a comma or a bracket must follow a line that is a whole object.
    return not any(
        line.lstrip().startswith(b"{") and is_json(line) and not after.lstrip().startswith((b",", b"]", b"}"))
        for line, after in zip(first, [*first[1:], b"," if len(first) == 10 else b""], strict=True)
    )
