"""Weir's errors. Each message gives the place, the cause and the way out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches

_EXCERPT_WIDTH = 100


@dataclass(frozen=True)
class Place:
    """A span of characters in a file."""

    path: str
    text: str
    start: int
    end: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}"

    @property
    def line(self) -> int:
        return self.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self._line_start + 1

    @property
    def _line_start(self) -> int:
        return self.text.rfind("\n", 0, self.start) + 1

    @property
    def covered(self) -> str:
        """The span's text, on one line."""
        return " ".join(self.text[self.start : self.end].split())

    def excerpt(self) -> str:
        """The span's first line, underlined."""
        first = max(self._line_start, self.start - _EXCERPT_WIDTH // 2)
        line = self.text[first : first + _EXCERPT_WIDTH].split("\n")[0].replace("\t", " ").rstrip()
        shown = line.lstrip()
        indent = self.start - first - (len(line) - len(shown))
        width = max(1, min(self.end - self.start, len(shown) - indent))
        return f"    {shown}\n    {' ' * indent}{'^' * width}"


class WeirError(Exception):
    """Something a user can put right. The command line prints it without a traceback."""

    def __init__(self, cause: str, way_out: str = "", place: Place | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.way_out = way_out
        self.place = place

    def __reduce__(self) -> tuple[object, ...]:
        # Subclasses take other arguments, so a copy is made without calling them.
        return type(self).__new__, (type(self),), self.__dict__

    def __str__(self) -> str:
        lines = [f"{self.place}: {self.cause}", self.place.excerpt()] if self.place else [self.cause]
        return "\n".join([*lines, self.way_out] if self.way_out else lines)


class Refused(WeirError):
    """SQL, or a change to the workspace, that Weir won't accept."""


class NotFound(Refused):
    """The workspace has nothing of that name, or nothing that the caller may see."""


class Denied(WeirError):
    """The caller's token doesn't allow it."""


class UnknownColumn(Refused):
    """A caller that knows where the column went can say more."""

    def __init__(self, name: str, cause: str, way_out: str = "", place: Place | None = None) -> None:
        super().__init__(cause, way_out, place)
        self.name = name


class Refusals(Refused):
    """Several refusals, found in one pass, and the warnings found with them."""

    def __init__(self, errors: Sequence[Refused], warnings: Sequence[Refused] = ()) -> None:
        self.errors: tuple[Refused, ...] = tuple(
            each for error in errors for each in (error.errors if isinstance(error, Refusals) else [error])
        )
        self.warnings: tuple[Refused, ...] = (
            *(warning for error in errors if isinstance(error, Refusals) for warning in error.warnings),
            *warnings,
        )
        super().__init__("\n\n".join([*map(str, self.errors), *(f"warning: {each}" for each in self.warnings)]))


class BadInput(WeirError):
    """A data file or rows that can't be read."""


class Unavailable(WeirError):
    """Kafka, Java, the catalog, the lake, a database or a worker isn't there."""


class RunFailed(WeirError):
    """A batch run met rows that it can't give a right answer for. `rows` are some, each as JSON with its reason."""

    def __init__(
        self, cause: str, way_out: str = "", place: Place | None = None, rows: Sequence[tuple[str, str]] = ()
    ) -> None:
        super().__init__(cause, way_out, place)
        self.rows = rows
        self.node: str | None = None


class Cancelled(WeirError):
    """A batch run was asked to stop."""


class Stopped(WeirError):
    """A transform can't go on without skipping or repeating records."""


class StateLost(Stopped):
    """What a transform has stored is gone or unreadable. Whoever knows the transform adds the way out."""


@contextmanager
def collecting(errors: list[Refused]) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        errors.append(error)


def nearest(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """A "Did you mean" hint for a misspelt name."""
    spellings = {candidate.lower(): candidate for candidate in known}
    close = get_close_matches(name.lower(), spellings, n=1)
    return f"Did you mean {spellings[close[0]]}?" if close else otherwise
