"""A plan, cut at an aggregate or a window: what each row brings to its group, and what becomes of the results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from transform_core import types
from transform_core.expressions.expression import Expr, Slot, apply, read, reads_now
from transform_core.plan.prune_columns import columns_used, live_calls, shared_partition
from transform_core.plan.relations import Aggregate, Call, Materialized, OverWindow, Project, Relation, TopN
from transform_core.sql.engine import Engine, EvaluationError
from transform_core.sql.join_programs import key_by_value
from transform_core.sql.modes import TABLE
from transform_core.sql.program import Program
from transform_core.sql.render_step import render_step
from transform_core.types import Kind

# The aggregates that can take a row in or out without looking at the others.
INCREMENTAL = {"count", "sum", "min", "max", "bool_and", "bool_or", "first"}
INCREMENTAL |= {"var_pop", "var_samp", "stddev_pop", "stddev_samp"}

_NUMBER = Slot("_number", "", types.BIGINT)


class GroupPrograms:
    """`consumers` are the plans that read the step's rows, and `outputs` their programs.

    Its one input gives the group's `keys` and then the `columns`. The `calls` read just those, and can't fail on them.
    """

    def __init__(self, step: Aggregate | OverWindow, consumers: Sequence[Relation]) -> None:
        self.step = step
        self.outputs = self.programs = [Program.over_step(consumer, step) for consumer in consumers]
        needed = {slot for each in self.outputs for slot, reads in zip(step.slots, each.reads, strict=True) if reads}
        self._columns: dict[Expr, Slot] = {}
        self.calls = {slot: self._over_columns(call) for slot, call in live_calls(step, needed)}
        # Of a window: by its input's slot, the column that it passes on, and those that break ties.
        self.passed: dict[Slot, Slot] = {}
        self.ties: tuple[Slot, ...] = ()
        if isinstance(step, OverWindow):
            self.passed = {slot: self._column(read(slot)) for slot in step.inputs[0].slots if slot in needed}
            if columns_used(step, needed).issuperset(step.ties):
                self.ties = tuple(self._column(read(slot)) for slot in step.ties)
        self.keys = list(step.keys if isinstance(step, Aggregate) else shared_partition(step, needed) or ())
        self.columns = list(self._columns.values())
        if any(value.type.holds(Kind.INTERVAL) for value in (*self.keys, *self._columns)):
            raise EvaluationError("an interval can't be kept for a group, so use EPOCH or DATE_DIFF for a number")
        keys = [Slot(f"group{number}", "the group's key", key.type) for number, key in enumerate(self.keys)]
        values = (*map(key_by_value, self.keys), *self._columns)
        self.inputs: list[Relation] = [Project((*keys, *self.columns), step.inputs, values)]
        whole = {
            s: call
            for s, call in self.calls.items()
            if isinstance(step, OverWindow) or call.function not in INCREMENTAL
        }
        self.recomputation = Recomputation(self, whole) if whole and not isinstance(step, TopN) else None

    def try_out(self) -> None:
        for program in self.programs:
            program.try_out()
        if own := self.recomputation:
            own.run(np.zeros(0, np.int64), [pa.nulls(0, slot.type.arrow) for slot in own.columns])

    def _over_columns(self, call: Call) -> Call:
        if call.function == "count" and not call.distinct and isinstance(self.step, Aggregate):
            # A row brings only whether it counts.
            is_there = apply("nullif({0} IS NOT NULL, false)", call.operands[:1], types.BOOLEAN)
            call = replace(call, operands=(is_there, *call.operands[1:]))

        def change(value: Expr) -> Expr:
            # DuckDB needs some arguments of window functions before the first row.
            stays = type(self.step) is OverWindow and not (value.reads or value.failures or reads_now([value]))
            return value if stays else read(self._column(key_by_value(value) if call.distinct else value))

        return call.mapped(change)

    def _column(self, value: Expr) -> Slot:
        name = value.slot.name if value.slot else ""
        return self._columns.setdefault(value, Slot(f"column{len(self._columns)}", name, value.type))


class Recomputation:
    """The calls that need all of a group's rows, as the query that a batch run has for them."""

    def __init__(self, programs: GroupPrograms, calls: Mapping[Slot, Call]) -> None:
        reads = {slot for call in calls.values() for value in call.operands for slot in value.reads}
        is_window = isinstance(programs.step, OverWindow)
        self.columns = [slot for slot in programs.columns if is_window or slot in reads]
        self.results = list(calls)
        rows = Materialized((_NUMBER, *self.columns), (), "FROM batch")
        step = (
            OverWindow((*rows.slots, *calls), (rows,), tuple(calls.values()), programs.ties)
            if is_window
            else Aggregate((_NUMBER, *calls), (rows,), (read(_NUMBER),), tuple(calls.values()))
        )
        self._sql, self._engine = render_step(step, {_NUMBER, *calls}, [rows.sql], TABLE), Engine()

    def run(self, numbers: np.ndarray, columns: Sequence[pa.Array]) -> tuple[np.ndarray, list[pa.Array]]:
        """Rows are numbered by their group for an aggregate, and each apart for a window. So are the results."""
        batch = pa.table([numbers, *columns], [slot.id for slot in (_NUMBER, *self.columns)])
        found, *results = (column.combine_chunks() for column in self._engine.run(self._sql, batch).columns)
        return found.to_numpy(), [each.cast(s.type.arrow) for each, s in zip(results, self.results, strict=True)]
