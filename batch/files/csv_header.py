"""Finds a CSV file's separator and its header, which may stand below titles."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from batch.files import locale_parsing
from batch.files.header import folded
from batch.files.source import NOT_UTF8, FileSource
from transform_core.errors import BadInput
from transform_core.limits import RECORD_BYTES

# The separator, the first line and the cells.
Record = tuple[str, int, list[str]]

_SEPARATORS = ",;\t|"
_TITLE_LINES = 100
_SURROGATE = re.compile("[\udc80-\udcff]")
# Neither a name nor a value: a comment, a spreadsheet's hint, or a label as in `Source: crm`.
_REMARK = re.compile(r"#( |$)|sep=|[^:]*:( |$)")
# No column's name: it has three words, or marks that names don't have.
_TITLE = re.compile(r"\S+ +\S+ +\S|[#:=]|\b\d")


def find_header(source: FileSource, names: Sequence[str]) -> Record:
    """The early record that has the most of these names."""
    return _best_match(_early_records(source), names)


def guess_header(source: FileSource) -> Record:
    """With no declared names to look for, the first record that is as wide as the table below it."""
    early = _early_records(source)
    guesses = []
    for records in filter(None, early):
        # Rows count double against lines of one cell, which may be titles.
        votes = Counter(len(cells) for _, _, cells in records for _ in cells[:2])
        width = max(votes, key=lambda width: (votes[width], -width))
        ends = [filled_width(cells) for _, _, cells in records]
        usual = Counter(end for end in ends if end >= min(width, 2, max(ends)))
        needed = max(usual, key=lambda end: (usual[end], end))
        first = next(index for index, end in enumerate(ends) if end >= needed)
        # A header that lacks a name or two must be refused, not skipped as a title.
        if first and records[first - 1][1] == records[first][1] - 1 and 2 * ends[first - 1] > needed:
            first -= 1
        guesses.append(((width > 1, votes[width], width), records, first))
    (is_table, _, _), records, first = max(guesses, key=lambda guess: guess[0])
    if not is_table:
        first = _first_of_one_column(source, records)
    elif first and not _are_titles(source, records, first):
        named = filled_width(records[0][2])
        separator, line, cells = next(record for record in records if filled_width(record[2]) > named)
        error = ragged(source, line, named, len(cells), _line(source, line), separator)
        error.way_out += "\nIf this row is the header, remove the titles above it."
        raise error
    return _best_match(early, records[first][2])


def _first_of_one_column(source: FileSource, records: list[Record]) -> int:
    """The position of the header, where no width tells it from a title."""
    first = next((n for n, (_, _, cells) in enumerate(records) if not cells[0].startswith(("# ", "sep="))), 0)
    (_, line, cells), below = records[first], records[first + 1 :]
    if " " in cells[0].strip() and below and below[0][1] > line + 1:
        cause = f"{cells[0][:60]!r} could be a title or the column's name, because an empty row follows it."
        raise source.error(line, cause, "Remove the title, or else that row.")
    return first


def _are_titles(source: FileSource, records: list[Record], first: int) -> bool:
    """Whether the records before the first are titles, and not a narrower header with its rows."""
    (_, above, title), (separator, line, header) = records[first - 1 : first + 1]
    needed = _signs_needed([cells for _, _, cells in records[:first]])
    if len(title) == len(header) and needed <= 1:
        # A spreadsheet pads a title with separators. It pads a narrow table too, so more doubt than that remains.
        return True
    columns = zip(*(cells for _, _, cells in records[first + 1 :] if len(cells) == len(header)), strict=True)
    columns_of_values = sum(2 * sum(map(is_value, cells)) > sum(map(bool, cells)) for cells in columns)
    follows_empty_row = line > above + 1
    # In prose, a space follows each comma.
    is_prose = f"{separator} " in _line(source, line)
    return columns_of_values + follows_empty_row >= needed + is_prose


def _signs_needed(above: Sequence[list[str]]) -> int:
    """How many signs of a header must outweigh these records: the more they look like a table, the more."""
    doubtful = [cells for cells in above if not _REMARK.match(cells[0].strip())]
    plain = sum(not _reads_as_title(cells) for cells in doubtful)
    return (len(doubtful) > 1) + (plain > 0) + (plain > 2)


def _reads_as_title(cells: list[str]) -> bool:
    return any(map(_TITLE.search, cells)) and not any(map(is_value, cells))


def is_value(cell: str) -> bool:
    """Whether it is a number or a date, which a column's name seldom is."""
    return bool(locale_parsing.number(cell.strip()) or locale_parsing.moment(cell.strip()))


def ragged(source: FileSource, line: int, named: int, cells: int, text: str, separator: str) -> BadInput:
    return source.error(
        line,
        f"the header has {named} cells, but this row has {cells}: {text[:60]!r}.",
        f"Give it a cell for each column, and put quotes around a value that holds {separator!r}.",
    )


def filled_width(cells: list[str]) -> int:
    return max(index for index, cell in enumerate(cells, 1) if cell.strip())


def text_lines(source: FileSource) -> Iterator[str]:
    for line in source.lines("utf-8", ""):
        if not line.isascii() and _SURROGATE.search(line):
            raise source.error(source.line, *NOT_UTF8)
        yield line


def _line(source: FileSource, number: int) -> str:
    return next(islice(text_lines(source), number - 1, None)).strip()


def _early_records(source: FileSource) -> list[list[Record]]:
    """For each separator, the records with some text among the first lines."""
    csv.field_size_limit(max(csv.field_size_limit(), RECORD_BYTES))
    lines = list(islice(text_lines(source), _TITLE_LINES))
    early: list[list[Record]] = [[] for _ in _SEPARATORS]
    for separator, records in zip(_SEPARATORS, early, strict=True):
        reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
        with suppress(csv.Error):  # If this is the separator, reading the records will name the line.
            for cells in reader:
                if any(map(str.strip, cells)):
                    records.append((separator, line, cells))
                line = reader.line_num + 1
    if not any(early):
        raise source.error(1, "the file has no header.", "Start it with a line that names the columns.")
    return early


def _best_match(early: list[list[Record]], names: Sequence[str]) -> Record:
    declared = set(map(folded, names))
    candidates = []
    for records in early:
        widest = 0
        for separator, line, cells in records:
            filled = [folded(cell) for cell in cells if cell.strip()]
            matches = len(declared.intersection(filled))
            # Below a row that is as wide, a lone match is more likely a value than a name.
            if matches == 1 and widest >= max(len(filled), 2):
                matches = 0
            candidates.append(((matches, -line, len(cells)), (separator, line, cells)))
            widest = max(widest, len(filled))
    return max(candidates, key=lambda candidate: candidate[0])[1]
