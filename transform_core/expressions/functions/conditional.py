"""Choosing between values."""

from __future__ import annotations

from dataclasses import replace

from transform_core.expressions.conditions import choose
from transform_core.expressions.expression import NULL, Expr, Try, placeholders, splice
from transform_core.expressions.functions.signature import Function
from transform_core.expressions.notes import inside_try


def _coalesce(*values: Expr) -> Expr:
    return splice(f"coalesce({placeholders(len(values))})", values, values[0].type)


def _try(value: Expr) -> Expr:
    facts = replace(value.facts, equal=None)
    return Try(type=value.type, operands=(value,), facts=facts).noting(*inside_try(value.notes))


# fmt: off
FUNCTIONS = [
    Function("COALESCE|IFNULL|NVL(value T...) T", "The first value that isn't NULL. Later ones aren't evaluated.",
             "COALESCE(NULL, 4, 5) → 4", _coalesce),
    Function("NULLIF(value T, other T) T", "NULL if the two are equal, else the first.", "NULLIF('', '') → null",
             "CASE WHEN {0} = {1} THEN NULL ELSE {0} END"),
    Function("IF|IFF(condition BOOLEAN, then T, otherwise T?) T", "As `CASE WHEN condition THEN … ELSE … END`.",
             "IF(1 > 2, 'a', 'b') → \"b\"", lambda when, then, otherwise=NULL: choose([when], [then, otherwise])),
    Function("GREATEST(value T...) T", "The greatest, skipping NULL.", "GREATEST(4, NULL, 5) → 5"),
    Function("LEAST(value T...) T", "The least, skipping NULL.", "LEAST(4, NULL, 5) → 4"),
    Function("TRY(value T) T", "NULL where the expression would fail.", "TRY(1 // 0) → null", _try),
]
# fmt: on
