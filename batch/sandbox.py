"""A temporary lake, in which previews and tests load and run as a workspace would."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from tempfile import TemporaryDirectory
from typing import Self

from batch.compile import recompile
from batch.engine.evaluate import Evaluation
from batch.files import Chunk
from batch.plan import BatchPlan, Node, columns_read
from batch.runs.diff import Write
from batch.runs.load import LoadMode, load
from batch.runs.rejected import Rejected
from batch.runs.run import Run
from batch.runs.tracker import blaming
from batch.runs.write import OutputWriter
from batch.stores.changes import aliases
from batch.stores.lake import Lake
from batch.stores.stores import Stores
from transform_core.objects import Table
from transform_core.plan.prune_columns import prune_columns
from transform_core.result import Result
from transform_core.sql.clauses import select
from transform_core.types import Column


class Sandbox:
    def __init__(self, plans: Sequence[BatchPlan]) -> None:
        self._folder = TemporaryDirectory(prefix="weir-lake-")
        self._outputs = [output for plan in plans for output in plan.outputs]
        self._runs = count()
        self.stores = Stores(Lake(self._folder.name), stands_in=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def load(self, table: Table, label: str, chunks: Iterator[Chunk], mode: LoadMode | None = None) -> None:
        updates = (output for output in self._outputs if output.target.id == table.id and output.mode == "update")
        with self.stores.session() as session:
            load(self.stores, session, table, label, chunks, mode, frozenset().union(*(o.owned for o in updates)))

    def sample(self, real: Stores, table: Table, most: int) -> bool:
        """Copies up to that many rows, and says whether there are more."""
        rows = real.rows(table, most + 1).table.rename_columns(aliases(table, table.columns))
        with self.stores.session() as session:
            write = Write(table, "insert", table.columns, f"FROM {session.register(rows.slice(0, most))}")
            OutputWriter(self.stores, session).write(write, {})
        return len(rows) > most

    def run(self, plan: BatchPlan, variables: Mapping[str, str]) -> Result:
        """Gives all the rejected rows, as the run is full."""
        run_id = str(next(self._runs))
        with self.stores.session() as session:
            Run(recompile(plan.transform, variables), run_id, self.stores, session, {}).execute(full=True)
        return Rejected(self.stores.lake, run_id).read()

    def rows_of(self, plan: BatchPlan, node: Node) -> Result:
        """What a node gives, with all its columns."""
        live = prune_columns([node.relation])
        with self.stores.session() as session:
            sources = self.stores.read(session, columns_read(live))
            evaluation = Evaluation(session, [node.relation], live, lambda scan: sources[scan.table.id], ())
            for each in (each for each in plan.nodes if each.relation in live):
                with blaming(each):
                    rows = evaluation.rows(each.relation)
            with blaming(node):
                table = session.table(select((slot.id for slot in node.relation.slots), f"({rows})") + " ORDER BY ALL")
        return Result.of_tables([Column(name=slot.name, type=slot.type) for slot in node.relation.slots], [table])
