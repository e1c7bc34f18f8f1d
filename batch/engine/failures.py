"""Finds the rows on which a step fails, and words the failure."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from batch.engine.session import Session
from batch.engine.steps import joined, safe
from transform_core.errors import RunFailed
from transform_core.expressions.expression import Slot, as_test
from transform_core.plan.prune_columns import evaluated
from transform_core.plan.relations import Filter, Join, Relation
from transform_core.sql.render import failure_of
from transform_core.types import quote_text

_KEPT_ROWS = 1_000
_SHOWN_ROWS = 5
_SHOWN_COLUMNS = 12
_SHOWN_TEXT = 300


def can_fail(step: Relation, needed: Collection[Slot]) -> bool:
    return any(value.failures for _, value in evaluated(step, needed))


def check_step(
    session: Session, step: Relation, needed: Collection[Slot], inputs: Sequence[str], carried: Collection[Slot]
) -> None:
    """Raises RunFailed if any row fails. `carried` are the inputs' columns."""
    groups = [(evaluated(step, needed), f"({inputs[0]})", step.inputs[:1])]
    if isinstance(step, Filter):
        groups = [([("the condition", as_test(step.condition))], f"({inputs[0]})", step.inputs)]
    if isinstance(step, Join):
        # An equality is asked only about the rows that those before it have matched.
        groups = [
            ([("a key", pair[side])], _matched(step, inputs, side, number), step.inputs[side : side + 1])
            for number, pair in enumerate(step.keys)
            for side in (0, 1)
        ]
        if step.condition:
            groups.append(([("the condition", as_test(step.condition))], joined(step, inputs, True), step.inputs))
    for values, rows, of in groups:
        if reasons := [failure_of(value, name).sql for name, value in values if value.failures]:
            shown = [(slot.name, slot.id) for inner in of for slot in inner.slots if slot in carried and slot.name]
            fail_on(session, rows, shown, f"coalesce({', '.join(reasons)})", "an expression fails on {}", _WAY_OUT)


def fail_on(
    session: Session, rows: str, columns: Iterable[tuple[str, str]], reason: str, cause: str, way_out: str
) -> None:
    """Raises RunFailed if the SQL for the `reason` isn't NULL on every row. `cause` has {} for their number."""
    failing = f"FROM (SELECT *, {reason} AS reason FROM {rows}) WHERE reason IS NOT NULL"
    if count := session.count(failing):
        fields = ", ".join(f"{quote_text(name)}, {sql}" for name, sql in list(dict(columns).items())[:_SHOWN_COLUMNS])
        found = session.rows(
            f"SELECT CAST(json_object({fields}) AS VARCHAR), reason {failing} ORDER BY ALL LIMIT {_KEPT_ROWS}"
        )
        lines = [f"  {why}, in {row[:_SHOWN_TEXT]}" for row, why in found[:_SHOWN_ROWS]]
        number = f"{count:,} row{'s' * (count != 1)}"
        raise RunFailed("\n".join([f"{cause.replace('{}', number, 1)}:", *lines]), way_out, rows=found)


_WAY_OUT = "Put the rows right, filter them out, or guard the expression with CASE, NULLIF or TRY_CAST."


def _matched(step: Join, inputs: Sequence[str], side: int, keys: int) -> str:
    on = " AND ".join(f"{safe(left)} = {safe(right)}" for left, right in step.keys[:keys])
    return f"(FROM ({inputs[side]}) SEMI JOIN ({inputs[1 - side]}) ON {on})" if keys else f"({inputs[side]})"
