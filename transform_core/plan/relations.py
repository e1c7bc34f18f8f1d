"""A query's plan: a graph of relations, in which one can feed many."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from transform_core.expressions.expression import Expr, Slot
from transform_core.objects import DataObject, Stream, Table
from transform_core.types import Type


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
class IntervalBound:
    """A join's bound on time: rows can match only if `right - left` is within these microseconds.

    Each slot is a stream's time column.
    """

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
    window: IntervalBound | None


@dataclass(frozen=True, eq=False)
class SemiJoin(Join):
    """The left rows that have a match or, if `anti`, have none. Only tables can be joined so."""

    anti: bool


class LookupTable:
    """What lookups read of a table or a keyed stream."""

    def __init__(self, of: DataObject) -> None:
        self.of = of
        # The positions of the columns. Each is named `v{position}` in the rows.
        self.wanted: set[int] = set()

    def no_rows(self) -> pa.Table:
        return pa.schema([(f"v{n}", self.of.columns[n].type.arrow) for n in sorted(self.wanted)]).empty_table()


@dataclass(frozen=True, eq=False)
class LookupScan(Relation):
    """It stands in a plan only until its join becomes a Lookup."""

    lookup_table: LookupTable


@dataclass(frozen=True, eq=False)
class Lookup(Relation):
    """Each input row with its matches among the current rows of the scan. Pairs of keys are (ours, theirs).

    One whose side in the scan can fail is part of the condition too.
    """

    scan: LookupScan
    keys: tuple[tuple[Expr, Expr], ...]
    condition: Expr | None
    keeps_unmatched: bool


@dataclass(frozen=True)
class Call:
    """An aggregate or window function. `{0}`, `{1}`, … stand for its operands.

    `{ties}` ends an ORDER BY with its step's `ties`, so that equal rows can't come in another order each run.
    """

    template: str
    operands: tuple[Expr, ...]
    type: Type
    # For ROW_NUMBER, what its numbers are unique within.
    numbers_within: tuple[Expr, ...] | None = None
    partition: tuple[Expr, ...] = ()
    # For an aggregate, DuckDB's name for it, and whether it takes each value once.
    function: str = ""
    distinct: bool = False


@dataclass(frozen=True, eq=False)
class TableScan(Relation):
    table: Table


@dataclass(frozen=True, eq=False)
class Materialized(Relation):
    """Rows that a run has already computed: a query with its slots' ids for names."""

    sql: str


@dataclass(frozen=True, eq=False)
class Aggregate(Relation):
    """Its keys' slots, then its calls'."""

    keys: tuple[Expr, ...]
    calls: tuple[Call, ...]


@dataclass(frozen=True, eq=False)
class OverWindow(Relation):
    """The input's slots, then its calls'."""

    calls: tuple[Call, ...]
    ties: tuple[Slot, ...]


@dataclass(frozen=True, eq=False)
class Limit(Relation):
    """`order` is a Call whose template is the ORDER BY list."""

    order: Call
    count: int | None
    offset: int
    ties: tuple[Slot, ...]


@dataclass(frozen=True, eq=False)
class SetOperation(Relation):
    """EXCEPT or INTERSECT, perhaps with ALL."""

    operator: str


@dataclass(frozen=True, eq=False)
class Hierarchy(Relation):
    """The input's slots, then each row's path from its root, its depth, and its root's id."""

    id: Expr
    parent: Expr
    label: Expr
    separator: str


@dataclass(frozen=True, eq=False)
class PythonCall(Relation):
    code: str
    file: str
    function: str
    seconds: float


def key_slots(of: DataObject, slots: Sequence[Slot]) -> list[Slot]:
    """Those of an object's key, among slots that start with its columns'."""
    return [slot for slot, column in zip(slots, of.columns, strict=False) if column.name in of.key]


def lookup_tables_in(plan: Relation) -> list[LookupTable]:
    return list({relation.scan.lookup_table: None for relation in plan.walk() if isinstance(relation, Lookup)})


def joins_in(plan: Relation) -> list[Join]:
    """A CTE's join counts once, however often the CTE is used."""
    return list({relation: None for relation in plan.walk() if isinstance(relation, Join)})


def ties_of(rows: Relation) -> tuple[Slot, ...]:
    """What tells its rows apart: a key, where one has plainly come through, and otherwise all its columns."""
    chain = [rows]
    while isinstance(chain[-1], Project | Filter | OverWindow):
        chain.append(chain[-1].inputs[0])
    key: list[Slot | None] = [None]
    if isinstance(base := chain[-1], Aggregate):
        key = list(base.slots[: len(base.keys)])
    elif isinstance(base, TableScan) and base.table.key:
        key = [base.slots[base.table.columns.index(column)] for column in base.table.key_columns]
    for step in (step for step in reversed(chain) if isinstance(step, Project)):
        passed = {value.slot: slot for slot, value in zip(step.slots, step.values, strict=True) if value.slot}
        key = [slot and passed.get(slot) for slot in key]
    return rows.slots if None in key else tuple(filter(None, key))


def in_order(roots: Iterable[Relation], stop_at: Callable[[Relation], bool] = lambda _: False) -> list[Relation]:
    """Each step once, after its inputs. Those of a step to stop at are left out."""
    done: dict[Relation, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        relation, is_ready = pending.pop()
        if is_ready:
            done[relation] = None
        elif relation not in done:
            pending.append((relation, True))
            pending += [] if stop_at(relation) else [(inner, False) for inner in reversed(relation.inputs)]
    return list(done)
