"""Evaluates WITH RECURSIVE, a round at a time, until one gives no new row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from batch.engine.session import Session
from transform_core import limits
from transform_core.errors import RunFailed
from transform_core.plan.relations import Recursive, Relation, transformed
from transform_core.sql.clauses import ids, select, typed


def follow_recursion(
    session: Session, step: Recursive, inputs: Sequence[str], evaluate: Callable[[Relation], str]
) -> str:
    """`evaluate` gives a query for a plan's rows."""
    columns = step.leaves[0].slots

    def as_round(rows: str, of: Relation) -> str:
        values = (typed(slot.id, column) for slot, column in zip(of.slots, columns, strict=True))
        return select(values, f"({rows})")

    fixed = [session.keep(query)[0] for query in inputs[1:]]
    rows = as_round(inputs[0], step.inputs[0])
    result, _ = session.keep(f"{rows} LIMIT 0")
    for _ in range(limits.RECURSION_ROUNDS + 1):
        last_round, count = session.keep(f"({rows}) EXCEPT (FROM {result})" if step.distinct else rows)
        if not count:
            return select((f"{old} AS {new}" for old, new in zip(ids(columns), ids(step.slots), strict=True)), result)
        session.rows(f"INSERT INTO {result} FROM {last_round}")
        rows = as_round(evaluate(_reading(step, [last_round, *fixed])), step.step)
    cause = f"{step.name} still gives rows after {limits.RECURSION_ROUNDS:,} rounds, which is the limit."
    raise RunFailed(cause, "Give its recursive query a condition that ends it. UNION, unlike UNION ALL, ends a cycle.")


def _reading(step: Recursive, tables: Sequence[str]) -> Relation:
    leaves: dict[Relation, Relation] = {
        leaf: replace(leaf, sql=f"FROM {table}") for leaf, table in zip(step.leaves, tables, strict=True)
    }
    return transformed(step.step, lambda each: leaves.get(each, each))
