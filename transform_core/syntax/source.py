"""SQL text, and the places in it that errors point to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlglot import exp

from transform_core.errors import Place, Refused

Span = tuple[int, int]


@dataclass(frozen=True)
class Source:
    """A file, or loose statements, which may mix definitions and transforms, each named after its target."""

    path: str
    text: str
    is_file: bool = True
    # For a file that isn't on this machine: by path, those that came with it.
    sent_with: Mapping[str, str] | None = field(default=None, compare=False, repr=False)
    # Whether its sender is on another machine, and mustn't learn which variables are set on this one.
    is_remote: bool = False

    @property
    def is_graph(self) -> bool:
        return self.path.lower().endswith((".yaml", ".yml"))

    def place(self, at: exp.Expr | Span) -> Place:
        return Place(self.path, self.text, *(at if isinstance(at, tuple) else span_of(at)))

    def refuse(self, at: exp.Expr | Span, cause: str, way_out: str = "") -> Refused:
        return Refused(cause, way_out, self.place(at))


def span_of(node: exp.Expr) -> Span:
    """What a node covers: the parser marks operands and clauses, and an operator spans its operands."""
    spans = []
    for part in node.walk(prune=lambda inner: "span" in inner.meta):
        if "span" in part.meta:
            spans.append(part.meta["span"])
        elif part.meta.get("start") is not None:
            spans.append((part.meta["start"], part.meta["end"] + 1))
    if not spans:
        return span_of(node.parent) if node.parent else (0, 0)
    return min(start for start, _ in spans), max(end for _, end in spans)


@contextmanager
def placed(source: Source, at: exp.Expr | Span) -> Iterator[None]:
    """Points a refusal that has no place yet at this part of the text."""
    try:
        yield
    except Refused as error:
        error.place = error.place or source.place(at)
        raise
