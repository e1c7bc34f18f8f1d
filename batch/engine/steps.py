"""Each kind of step as one DuckDB query over its inputs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

from transform_core.expressions.expression import Expr, Slot, sql_type
from transform_core.plan.prune_columns import evaluated, live_calls
from transform_core.plan.relations import (
    Aggregate,
    Call,
    Filter,
    Join,
    Limit,
    OverWindow,
    Project,
    Relation,
    SemiJoin,
    SetOperation,
    Union,
    Unnest,
)
from transform_core.sql.render import tried


def write_step(step: Relation, needed: Collection[Slot], inputs: Sequence[str]) -> str:
    """`inputs` are queries."""
    kept = [slot.id for slot in step.slots if slot in needed]
    rows = f"({inputs[0]})"
    match step:
        case Project():
            live = {id(value) for _, value in evaluated(step, needed)}
            pairs = zip(step.slots, step.values, strict=True)
            return select([typed(v.sql, slot) for slot, v in pairs if slot in needed or id(v) in live], rows)
        case Filter():
            return f"{select(kept, rows)} WHERE {_condition(step.condition)}"
        case Join():
            return select(kept, joined(step, inputs))
        case Unnest():
            return select(kept, f"({_unnest(step, needed, rows)})")
        case Union() | SetOperation():
            branches = (
                select(
                    [
                        f"{old.id} AS {new.id}"
                        for new, old in zip(step.slots, inner.slots, strict=True)
                        if new in needed
                    ],
                    f"({sql})",
                )
                for inner, sql in zip(step.inputs, inputs, strict=True)
            )
            stacked = f" {step.operator if isinstance(step, SetOperation) else 'UNION ALL'} ".join(
                f"({b})" for b in branches
            )
            return f"SELECT {'DISTINCT ' * (isinstance(step, Union) and step.distinct)}* FROM ({stacked})"
        case Aggregate():
            keys = [typed(key.sql, slot) for slot, key in zip(step.slots, step.keys, strict=False)]
            calls = [typed(_call(call, ()), slot) for slot, call in live_calls(step, needed)]
            positions = ", ".join(str(number + 1) for number in range(len(keys)))
            return select([*keys, *calls], rows) + f" GROUP BY {positions or '()'}"
        case OverWindow():
            calls = [typed(_call(call, step.ties), slot) for slot, call in live_calls(step, needed)]
            return select([*(slot.id for slot in step.inputs[0].slots if slot in needed), *calls], rows)
        case Limit():
            order = _call(step.order, step.ties, safe)
            count = "ALL" if step.count is None else step.count
            return f"{select(kept, rows)} ORDER BY {order} LIMIT {count} OFFSET {step.offset}"
    raise AssertionError(step)


def select(columns: Iterable[str], source: str) -> str:
    """Rows can be counted without any of their columns."""
    return f"SELECT {', '.join(columns) or 'true AS present'} FROM {source}"


def typed(sql: str, slot: Slot) -> str:
    return f"CAST({sql} AS {sql_type(slot.type)}) AS {slot.id}"


def safe(value: Expr) -> str:
    """For where DuckDB may move an expression to rows that it was never meant for. Its own were checked first."""
    return tried(value).sql


def joined(step: Join, inputs: Sequence[str], pairs_only: bool = False) -> str:
    """With `pairs_only`, the pairs that the rest of the condition is asked about."""
    terms = [f"{safe(left)} = {safe(right)}" for left, right in step.keys]
    terms += [_condition(step.condition)] if step.condition and not pairs_only else []
    kind = {(True, False): "LEFT", (False, True): "RIGHT", (True, True): "FULL"}.get(step.keeps_unmatched, "INNER")
    kind = "INNER" if pairs_only else ("ANTI" if step.anti else "SEMI") if isinstance(step, SemiJoin) else kind
    return f"({inputs[0]}) AS l {kind} JOIN ({inputs[1]}) AS r ON {' AND '.join(terms) or 'true'}"


def _condition(condition: Expr) -> str:
    return f"TRY({condition.condition})" if condition.failures else condition.condition


def _call(call: Call, ties: Sequence[Slot], write: Callable[[Expr], str] = lambda value: value.sql) -> str:
    # In brackets and cast, a constant can't be taken for a column's position.
    operands = [
        f"CAST({write(value)} AS {sql_type(value.type)})" if not value.slot else value.sql for value in call.operands
    ]
    return call.template.format(*operands, ties=", ".join(slot.id for slot in ties) or "CAST(0 AS INT)")


def _unnest(step: Unnest, needed: Collection[Slot], rows: str) -> str:
    *elements, position = step.slots[len(step.inputs[0].slots) :]
    passed = [slot.id for slot in step.inputs[0].slots if slot in needed]
    arrays = select([*passed, *(f"{safe(array)} AS list{n}" for n, array in enumerate(step.arrays))], rows)
    columns = [f"unnest(list{number}) AS {slot.id}" for number, slot in enumerate(elements)]
    columns.append(f"unnest(range(1, len(list0) + 1)) AS {position.id}")
    # Unnested lists advance together, so this one keeps a row that has no elements.
    return select([*passed, *columns, *["unnest([0])"] * step.keeps_empty], f"({arrays})")
