"""Evaluates a plan's steps in order, each once.

A step is a query that the next one wraps, so that DuckDB can optimize across them. Its rows are stored when they
are used twice and cost more than a scan, or when it can fail: then no later filter can hide a failing row from it,
and no row that an earlier one excluded can reach it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from batch.engine.failures import can_fail, check_step
from batch.engine.hierarchy import follow_links
from batch.engine.python_call import call_python
from batch.engine.session import Session
from batch.engine.sources import Source
from batch.engine.steps import select, write_step
from transform_core.errors import RunFailed
from transform_core.expressions.expression import Slot
from transform_core.plan.audit import secrets_needed
from transform_core.plan.prune_columns import evaluated
from transform_core.plan.relations import (
    Aggregate,
    Filter,
    Hierarchy,
    Join,
    Materialized,
    OverWindow,
    Project,
    PythonCall,
    Relation,
    TableScan,
    Union,
    in_order,
)
from transform_core.secrets import require_secrets
from transform_core.sql.engine import EvaluationError

Scanner = Callable[[TableScan], Source]

_LONGEST_QUERY = 20_000
_MOST_NESTED = 30


class Evaluates(Protocol):
    def prepare(self, step: Relation) -> None: ...

    def rows(self, step: Relation) -> str: ...

    def count(self, step: Relation) -> int: ...


# It is given the roots, each step's needed slots, the sources, and the steps that will be counted.
Engine = Callable[[Session, Sequence[Relation], Mapping[Relation, set[Slot]], Scanner, Collection[Relation]], Evaluates]


@dataclass(frozen=True)
class _Rows:
    sql: str
    # The stored tables that the query reads.
    tables: frozenset[str] = frozenset()
    # Whether reading it twice is cheaper than storing it.
    cheap: bool = True
    nested: int = 0
    count: int | None = None


class Evaluation:
    """`counted` are the steps whose rows will be counted. The roots' queries stay valid for the session."""

    def __init__(
        self,
        session: Session,
        roots: Sequence[Relation],
        needs: Mapping[Relation, set[Slot]],
        scanner: Scanner,
        counted: Collection[Relation],
    ) -> None:
        require_secrets(secrets_needed(needs))
        self._session = session
        self._scanner = scanner
        self.needs = needs
        self._readers = Counter([*roots, *(inner for step in self.needs for inner in step.inputs)])
        checked = (step for step, needed in self.needs.items() if _is_checked_first(step) and can_fail(step, needed))
        self._reused = {*roots, *counted, *(step for step, readers in self._readers.items() if readers > 1)}
        self._reused.update(inner for step in checked for inner in step.inputs)
        self._done: dict[Relation, _Rows] = {}
        self._users: Counter[str] = Counter()

    def prepare(self, step: Relation) -> None:
        """Does whatever work on it can't wait."""
        for each in in_order([step], stop_at=self._done.__contains__):
            if each not in self._done:
                self._remember(each, self._evaluate(each))

    def rows(self, step: Relation) -> str:
        """Its query, with its slots' ids for names."""
        self.prepare(step)
        return self._done[step].sql

    def count(self, step: Relation) -> int:
        sql, known = self.rows(step), self._done[step].count
        return self._session.count(sql) if known is None else known

    def _evaluate(self, step: Relation) -> _Rows:
        session, needed = self._session, self.needs[step]
        if isinstance(step, TableScan):
            columns = (f"v{index} AS {slot.id}" for index, slot in enumerate(step.slots) if slot in needed)
            return _Rows(select(columns, f"({self._scanner(step).query(session)})"))
        if isinstance(step, Materialized):
            return _Rows(step.sql)
        inputs = [self._done[inner] for inner in step.inputs]
        queries = [rows.sql for rows in inputs]
        carried = {slot for inner in step.inputs for slot in self.needs[inner]}
        fails = can_fail(step, needed)
        if fails and _is_checked_first(step):
            check_step(session, step, needed, queries, carried)
        if isinstance(step, PythonCall):
            return _Rows(call_python(session, step, queries))
        sql = (
            follow_links(session, step, needed, queries[0])
            if isinstance(step, Hierarchy)
            else write_step(step, needed, queries)
        )
        cheap = all(rows.cheap for rows in inputs) and _is_cheap(step, needed)
        nested = 1 + max(rows.nested for rows in inputs)
        # A cross join's pairs are many until the filters over it make it a join.
        reused = (
            step in self._reused and not cheap and not (isinstance(step, Join) and not step.keys and not step.condition)
        )
        if not (
            reused or (fails and not _is_checked_first(step)) or nested > _MOST_NESTED or len(sql) > _LONGEST_QUERY
        ):
            tables = frozenset().union(*(rows.tables for rows in inputs))
            return _Rows(sql, tables, cheap, nested, inputs[0].count if isinstance(step, Project) else None)
        try:
            table, count = session.keep(sql)
        except EvaluationError as error:
            check_step(session, step, needed, queries, carried)
            raise RunFailed(f"{error}.") from None
        return _Rows(f"FROM {table}", frozenset([table]), count=count)

    def _remember(self, step: Relation, rows: _Rows) -> None:
        """Drops the stored tables that no step still to come can read."""
        self._done[step] = rows
        self._users.update(rows.tables)
        for inner in step.inputs:
            self._readers[inner] -= 1
            for table in () if self._readers[inner] else self._done[inner].tables:
                self._users[table] -= 1
                if not self._users[table]:
                    self._session.drop(table)


def _is_checked_first(step: Relation) -> bool:
    """The others compute at the top of their query, where just their own rows arrive, and look only once they fail."""
    return not isinstance(step, Project | Aggregate | OverWindow)


def _is_cheap(step: Relation, needed: Collection[Slot]) -> bool:
    if isinstance(step, Project):
        return all(value.slot or not value.reads for _, value in evaluated(step, needed))
    return isinstance(step, Filter) or (isinstance(step, Union) and not step.distinct)
