"""The renderer: each kind of relation as one DuckDB query over its inputs' queries."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from transform_core.expressions.conditions import Comparison
from transform_core.expressions.expression import Expr, Slot, as_test, sql_type
from transform_core.plan.prune_columns import compared_columns, live_calls, live_values
from transform_core.plan.relations import (
    Aggregate,
    AsOfJoin,
    Call,
    Filter,
    Join,
    Limit,
    Lookup,
    OverWindow,
    Project,
    Relation,
    SemiJoin,
    Sessions,
    SetOperation,
    Union,
    Unnest,
)
from transform_core.sql.clauses import equalities, ids, safe, select, typed
from transform_core.sql.failing_rows import checks_of
from transform_core.sql.modes import STREAM, TABLE, Computed, Mode
from transform_core.sql.render_lookup import render_lookup

_JOIN_KINDS = {(False, False): "INNER", (True, False): "LEFT", (False, True): "RIGHT", (True, True): "FULL"}


def render_step(step: Relation, needed: Collection[Slot], inputs: Sequence[str | None], mode: Mode) -> str:
    """A query for the mode's carried columns and the needed slots, which have their ids for names.

    A union's input is None if it has no rows. What needs all rows at once is rendered only over tables.
    """
    kept = [slot for slot in step.slots if slot in needed]
    if isinstance(step, Union | SetOperation):
        return _set_operation(step, kept, inputs, mode)
    queries = [query for query in inputs if query]
    match step:
        case Project():
            return _project(step, needed, queries[0], mode)
        case Filter():
            computed = _compute(step, needed, queries[0], mode)
            condition = " OR ".join([*computed.values, *computed.failed])
            return f"{select([*computed.carried, *ids(kept)], computed.source)} WHERE {condition}"
        case Unnest():
            return _unnest(step, kept, queries[0], mode)
        case Lookup() if mode is STREAM:
            return render_lookup(step, kept, queries[0])
        case AsOfJoin() if mode is TABLE:
            return _as_of_join(step, kept, *queries)
        case Join() if mode is TABLE:
            return _join(step, kept, *queries)
        case Aggregate() if mode is TABLE:
            return _aggregate(step, needed, queries[0])
        case Sessions() if mode is TABLE:
            return _sessions(step, needed, queries[0])
        case OverWindow() if mode is TABLE:
            passed = [slot for slot in step.inputs[0].slots if slot in needed]
            calls = [typed(_call(call, step.ties), slot) for slot, call in live_calls(step, needed)]
            return select([*ids(passed), *calls], f"({queries[0]})")
        case Limit() if mode is TABLE:
            order, count = _call(step.order, step.ties, safe), "ALL" if step.count is None else step.count
            return f"{select(ids(kept), f'({queries[0]})')} ORDER BY {order} LIMIT {count} OFFSET {step.offset}"
    raise AssertionError(f"{type(step).__name__} isn't one query in this mode")


def render_leaf(leaf: Relation, needed: Collection[Slot], source: str, prefix: str, carried: Sequence[str] = ()) -> str:
    """The same for rows from outside the plan, whose columns are named by a prefix and their position."""
    columns = (f"{prefix}{position} AS {slot.id}" for position, slot in enumerate(leaf.slots) if slot in needed)
    return select([*carried, *columns], source)


def _compute(step: Relation, needed: Collection[Slot], rows: str, mode: Mode) -> Computed:
    return mode.compute(step, checks_of(step, needed, mode.wording), rows)


def _project(step: Project, needed: Collection[Slot], rows: str, mode: Mode) -> str:
    computed = _compute(step, needed, rows, mode)
    values = zip(live_values(step, needed), computed.values, strict=True)
    # Where failures aren't marked, a column that nothing reads can fail only by being selected.
    columns = [typed(sql, slot) for (slot, _), sql in values if slot in needed or not mode.marks_failures]
    return select([*computed.carried, *columns], computed.source)


def _unnest(step: Unnest, kept: Sequence[Slot], rows: str, mode: Mode) -> str:
    *elements, position = added = step.slots[len(step.inputs[0].slots) :]
    passed = ids(slot for slot in kept if slot not in added)
    computed = _compute(step, kept, rows, mode)
    arrays = (f"{sql} AS {slot.id}" for slot, sql in zip(elements, computed.values, strict=True))
    inner = select([*computed.carried, *passed, *arrays], computed.source)

    lists = {slot: f"input.{slot.id}" for slot in elements}
    lists[position] = f"range(1, len({lists[elements[0]]}) + 1)"
    # Unnested lists advance together, so a list of one keeps a row that has no elements.
    keeper = ["unnest([0])"] if step.keeps_empty else []
    if mode.marks_failures:
        lists = {slot: f"CASE WHEN _problem IS NULL THEN {sql} END" for slot, sql in lists.items()}
        keeper = keeper or ["unnest(CASE WHEN _problem IS NOT NULL THEN [0] END)"]
    columns = (f"unnest({sql}) AS {slot.id}" for slot, sql in lists.items())
    unnested = select([*mode.carried, *passed, *columns, *keeper], f"({inner}) AS input")
    return select([*mode.carried, *ids(kept)], f"({unnested})")


def _set_operation(step: Union | SetOperation, kept: Sequence[Slot], inputs: Sequence[str | None], mode: Mode) -> str:
    compared = compared_columns(step) or kept
    positions = [position for position, slot in enumerate(step.slots) if slot in compared]
    branches = (
        f"({mode.exactly([inner.slots[position] for position in positions], query)})"
        for inner, query in zip(step.inputs, inputs, strict=True)
        if query
    )
    stacked = f" {step.operator if isinstance(step, SetOperation) else 'UNION ALL'} ".join(branches)
    # The carried columns are compared too, which is what keeps a streaming UNION to the rows of one record.
    names = ", ".join([*mode.carried, *ids(compared)])
    source = f"({stacked}) AS branches({names or 'present'})"
    columns = [*mode.carried, *ids(kept)]
    if not (isinstance(step, Union) and step.distinct):
        return select(columns, source)
    if not mode.keeps_order:
        return select(columns, f"(SELECT DISTINCT * FROM {source})")
    numbered = f"(SELECT *, row_number() OVER () AS _order FROM {source})"
    return f"{select(columns, numbered)} GROUP BY {names} ORDER BY min(_order)"


def _join(step: Join, kept: Sequence[Slot], left: str, right: str) -> str:
    terms = [*equalities(step.keys), *([safe(as_test(step.condition))] if step.condition else [])]
    kind = ("ANTI" if step.anti else "SEMI") if isinstance(step, SemiJoin) else _JOIN_KINDS[step.keeps_unmatched]
    return select(ids(kept), f"({left}) AS l {kind} JOIN ({right}) AS r ON {' AND '.join(terms) or 'true'}")


def _as_of_join(step: AsOfJoin, kept: Sequence[Slot], left: str, right: str) -> str:
    """DuckDB finds each row's nearest without trying all pairs. If a filter took the true one away, it is no match."""
    assert step.condition
    nearest = step.condition.operands[0]
    assert isinstance(nearest, Comparison)
    on = " AND ".join([*equalities(step.keys), f" {nearest.operator} ".join(map(safe, nearest.operands))])
    if step.keeps_unmatched[0]:
        return select(ids(kept), f"({left}) AS l ASOF LEFT JOIN ({right}) AS r ON {on}")
    return select(ids(kept), f"({left}) AS l ASOF JOIN ({right}) AS r ON {on} WHERE {safe(as_test(step.condition))}")


def _aggregate(step: Aggregate, needed: Collection[Slot], rows: str) -> str:
    keys = [typed(key.sql, slot) for slot, key in zip(step.slots, step.keys, strict=False)]
    calls = [typed(_call(call, ()), slot) for slot, call in live_calls(step, needed)]
    positions = ", ".join(str(number + 1) for number in range(len(keys)))
    return f"{select([*keys, *calls], f'({rows})')} GROUP BY {positions or '()'}"


def _sessions(step: Sessions, needed: Collection[Slot], rows: str) -> str:
    """A row opens a session if the one before it is over a gap away. One without a time is in none."""
    passed, calls = ids(slot for slot in step.inputs[0].slots if slot in needed), live_calls(step, needed)
    if not calls:
        return select(passed, f"({rows})")
    call, gap = calls[0][1], f"to_microseconds({step.gap})"
    keys = {f"_key{number}": key for number, key in enumerate(call.partition)}
    by = f"PARTITION BY {', '.join([*keys, '_time IS NULL'])}"
    timed = select(
        [*passed, f"{call.operands[0].sql} AS _time", *(f"{k.sql} AS {n}" for n, k in keys.items())], f"({rows})"
    )
    opens = f"_time > lag(_time) OVER ({by} ORDER BY _time) + {gap} IS NOT FALSE"
    marked = f"SELECT *, CASE WHEN {opens} THEN _time END AS _opening FROM ({timed})"
    started = f"SELECT *, max(_opening) OVER ({by} ORDER BY _time) AS _start FROM ({marked})"
    bounds = {"window_start": "_start", "window_end": f"max(_time) OVER ({by}, _start) + {gap}"}
    return select([*passed, *(typed(bounds[call.function], slot) for slot, call in calls)], f"({started})")


def _call(call: Call, ties: Sequence[Slot], write: Callable[[Expr], str] = lambda value: value.sql) -> str:
    def operand(value: Expr) -> str:
        # In brackets and cast, a constant can't be taken for a column's position.
        return value.sql if value.slot else f"CAST({write(value)} AS {sql_type(value.type)})"

    partition = f"PARTITION BY {', '.join(map(operand, call.partition))}" if call.partition else ""
    tied = ", ".join(ids(ties)) or "CAST(0 AS INT)"
    return call.template.format(*map(operand, call.operands), ties=tied, partition=partition)
