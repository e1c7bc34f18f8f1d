"""Rewrites a plan to give only the rows that a probe picks, reading as little as it can.

Every step that it makes gives a subset of that step's true rows: groups and partitions stay whole, and a joined
row has all its matches. So nothing fails that wouldn't in a full run.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from batch.incremental.evaluator import Evaluator
from batch.incremental.feed import Unfit
from batch.incremental.probe import Part, Probe, Tuples
from transform_core.expressions.expression import Expr, read
from transform_core.plan.prune_columns import shared_partition
from transform_core.plan.relations import (
    Aggregate,
    Filter,
    Join,
    Materialized,
    OverWindow,
    Project,
    Relation,
    SetOperation,
    TableScan,
    Union,
    Unnest,
    in_order,
)
from transform_core.sql.clauses import safe, select

_VISITS_PER_STEP = 8


class KeyPushdown:
    """Over the sources' current versions or, for the tables in `older`, the version numbers given there."""

    def __init__(self, evaluator: Evaluator, costly: frozenset[str], older: Mapping[str, int]) -> None:
        self._evaluator = evaluator
        # The tables that a run mustn't aggregate or join whole.
        self._costly = costly
        self._older = older
        self._whole: dict[Relation, Relation] = {}
        self._made: dict[tuple[Relation, Probe], Relation] = {}

    def restrict(self, step: Relation, probe: Probe) -> Relation:
        """Exactly the rows that the probe picks."""
        if (step, probe) not in self._made:
            # Shared branches can be asked something else on each path, and paths are many.
            if len(self._made) > _VISITS_PER_STEP * len(self._evaluator.plan.live_columns):
                raise Unfit("the graph has too many paths to follow a change along each")
            plain = probe.weakened()
            rows, is_exact = self._narrow(step, plain) if plain.parts else (self._all_of(step), True)
            self._made[step, probe] = rows if is_exact and probe.is_plain else self._pick(step, rows, probe)
        return self._made[step, probe]

    def probe_of(self, rows: str, values: Sequence[Expr], at: Sequence[Expr], nulls: bool = True) -> Probe:
        """It picks the rows in which `at` are what `values` are in the query."""
        session, names = self._evaluator.session, [f"p{number}" for number in range(len(values))]
        columns = select((f"{safe(value)} AS {name}" for value, name in zip(values, names, strict=True)), f"({rows})")
        tests = " AND ".join(["true", *(f"{name} IS NOT NULL" for name in names if not nulls)])
        table, _ = session.keep(f"SELECT DISTINCT * FROM ({columns}) WHERE {tests}")
        parts = (Part(value, name) for value, name in zip(at, names, strict=True) if value.reads)
        return Probe(Tuples(session, table), tuple(parts))

    def partition_of(self, step: OverWindow) -> list[Expr] | None:
        return shared_partition(step, self._evaluator.plan.live_columns[step])

    def fetch(self, step: Relation, probe: Probe) -> str:
        """Evaluates those rows now."""
        return self._evaluator.store(self.restrict(step, probe))

    def _narrow(self, step: Relation, probe: Probe) -> tuple[Relation, bool]:
        """At least the rows that a plain probe picks, and whether no others."""
        match step:
            case TableScan():
                return self._evaluator.metered(self._pick(step, self._scan(step, probe), probe)), True
            case Filter() | Unnest():
                probes = [probe.within(step.inputs[0].slots)]
            case Project():
                probes = [probe.through(dict(zip(step.slots, step.values, strict=True)))]
            case Aggregate():
                probes = [probe.through(dict(zip(step.slots, step.keys, strict=False)))]
            case Union() | SetOperation():
                probes = [probe.through(dict(zip(step.slots, map(read, i.slots), strict=True))) for i in step.inputs]
            case OverWindow():
                if (keys := self.partition_of(step)) is not None:
                    return self._windowed(step, keys, probe)
                probes = [probe.within(step.inputs[0].slots)]
            case Join():
                return self._join(step, probe)
            case _:
                return self._all_of(step), False
        inputs = tuple(map(self.restrict, step.inputs, probes))
        return self._evaluator.copy(step, inputs=inputs), all(len(each.parts) == len(probe.parts) for each in probes)

    def _windowed(self, step: OverWindow, keys: Sequence[Expr], probe: Probe) -> tuple[Relation, bool]:
        (inner,) = step.inputs
        pushed = probe.within([key.slot for key in keys if key.slot])
        is_exact = len(pushed.parts) == len(probe.parts)
        if not pushed.parts and keys and (rows := probe.within(inner.slots)).parts:
            pushed = self.probe_of(self.fetch(inner, rows), keys, keys)
        return self._evaluator.copy(step, inputs=(self.restrict(inner, pushed),)), is_exact

    def _join(self, step: Join, probe: Probe) -> tuple[Relation, bool]:
        for side, other in ((0, 1), (1, 0)):
            own = probe.within(step.inputs[side].slots)
            # The other side's unmatched rows have NULL here, and could be anywhere.
            if not own.parts or (step.keeps_unmatched[other] and own.picks_nulls):
                continue
            rows = self.fetch(step.inputs[side], own)
            keys = [[pair[number] for pair in step.keys] for number in (side, other)]
            inputs = {
                side: self._evaluator.copy(step.inputs[side], Materialized(step.inputs[side].slots, (), rows)),
                other: self.restrict(step.inputs[other], self.probe_of(rows, keys[0], keys[1], nulls=False)),
            }
            keeps = tuple(step.keeps_unmatched[number] and number == side for number in (0, 1))
            joined = self._evaluator.copy(step, inputs=(inputs[0], inputs[1]), keeps_unmatched=keeps)
            return joined, len(own.parts) == len(probe.parts)
        return self._all_of(step), False

    def _pick(self, step: Relation, rows: Relation, probe: Probe) -> Relation:
        for picked in probe.picking(rows):
            rows = self._evaluator.copy(step, picked)
        return rows

    def _scan(self, step: TableScan, probe: Probe | None) -> Relation:
        source = self._evaluator.source_at(step.table, self._older.get(step.table.id))
        names = dict(zip(step.slots, (column.name for column in step.table.columns), strict=True))
        bounds = {names[slot]: ends for slot, ends in probe.bounds().items()} if probe else {}
        return self._evaluator.scan(step, source.within(bounds))

    def _all_of(self, step: Relation) -> Relation:
        steps = in_order([step])
        costly = [each.table.name for each in steps if isinstance(each, TableScan) and each.table.id in self._costly]
        if costly and not all(isinstance(each, TableScan | Project | Filter | Union | Unnest) for each in steps):
            raise Unfit(f"the changed keys can't be traced back to rows of {costly[0]}")
        for each in (each for each in steps if each not in self._whole):
            if isinstance(each, TableScan):
                self._whole[each] = self._evaluator.metered(self._scan(each, None))
            else:
                self._whole[each] = self._evaluator.copy(
                    each, replace(each, inputs=tuple(self._whole[i] for i in each.inputs))
                )
        return self._whole[step]
