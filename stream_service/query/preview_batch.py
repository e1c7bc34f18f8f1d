"""Runs one batch transform in a temporary lake."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from batch.compile import recompile
from batch.plan import BatchPlan
from batch.runs.rejected import COLUMNS
from batch.sandbox import Sandbox
from batch.stores.stores import Stores
from stream_service.catalog.snapshot import Snapshot
from stream_service.ingest.inputs import Data, read_data
from transform_core.errors import Refused, Unavailable, nearest
from transform_core.result import Result

SAMPLE_ROWS = 10_000


def preview_batch(
    checked: BatchPlan,
    inputs: Sequence[tuple[str, Data]],
    node_name: str | None,
    variables: Mapping[str, str],
    snapshot: Snapshot,
    real: Stores,
) -> tuple[Result, Result]:
    """A node's rows or else the last target's, and the rejected rows."""
    plan = recompile(checked.transform, variables)
    nodes, tables = {node.name.lower(): node for node in plan.nodes}, {t.id: t for t in plan.transform.tables}
    if node_name and node_name.lower() not in nodes:
        names = [node.name for node in plan.nodes]
        raise Refused(f"there is no node {node_name}.", nearest(node_name, names, f"There are {', '.join(names)}."))
    node = nodes[(node_name or plan.outputs[-1].name).lower()]
    with Sandbox([plan]) as sandbox:
        notes = [] if inputs else _sample(plan, sandbox, snapshot, real)
        for name, data in inputs:
            if name.lower() not in tables:
                names = [table.name for table in tables.values()]
                raise Refused(
                    f"{plan.transform.name} doesn't use {name}.", nearest(name, names, f"It uses {', '.join(names)}.")
                )
            sandbox.load(tables[name.lower()], *read_data(data, tables[name.lower()], note=notes.append))
        if node.kind != "output":
            return sandbox.rows_of(plan, node).noting(*notes), Result.of_tables(COLUMNS, [])
        rejected = sandbox.run(plan, variables)
        target = next(output.target for output in plan.outputs if output.name == node.name)
        if len(plan.targets) > 1 and not node_name:
            notes.append(f"These are the rows of {target.name}. --node shows another output's.")
        return sandbox.stores.rows(target).noting(*notes), rejected


def _sample(plan: BatchPlan, sandbox: Sandbox, snapshot: Snapshot, real: Stores) -> list[str]:
    if missing := [t.name for t in plan.reads if t.id not in snapshot.tables and not t.connection]:
        way_out = f"Pass rows with --input {missing[0]}=FILE."
        raise Unavailable(f"there is no input, and no deployed table {missing[0]} to take a sample from.", way_out)
    replaced = plan.footprint.replaces - plan.footprint.reads.keys()
    cut = [t.name for t in plan.transform.tables if t.id not in replaced and sandbox.sample(real, t, SAMPLE_ROWS)]
    if not cut:
        return [f"This is a sample of up to {SAMPLE_ROWS:,} rows of each table, which here is all of them."]
    return [
        f"This is a sample: the first {SAMPLE_ROWS:,} rows of {', '.join(cut)}. Totals and joins will differ in a run."
    ]
