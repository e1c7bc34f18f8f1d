"""Matches a file's column names to the declared ones."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from batch.files.source import FileSource
from transform_core.types import Column


def folded(name: str) -> str:
    """The same for `Order ID`, `order-id`, `OrderId` and `order_id`, but not for `_id` and `id`."""
    return re.sub(r"(?<=[^\s_-])[\s_-]++(?=.)", "", unicodedata.normalize("NFKC", name).casefold().strip())


def told_apart(names: Sequence[str]) -> list[str]:
    """The names without spaces around them, and with a suffix on each repeat: `a`, `a_2`, `a_3`."""
    taken, repeats, distinct = {name.strip().lower() for name in names}, dict[str, int](), []
    for name in map(str.strip, names):
        number = repeats.get(name.lower(), 0) + 1
        while number > 1 and f"{name.lower()}_{number}" in taken:
            number += 1
        repeats[name.lower()] = number
        distinct.append(f"{name}_{number}" if name and number > 1 else name)
    return distinct


def match_columns(source: FileSource, line: int, names: Sequence[str], columns: Sequence[Column]) -> dict[str, int]:
    """The position in the file of each declared column that it has. The closest spelling wins."""
    found: dict[str, int] = {}
    # A repeated name is ambiguous, unless the repeat is declared with its suffix.
    declared = {column.name.lower() for column in columns}
    names = [new if new.lower() in declared else old for old, new in zip(names, told_apart(names), strict=True)]
    for spell in (str.strip, lambda name: name.strip().casefold(), folded):
        free: dict[str, list[int]] = {}
        for index in sorted(set(range(len(names))) - set(found.values())):
            free.setdefault(spell(names[index]), []).append(index)
        for column in columns:
            if column.name not in found and (matches := free.pop(spell(column.name), None)):
                if len(matches) > 1:
                    both = " and ".join(repr(names[index]) for index in matches[:2])
                    raise source.error(line, f"the columns {both} both match {column.name}.", "Rename or remove one.")
                found[column.name] = matches[0]
    if not found:
        theirs = ", ".join(repr(name[:40]) for name in names[:30]) + (", …" if len(names) > 30 else "")
        ours = ", ".join(column.name for column in columns)
        raise source.error(
            line,
            f"none of the file's columns ({theirs}) is a declared one ({ours}).",
            "Check that this is the right file, and that it has a header with the declared names.",
        )
    return found
