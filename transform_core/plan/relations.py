"""A query's plan: a tree of steps, each of which turns one input row into some number of rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from transform_core.expressions.expression import Expr, Slot
from transform_core.objects import DataObject, Stream


@dataclass(frozen=True, eq=False)
class Relation:
    """`slots` are the columns that it gives."""

    slots: tuple[Slot, ...]
    inputs: tuple[Relation, ...]

    @cached_property
    def steps(self) -> int:
        """Its size with every use of a CTE written out."""
        return 1 + sum(relation.steps for relation in self.inputs)

    def walk(self) -> Iterator[Relation]:
        yield self
        for relation in self.inputs:
            yield from relation.walk()


@dataclass(frozen=True, eq=False)
class Scan(Relation):
    """A stream's columns, then its metadata."""

    stream: Stream


@dataclass(frozen=True, eq=False)
class Filter(Relation):
    condition: Expr
    text: str


@dataclass(frozen=True, eq=False)
class Project(Relation):
    values: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Unnest(Relation):
    """The input's slots, then an element of each array, then the position. Several arrays advance together."""

    arrays: tuple[Expr, ...]
    keeps_empty: bool


@dataclass(frozen=True, eq=False)
class Union(Relation):
    """Its inputs have the same types, by position. If `distinct`, one record's equal rows become one."""

    distinct: bool


@dataclass(frozen=True)
class Window:
    """Rows can match only if `right - left` is within these microseconds. Each slot is a stream's time column."""

    left: Slot
    right: Slot
    least: int
    most: int


@dataclass(frozen=True, eq=False)
class Join(Relation):
    """The left input's slots, then the right's. Pairs of these by side are (left, right).

    A key that can fail is asked only about the rows that the keys before it have matched.
    """

    keys: tuple[tuple[Expr, Expr], ...]
    keeps_unmatched: tuple[bool, bool]
    # What else a pair must meet. An inner join leaves that to a Filter.
    condition: Expr | None
    window: Window | None


@dataclass(frozen=True, eq=False)
class SemiJoin(Join):
    """The left rows that have a match or, if `anti`, have none. Only tables can be joined so."""

    anti: bool


class Related:
    """What lookups read of a table or a keyed stream. Whoever runs the plan keeps `rows` current."""

    def __init__(self, of: DataObject) -> None:
        self.of = of
        # The positions of the columns. Each is named `v{position}` in the rows.
        self.wanted: set[int] = set()
        self.rows = self.no_rows()

    def no_rows(self) -> pa.Table:
        return pa.schema([(f"v{n}", self.of.columns[n].type.arrow) for n in sorted(self.wanted)]).empty_table()


@dataclass(frozen=True, eq=False)
class LookupScan(Relation):
    """It stands in a plan only until its join becomes a Lookup."""

    related: Related


@dataclass(frozen=True, eq=False)
class Lookup(Relation):
    """Each input row with its matches among the current rows of the scan. Pairs of keys are (ours, theirs).

    One whose side in the scan can fail is part of the condition too.
    """

    scan: LookupScan
    keys: tuple[tuple[Expr, Expr], ...]
    condition: Expr | None
    keeps_unmatched: bool


def related_in(plan: Relation) -> list[Related]:
    return list({relation.scan.related: None for relation in plan.walk() if isinstance(relation, Lookup)})


def joins_in(plan: Relation) -> list[Join]:
    """A CTE's join counts once, however often the CTE is used."""
    return list({relation: None for relation in plan.walk() if isinstance(relation, Join)})
