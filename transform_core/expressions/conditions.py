"""Comparisons and logic. An expression never fails on a row that an earlier condition excluded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from transform_core import types
from transform_core.errors import Refused
from transform_core.expressions.coercion import unify, widen
from transform_core.expressions.expression import Expr, apply, combine, eagerly
from transform_core.types import Kind


def boolean(value: Expr) -> Expr:
    result = widen(value, types.BOOLEAN)
    if result is None:
        raise Refused(f"a condition is true or false, and this is {value.type}.", "Compare it with something.")
    return result


def comparable(values: Sequence[Expr]) -> list[Expr]:
    if any(value.type.holds(Kind.JSON) for value in values):
        raise Refused("JSON values can't be compared.", "Use ->> to get text out of JSON.")
    return unify(values)


def compare(left: Expr, operator: str, right: Expr) -> Expr:
    comparison = apply(f"({{0}} {operator} {{1}})", comparable([left, right]), types.BOOLEAN)
    return replace(comparison, equates=((left, right),) if operator == "=" else ())


def among(value: Expr, choices: Sequence[Expr]) -> Expr:
    if not choices:
        raise Refused("IN needs at least one value.")
    operands = comparable([value, *choices])
    sql = eagerly(operands, lambda values: f"({values[0].sql} IN ({', '.join(v.sql for v in values[1:])}))")
    return combine(sql, types.BOOLEAN, operands)


def all_of(terms: Sequence[Expr]) -> Expr:
    """AND. DuckDB may evaluate its operands in any order, but those of a CASE only in theirs."""
    equates = tuple(pair for term in terms for pair in term.equates)
    plain = " AND ".join(term.sql for term in terms)
    if not any(term.failures for term in terms):
        truth = " AND ".join(term.condition for term in terms)
        return replace(combine(f"({plain})", types.BOOLEAN, terms), truth=f"({truth})", equates=equates)
    truth = f"CASE {''.join(f'WHEN {t.condition} IS NOT TRUE THEN false ' for t in terms)}ELSE true END"
    # After a NULL, a later term can still make the whole false, but it mustn't fail.
    tried = " AND ".join(f"TRY({term.sql})" for term in terms)
    return replace(
        combine(f"CASE WHEN {truth} THEN true ELSE {tried} END", types.BOOLEAN, terms), truth=truth, equates=equates
    )


def any_of(terms: Sequence[Expr]) -> Expr:
    plain = f"({' OR '.join(term.sql for term in terms)})"
    if not any(term.failures for term in terms):
        return replace(combine(plain, types.BOOLEAN, terms), truth=f"({' OR '.join(t.condition for t in terms)})")
    found = "".join(f"WHEN {term.condition} THEN true " for term in terms)
    whole = combine(f"CASE {found}ELSE {plain} END", types.BOOLEAN, terms)
    return replace(whole, truth=f"CASE {found}ELSE false END")


def choose(conditions: Sequence[Expr], results: Sequence[Expr]) -> Expr:
    """CASE. The last of the results is the ELSE."""
    conditions, results = [boolean(condition) for condition in conditions], unify(results)
    whens = "".join(f"WHEN {c.condition} THEN {r.sql} " for c, r in zip(conditions, results, strict=False))
    return combine(f"CASE {whens}ELSE {results[-1].sql} END", results[0].type, [*conditions, *results])
