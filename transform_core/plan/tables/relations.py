"""The steps that need all rows at once. Over tables, a plan is a graph: one step can feed many."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from transform_core.expressions.expression import Expr, Slot
from transform_core.objects import Table
from transform_core.plan.relations import Filter, Project, Relation
from transform_core.types import Type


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


@dataclass(frozen=True, eq=False)
class TableScan(Relation):
    table: Table


@dataclass(frozen=True, eq=False)
class Given(Relation):
    """Rows that a run has already computed: a query with its slots' ids for names."""

    sql: str


@dataclass(frozen=True, eq=False)
class Aggregate(Relation):
    """Its keys' slots, then its calls'."""

    keys: tuple[Expr, ...]
    calls: tuple[Call, ...]


@dataclass(frozen=True, eq=False)
class Windowed(Relation):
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
class Compare(Relation):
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


def ties_of(rows: Relation) -> tuple[Slot, ...]:
    """What tells its rows apart: a key, where one has plainly come through, and otherwise all its columns."""
    chain = [rows]
    while isinstance(chain[-1], Project | Filter | Windowed):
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
