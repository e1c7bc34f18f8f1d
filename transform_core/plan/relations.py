"""A query's plan: a graph of relations, in which one can feed many."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import pyarrow as pa

from transform_core.expressions.expression import Expr, Slot
from transform_core.objects import METADATA, DataObject, Stream, Table
from transform_core.types import TIMESTAMP, Type

WATERMARK = Slot("watermark", "", TIMESTAMP)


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
    # The elements that differ among one input row's.
    unique: tuple[Slot, ...] = ()


@dataclass(frozen=True, eq=False)
class Hop(Unnest):
    """Each row in each of its hopping windows. The elements are a window's start and end.

    They are computed from the input's last column alone: the start of the row's *slice*, whose rows share all windows.
    """

    # In microseconds.
    slide: int = field(kw_only=True)
    size: int = field(kw_only=True)
    # Whether its rows are an aggregate's results for each slice, which the aggregate after it merges.
    is_of_results: bool = False


@dataclass(frozen=True, eq=False)
class Union(Relation):
    """Its inputs have the same types, by position. If `distinct`, equal rows become one: on streams, one record's."""

    distinct: bool


@dataclass(frozen=True, eq=False)
class GroupingSets(Union):
    """An input for each set. No two rows agree in `key`: the grouped columns, and which of them a row's set lacks."""

    key: tuple[Slot, ...]


@dataclass(frozen=True)
class Timed:
    """A time or a date in a step's input. No more changes come in which it is below its `frontier`.

    That is computed from `WATERMARK`, the least watermark of the sources that feed the input.
    """

    value: Expr
    frontier: Expr


@dataclass(frozen=True)
class TimeRange:
    """What a join's conditions imply: rows can match only if `right - left` is within these microseconds."""

    left: Expr
    right: Expr
    least: int
    most: int


@dataclass(frozen=True)
class IntervalBound:
    """A `TimeRange` of two times that have frontiers, so that a join's rows expire."""

    times: tuple[Timed, Timed]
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
    ranges: tuple[TimeRange, ...] = field(default=(), kw_only=True)


@dataclass(frozen=True, eq=False)
class SemiJoin(Join):
    """The left rows that have a match or, if `anti`, have none."""

    anti: bool


@dataclass(frozen=True, eq=False)
class AsOfJoin(Join):
    """Each left row has at most one match. Its condition alone says which, and starts with the written inequality."""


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

    @property
    def finds_one_row(self) -> bool:
        """At most."""
        of = self.scan.lookup_table.of
        return of.is_keyed and set(key_slots(of, self.scan.slots)) <= {theirs.slot for _, theirs in self.keys}


@dataclass(frozen=True)
class SortKey:
    value: Expr
    descending: bool = False
    nulls_first: bool = False

    @property
    def direction(self) -> str:
        return f"{'DESC' if self.descending else 'ASC'} NULLS {'FIRST' if self.nulls_first else 'LAST'}"

    def reversed(self) -> SortKey:
        return SortKey(self.value, not self.descending, not self.nulls_first)


@dataclass(frozen=True)
class Lookback:
    """Which earlier rows a window function needs, if it needs no later one: so many, those so recent, or all."""

    rows: int = 0
    microseconds: int | None = None
    needs_all: bool = False
    # For one that needs only its own last result: a name in `sql/running.py`.
    running: str = ""

    @property
    def is_recent(self) -> bool:
        """Whether all that it needs passes with time."""
        return self.microseconds is not None and not (self.rows or self.needs_all or self.running)

    def __or__(self, other: Lookback) -> Lookback:
        spans = [span for span in (self.microseconds, other.microseconds) if span is not None]
        needs_all, running = self.needs_all or other.needs_all, self.running or other.running
        return Lookback(max(self.rows, other.rows), max(spans, default=None), needs_all, running)


@dataclass(frozen=True)
class Call:
    """An aggregate or window function. `{0}`, `{1}`, … stand for its operands.

    `{ties}` ends an ORDER BY with its step's `ties`, so that equal rows can't come in another order each run.
    `{partition}` is a window's PARTITION BY. The other fields say what the template does, and have only operands.
    """

    template: str
    operands: tuple[Expr, ...]
    type: Type
    # For ROW_NUMBER, what its numbers are unique within.
    numbers_within: tuple[Expr, ...] | None = None
    partition: tuple[Expr, ...] = ()
    # DuckDB's name for it, and whether it takes each value once.
    function: str = ""
    distinct: bool = False
    # The order of a window or a LIMIT, or the one in which `first` picks its row.
    order: tuple[SortKey, ...] = ()
    # An aggregate's FILTER.
    keeps: Expr | None = None
    lookback: Lookback | None = None

    def mapped(self, change: Callable[[Expr], Expr]) -> Call:
        within = self.numbers_within
        return replace(
            self,
            operands=tuple(map(change, self.operands)),
            numbers_within=None if within is None else tuple(map(change, within)),
            partition=tuple(map(change, self.partition)),
            order=tuple(replace(key, value=change(key.value)) for key in self.order),
            keeps=self.keeps and change(self.keeps),
        )


@dataclass(frozen=True, eq=False)
class TableScan(Relation):
    table: Table


@dataclass(frozen=True, eq=False)
class Materialized(Relation):
    """Rows that are written out, or that a run has already computed: a query with its slots' ids for names."""

    sql: str
    # Each of these alone tells its rows apart.
    unique: tuple[Slot, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Grouped(Relation):
    """On streams, a group closes once a key is below its frontier. If `is_final`, it gives its rows only then."""

    closes_by: Timed | None = None
    is_final: bool = False


@dataclass(frozen=True, eq=False)
class Aggregate(Grouped):
    """Its keys' slots, then its calls'."""

    keys: tuple[Expr, ...]
    calls: tuple[Call, ...]


@dataclass(frozen=True, eq=False)
class MergedSlices(Aggregate):
    """Hopping windows' final results, from those of their slices.

    Its last key reads a slice's start, which it closes by, and gives the start of each window that has that slice.
    """

    slide: int
    size: int


@dataclass(frozen=True, eq=False)
class OverWindow(Grouped):
    """The input's slots, then its calls'."""

    calls: tuple[Call, ...]
    ties: tuple[Slot, ...]


@dataclass(frozen=True, eq=False)
class TopN(OverWindow):
    """On streams, a window whose one call is a rank. It gives only the rows that rank `count` or better."""

    count: int


@dataclass(frozen=True, eq=False)
class FirstRow(OverWindow):
    """Over a log, a ROW_NUMBER without an order. It gives only the row of each partition that comes first."""


@dataclass(frozen=True, eq=False)
class OrderedWindow(OverWindow):
    """Over a log, calls with one partition and one order that only look back. A row waits until its time is final."""

    time: Timed


@dataclass(frozen=True, eq=False)
class Sessions(OverWindow):
    """Its calls are the start and the end of each row's session. Their first operand is the row's time.

    If it has `closes_by`, that is this time, and a session closes once its end is below the frontier.
    """

    # In microseconds.
    gap: int


@dataclass(frozen=True, eq=False)
class ChangeLog(OverWindow):
    """A keyed stream as a log. Its input has each row as one struct, and its calls give the row before, and `_op`."""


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
class Recursive(Relation):
    """WITH RECURSIVE. The first input gives the first rows, and `step` those of each later round.

    In that, the `leaves` stand for the last round's rows, and then for the other inputs.
    """

    name: str
    step: Relation
    leaves: tuple[Materialized, ...]
    distinct: bool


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


def is_calc(step: Relation) -> bool:
    """Whether, on streams, it needs only one row at a time."""
    return isinstance(step, Project | Filter | Unnest | Union | Lookup)


def follows_time(step: Relation | None) -> bool:
    """Whether watermarks close anything in it."""
    if isinstance(step, Grouped):
        return step.closes_by is not None or isinstance(step, OrderedWindow)
    return isinstance(step, Join) and step.window is not None


def lookup_tables_in(plan: Relation) -> list[LookupTable]:
    return list({relation.scan.lookup_table: None for relation in plan.walk() if isinstance(relation, Lookup)})


def joins_in(plan: Relation) -> list[Join]:
    """A CTE's join counts once, however often the CTE is used."""
    return [relation for relation in in_order([plan]) if isinstance(relation, Join)]


def ties_of(rows: Relation) -> tuple[Slot, ...]:
    """What tells its rows apart: a key, where one has plainly come through, and otherwise all its columns.

    A record's metadata is left out, so that a stream's ties break as a table's do.
    """
    chain = [rows]
    while isinstance(chain[-1], Project | Filter | OverWindow) and not isinstance(chain[-1], ChangeLog):
        chain.append(chain[-1].inputs[0])
    key: list[Slot | None] = [None]
    match base := chain[-1]:
        case Aggregate():
            key = list(base.slots[: len(base.keys)])
        case TableScan(table=source) | Scan(stream=source) if source.is_keyed:
            key = [base.slots[source.columns.index(column)] for column in source.key_columns]
    for step in (step for step in reversed(chain) if isinstance(step, Project)):
        passed = {value.slot: slot for slot, value in zip(step.slots, step.values, strict=True) if value.slot}
        key = [slot and passed.get(slot) for slot in key]
    if None not in key:
        return tuple(filter(None, key))
    needless = {slot for step in in_order([rows]) for slot in _breaking_no_tie(step, rows.slots)}
    return tuple(slot for slot in rows.slots if slot not in needless)


def _breaking_no_tie(step: Relation, among: tuple[Slot, ...]) -> Iterator[Slot]:
    """A source's metadata, and those of its columns that come after its key."""
    yield from step.slots[-len(METADATA) :] if isinstance(step, Scan) else ()
    if isinstance(step, Scan | TableScan):
        key = key_slots(step.stream if isinstance(step, Scan) else step.table, step.slots)
        if key and set(key) <= set(among):
            yield from set(step.slots).intersection(among[max(map(among.index, key)) + 1 :])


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


def transformed(root: Relation, change: Callable[[Relation], Relation]) -> Relation:
    """Gives each step to `change` once, over what that has made of its inputs. So what is shared stays shared."""
    done: dict[Relation, Relation] = {}
    for step in in_order([root]):
        inputs = tuple(done[inner] for inner in step.inputs)
        done[step] = change(step if inputs == step.inputs else replace(step, inputs=inputs))
    return done[root]
