"""Finds and reads the definitions that a user names."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from transform_core import limits
from transform_core.errors import BadInput
from transform_core.syntax.source import Source

Paths = Iterable[str | os.PathLike[str]]

_GRAPH = re.compile(r"""^(\{\s*)?["']?nodes?["']?\s*:|\A\s*\{.*"nodes"\s*:""", re.IGNORECASE | re.MULTILINE | re.DOTALL)


def find_files(paths: Paths, patterns: Sequence[str]) -> list[Path]:
    """Files as they are named, and the matching files under folders, apart from hidden ones."""
    found: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise BadInput(f"{path}: there is no such file or folder.")
        inside = (file for file in path.rglob("*") if any(Path(file.name.lower()).match(p) for p in patterns))
        files = [
            f for f in sorted(inside) if f.is_file() and not any(p.startswith(".") for p in f.relative_to(path).parts)
        ]
        if path.is_dir() and not files:
            raise BadInput(f"{path}: this folder has no {patterns[0]} files.")
        for file in files if path.is_dir() else [path]:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def read_text(path: Path, most: int = -1) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(most)
    except UnicodeDecodeError:
        raise BadInput(f"{path}: this isn't UTF-8 text.", "Save it as UTF-8.") from None
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}.") from None


def read_code(graph: Source, file: str) -> str:
    """A file that a graph names. One that was sent can't name a file on this machine."""
    path = Path(graph.path).parent / file
    code = (
        read_text(path, limits.SQL_FILE_BYTES + 1)
        if graph.sent_with is None
        else graph.sent_with.get(posixpath.normpath(path))
    )
    if code is None:
        raise BadInput(f"{path}: no such file was sent.", "Send it with the graph, or write its text as `code`.")
    if len(code) > limits.SQL_FILE_BYTES:
        raise BadInput(f"{path}: the file is over the limit of 1 MiB for code.", "Install the rest as a package.")
    return code


def read_sources(
    paths: Paths, sql: str | None = None, files: Mapping[str, str] | None = None, is_remote: bool = False
) -> list[Source]:
    """A folder's YAML counts only if it has nodes: test cases and other programs' files stand there too."""
    named = [Path(path) for path in paths]
    found = [
        Source(str(p), read_text(p, limits.SQL_FILE_BYTES + 1)) for p in find_files(named, ["*.sql", "*.yaml", "*.yml"])
    ]
    sources = [s for s in found if not s.is_graph or Path(s.path) in named or _GRAPH.search(s.text)]
    sent = {posixpath.normpath(path): text.removeprefix("\ufeff") for path, text in (files or {}).items()}
    sources += [Source(path, text, sent_with=sent) for path, text in sent.items() if not path.lower().endswith(".py")]
    sources += [] if sql is None else [Source("sql", sql, is_file=False, sent_with=sent)]
    return [replace(source, is_remote=is_remote) for source in sources]
