"""CSV. The csv module finds and checks each record and knows its line; Arrow, which knows "" from nothing, splits."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from batch.files.cells import CellWriter, Table, objects
from batch.files.csv_header import Record, filled_width, find_header, ragged, text_lines
from batch.files.header import match_columns
from batch.files.source import Chunk, FileSource, batched
from transform_core.limits import RECORD_BYTES
from transform_core.types import Column, Kind

_TOTAL = re.compile(r'(?:""|[,;\t| ])*(?P<quote>"?)(grand |sub)?totals?:?(?P=quote)[,;\t|]', re.IGNORECASE)


def read_csv(source: FileSource, columns: Sequence[Column], null: str | None) -> Iterator[Chunk]:
    separator, line, names = header = find_header(source, [column.name for column in columns])
    found = match_columns(source, line, names, columns)
    typed = {column.name for column in columns if column.type.kind != Kind.VARCHAR}
    writer = CellWriter(source, columns, lambda: tables(replace(source), header, found, null, typed), separator)
    for numbers, cells in tables(source, header, found, null, typed):
        tokens = {c.name: writer.tokens(c, cells[c.name], numbers) for c in columns if c.name in cells}
        yield Chunk(
            objects(columns, tokens), numbers, "line", source.done, [c.name for c in columns if c.name not in found]
        )


def tables(
    source: FileSource, header: Record, found: Mapping[str, int], null: str | None, typed: Collection[str]
) -> Iterator[Table]:
    """The cells at the positions found. `typed` names the columns that aren't text."""
    separator, line, names = header
    positions = [str(index) for index in range(len(names))]
    options = {
        "parse_options": pa.csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
        "convert_options": pa.csv.ConvertOptions(
            column_types={str(index): pa.string() for index in found.values()},
            include_columns=[str(index) for index in found.values()],
            null_values=["", null or ""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    }
    for numbers, records in batched(_records(source, separator, line, names)):
        # Arrow drops a byte order mark at the start of its input, so a skipped line goes first.
        data = "\n".join(["-", *records, ""]).encode()
        layout = pa.csv.ReadOptions(use_threads=False, block_size=len(data), skip_rows=1, column_names=positions)
        table = pa.csv.read_csv(pa.py_buffer(data), layout, **options)
        cells = {name: table[str(index)].combine_chunks() for name, index in found.items()}
        # Quotes can make the null marker text only where text is allowed.
        for name in cells.keys() & typed if null else ():
            cells[name] = pc.if_else(pc.equal(cells[name], null), None, cells[name])
        yield numbers, cells


def _records(source: FileSource, separator: str, header_line: int, names: list[str]) -> Iterator[tuple[int, str]]:
    """Each data record's line and text, with the header's number of cells and no space around them."""
    taken: list[str] = []
    skipped = source.skipped = Counter()

    def taking() -> Iterator[str]:
        lines = text_lines(source)
        for line in islice(lines, header_line - 1):
            skipped["title line" if line.replace(separator, "").strip() else "empty row"] += 1
        for line in lines:
            taken.append(line)
            yield line

    cell = re.compile(rf'(?:^|(?<=[{separator}])) *+("(?:[^"]++|"")*+"|[^{separator}]*+)')
    width = len(names)
    named = filled_width(names)
    before, after = f" {separator}", f"{separator} "
    number, last = header_line, (0, "")
    first, are_others_quoted = "", True
    try:
        for cells in csv.reader(taking(), delimiter=separator, skipinitialspace=True, strict=True):
            text = "".join(taken).rstrip("\r\n")
            taken.clear()
            # Files joined end to end repeat their header. With one column, that and "" may be values.
            is_data = cells != names and any(map(str.strip, cells)) if width > 1 else text.strip(f"{separator} \t")
            if is_data and number > header_line:
                if before in text or after in text or text[0] == " " or text[-1] == " ":
                    text = cell.sub(lambda match: match[1].rstrip(" "), text)
                if len(cells) != width:
                    # Only separators at the end of a line may come and go.
                    spare = len(cells) - width
                    if len(cells) < named or not text.endswith(separator * spare):
                        raise ragged(source, number, named, len(cells), text, separator)
                    text = text[:-spare] if spare > 0 else text + separator * -spare
                first = first or text
                are_others_quoted = are_others_quoted and last[1].lstrip(separator)[:1] in ("", '"')
                yield (last := (number, text))
            elif number > header_line:
                skipped["repeated header" if cells == names else "empty row"] += 1
            number = source.line + 1
    except csv.Error as error:
        cause = "a quote in this row is never closed"
        if "expected after" in str(error):
            cause += ", or something follows the closing quote"
        elif "field limit" in str(error):
            cause += f", or a cell is over {RECORD_BYTES:,} characters"
        raise source.error(
            number, f"{cause}.", 'End a quoted value with ", and write a quote inside it as "".'
        ) from None
    if last[0] > header_line + 1 and (remedy := _doubt_of_total(first, last[1], are_others_quoted)):
        cause = f"the last row looks like a total: {last[1][:60]!r}."
        raise source.error(last[0], cause, f"Remove it or, if it is data, {remedy}.")


def _doubt_of_total(first: str, last: str, are_others_quoted: bool) -> str | None:
    """If the last row may be a total, how to show that it isn't. Quotes show nothing where every row starts so."""
    if not (total := _TOTAL.match(last)):
        return None
    if are_others_quoted and not _TOTAL.match(first):
        return "make it the first row"
    return None if total["quote"] else "put quotes around that word"
