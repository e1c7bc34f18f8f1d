"""The small pieces that generated queries are made of."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from transform_core.expressions.conditions import NullSafe
from transform_core.expressions.expression import Expr, Slot, sql_type, tried


def select(columns: Iterable[str], source: str) -> str:
    """A SELECT. Its rows can be counted even if it has no columns."""
    return f"SELECT {', '.join(columns) or 'true AS present'} FROM {source}"


def ids(slots: Iterable[Slot]) -> list[str]:
    return [slot.id for slot in slots]


def typed(sql: str, slot: Slot) -> str:
    """A select list's item that gives the slot."""
    return f"CAST({sql} AS {sql_type(slot.type)}) AS {slot.id}"


def safe(value: Expr) -> str:
    """SQL for where DuckDB may move an expression to rows that it was never meant for. Its own were checked first."""
    return tried(value).sql


def equalities(keys: Sequence[tuple[Expr, Expr]]) -> list[str]:
    """A join's keys as terms of ON. A row on which one fails has no match."""
    return [
        f"{left.operands[0].sql} IS NOT DISTINCT FROM {right.operands[0].sql}"
        if isinstance(left, NullSafe) and isinstance(right, NullSafe) and not (left.failures or right.failures)
        else f"{safe(left)} = {safe(right)}"
        for left, right in keys
    ]
