"""Rows from nothing: VALUES, RANGE, GENERATE_SERIES, and the one row of a SELECT without FROM."""

from __future__ import annotations

from collections.abc import Sequence

from sqlglot import exp

from transform_core import types
from transform_core.errors import Refused
from transform_core.expressions.coercion import unify, widen
from transform_core.expressions.constants import probe
from transform_core.expressions.expression import Expr, reads_now, sql_type
from transform_core.plan.binding.expression import ExpressionBinder
from transform_core.plan.building import NewSlot
from transform_core.plan.derive_keys import all_differ
from transform_core.plan.relations import Materialized
from transform_core.sql.clauses import typed
from transform_core.types import Kind


def one_row() -> Materialized:
    return Materialized((), (), "SELECT true AS present")


def bind_values(node: exp.Values, binder: ExpressionBinder, new_slot: NewSlot) -> Materialized:
    rows = [[_constant(binder.bind(cell), "VALUES") for cell in row.expressions] for row in node.expressions]
    if len(set(map(len, rows))) != 1 or not rows[0]:
        raise Refused("each row of VALUES needs the same number of values.")
    columns = [unify(column) for column in zip(*rows, strict=True)]
    slots = tuple(new_slot(f"col{number}", column[0].type) for number, column in enumerate(columns))
    cells = ([f"CAST({cell.sql} AS {sql_type(cell.type)})" for cell in row] for row in zip(*columns, strict=True))
    listed = ", ".join(f"({', '.join(row)})" for row in cells)
    sql = f"FROM (VALUES {listed}) AS listed({', '.join(slot.id for slot in slots)})"
    probe(f"SELECT max(hash(listed)) {sql}", "these values can't be computed")
    return Materialized(
        slots, (), sql, tuple(slot for slot, own in zip(slots, columns, strict=True) if all_differ(own))
    )


def bind_series(name: str, arguments: Sequence[Expr], new_slot: NewSlot) -> Materialized:
    """Of whole numbers or of times. RANGE leaves its end out."""
    if len(arguments) == 3 and arguments[2].kind == Kind.INTERVAL:
        *ends, step = arguments
        ends = unify(ends)
        type_ = types.timestamp(ends[0].type.reads_as if ends[0].kind in types.TIMES else types.Clock.LOCAL)
        fitted = [*(widen(end, type_) for end in ends), step]
    else:
        type_, fitted = types.BIGINT, [widen(value, types.BIGINT) for value in arguments]
    if not 1 <= len(fitted) <= 3 or None in fitted:
        way_out = f"Write {name}(1, 10), or {name}(DATE '2031-01-01', DATE '2031-02-01', INTERVAL 1 DAY)."
        raise Refused(f"{name} takes whole numbers, or two times and an interval.", way_out)
    series = f"{name.lower()}({', '.join(_constant(value, name).sql for value in fitted if value)}) AS series(item)"
    probe(f"SELECT item FROM {series} LIMIT 1", f"{name} can't take these")
    slot = new_slot(name.lower(), type_)
    return Materialized((slot,), (), f"SELECT {typed('item', slot)} FROM {series}", (slot,))


def _constant(value: Expr, within: str) -> Expr:
    if value.reads or reads_now([value]):
        raise Refused(f"{within} takes constants here.", "For values of a row, use UNNEST with an array.")
    return value
