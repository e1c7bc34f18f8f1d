"""Evaluates a run's plan, and plans derived from it, over one version of each source. It counts what they read."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from batch.engine.evaluate import Evaluates, Evaluation, EvaluationFactory
from batch.engine.session import Session
from batch.engine.sources import ScanInput
from batch.incremental.feed import ChangeFeed
from batch.plan import BatchPlan, Node
from batch.stores.delta import Mark, Version
from transform_core.objects import Table
from transform_core.plan.prune_columns import prune_columns
from transform_core.plan.relations import Materialized, Relation, TableScan, in_order


class Evaluator:
    def __init__(
        self,
        plan: BatchPlan,
        session: Session,
        sources: Mapping[str, ScanInput],
        engine: EvaluationFactory = Evaluation,
    ) -> None:
        self.plan, self.session = plan, session
        self.versions: dict[str, Version] = {name: source.version for name, source in sources.items() if source.version}
        self.rows_read = self.bytes_read = 0
        self._engine = engine
        self._sources: dict[tuple[str, int | None], ScanInput] = {
            (name, None): source for name, source in sources.items()
        }
        self._scans: dict[Relation, ScanInput] = {}
        self._feeds: dict[tuple[str, Mark], ChangeFeed] = {}
        self._metered: set[Relation] = set()
        # The plan's step that each derived one stands for.
        self._origins: dict[Relation, Relation] = {}

    def feed(self, table: Table, since: Mark) -> ChangeFeed:
        if (table.id, since) not in self._feeds:
            columns = self.source_at(table).columns
            self._feeds[table.id, since] = self.meter_feed(
                ChangeFeed(self.session, self.versions[table.id], since, columns)
            )
        return self._feeds[table.id, since]

    def meter_feed(self, feed: ChangeFeed) -> ChangeFeed:
        self.rows_read += feed.rows
        self.bytes_read += feed.size
        return feed

    def source_at(self, table: Table, number: int | None = None) -> ScanInput:
        if (table.id, number) not in self._sources and number is not None:
            self._sources[table.id, number] = ScanInput.of(
                self.versions[table.id].at(number), self.source_at(table).columns
            )
        return self._sources[table.id, number]

    def copy(self, step: Relation, made: Relation | None = None, **changes: Any) -> Relation:
        """A step that stands for one of the plan's. It carries the same columns."""
        made = made or replace(step, **changes)
        self._origins[made] = step
        return made

    def scan(self, step: TableScan, source: ScanInput) -> Relation:
        made = self.copy(step)
        self._scans[made] = source
        return made

    def metered(self, step: Relation) -> Relation:
        """Its rows count as read."""
        self._metered.add(step)
        return step

    def store(self, root: Relation) -> str:
        """A query for its rows, which are computed now."""
        evaluation = self.start([root])
        for step in in_order([root]):
            self.advance(evaluation, step)
        return f"FROM {self.session.keep(evaluation.rows(root))[0]}"

    def stored(self, step: Relation, root: Relation) -> Materialized:
        given = Materialized(step.slots, (), self.store(root))
        self.copy(step, given)
        return given

    def start(self, roots: Sequence[Relation], counted: Collection[Relation] = ()) -> Evaluates:
        steps = in_order(roots)
        live = prune_columns(roots, {step: self.plan.live_columns.get(self.origin(step), set()) for step in steps})
        return self._engine(self.session, roots, live, self._source_of, {*counted, *self._metered.intersection(steps)})

    def advance(self, evaluation: Evaluates, step: Relation) -> None:
        """Counts what a step reads. Steps are given in order."""
        if isinstance(step, TableScan):
            self.bytes_read += self._source_of(step).size
        if step in self._metered or (isinstance(step, TableScan) and step not in self._scans):
            self.rows_read += evaluation.count(step)

    def to_read(self, roots: Sequence[Relation]) -> tuple[int, int]:
        """At most how many rows and bytes those plans would read."""
        sources = [self._source_of(step) for step in in_order(roots) if isinstance(step, TableScan)]
        return sum(self.session.count(source.query(self.session)) for source in sources), sum(s.size for s in sources)

    def origin(self, step: Relation) -> Relation:
        return self._origins.get(step, step)

    def owners(self) -> dict[Relation, Node]:
        """The node that each of the plan's steps is part of."""
        owners: dict[Relation, Node] = {}
        for node in self.plan.nodes:
            owners |= {step: node for step in in_order([node.relation], owners.__contains__) if step not in owners}
        return owners

    def _source_of(self, scan: TableScan) -> ScanInput:
        return self._scans.get(scan) or self.source_at(scan.table)
