"""Comparisons and logic. An expression never fails on a row that an earlier condition excluded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from transform_core import types
from transform_core.errors import Refused
from transform_core.expressions.coercion import unify, widen
from transform_core.expressions.expression import Expr, Operation, apply, as_test, placeholders, splice
from transform_core.types import Kind


class And(Expr):
    """DuckDB may evaluate the operands of AND in any order, but those of a CASE only in theirs."""

    def _write(self) -> str:
        if not self.failures:
            return f"({' AND '.join(term.sql for term in self.operands)})"
        # After a NULL, a later term can still make the whole false, but it mustn't fail.
        tried = " AND ".join(f"TRY({term.sql})" for term in self.operands)
        return f"CASE WHEN {self.truth} THEN true ELSE {tried} END"

    def _write_truth(self) -> str:
        if not self.failures:
            return f"({' AND '.join(term.condition for term in self.operands)})"
        excluded = "".join(f"WHEN {term.condition} IS NOT TRUE THEN false " for term in self.operands)
        return f"CASE {excluded}ELSE true END"

    def _equates(self) -> tuple[tuple[Expr, Expr], ...]:
        return tuple(pair for term in self.operands for pair in term.equates)


class Or(Expr):
    """No term is evaluated after one that is true, if any can fail."""

    def _write(self) -> str:
        plain = f"({' OR '.join(term.sql for term in self.operands)})"
        return self._first_true(otherwise=plain) if self.failures else plain

    def _write_truth(self) -> str:
        if self.failures:
            return self._first_true(otherwise="false")
        return f"({' OR '.join(term.condition for term in self.operands)})"

    def _first_true(self, otherwise: str) -> str:
        return f"CASE {''.join(f'WHEN {term.condition} THEN true ' for term in self.operands)}ELSE {otherwise} END"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Operation):
    """Its operands have one type. BETWEEN has three."""

    operator: str


class NullSafe(Expr):
    """One side of a join's key under IS NOT DISTINCT FROM. It is never NULL, so NULL can equal NULL."""

    def _write(self) -> str:
        return f"struct_pack(v := {self.operands[0].sql})"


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
    operands = tuple(comparable([left, right]))
    comparison = Comparison(f"({{0}} {operator} {{1}})", operator, type=types.BOOLEAN, operands=operands)
    return comparison.knowing(equal=(left, right)) if operator == "=" else comparison


def between(value: Expr, least: Expr, most: Expr) -> Expr:
    operands = tuple(comparable([value, least, most]))
    return Comparison("({0} BETWEEN {1} AND {2})", "BETWEEN", type=types.BOOLEAN, operands=operands)


def null_safe(value: Expr) -> Expr:
    type_ = types.struct((types.Column(name="v", type=value.type),))
    return NullSafe(type=type_, operands=(value,)).made_of(value, escaped=True)


def negated(condition: Expr) -> Expr:
    return apply("(NOT {0})", [condition], types.BOOLEAN)


def tested(value: Expr, test: str) -> Expr:
    """The test is one such as IS NULL, or IS NOT TRUE."""
    return apply(f"({{0}} {test})", [value], types.BOOLEAN)


def conjuncts(condition: Expr) -> list[Expr]:
    """The operands of AND, however they are bracketed."""
    if not isinstance(condition, And):
        return [condition]
    return [term for operand in condition.operands for term in conjuncts(operand)]


def among(value: Expr, choices: Sequence[Expr]) -> Expr:
    if not choices:
        raise Refused("IN needs at least one value.")
    return apply(f"({{0}} IN ({placeholders(len(choices), first=1)}))", comparable([value, *choices]), types.BOOLEAN)


def all_of(terms: Sequence[Expr]) -> Expr:
    return And(type=types.BOOLEAN, operands=tuple(terms))


def any_of(terms: Sequence[Expr]) -> Expr:
    return Or(type=types.BOOLEAN, operands=tuple(terms))


def choose(conditions: Sequence[Expr], results: Sequence[Expr]) -> Expr:
    """CASE. The last of the results is the ELSE."""
    tests, results = [as_test(boolean(condition)) for condition in conditions], unify(results)
    whens = "".join(f"WHEN {{{number}}} THEN {{{len(tests) + number}}} " for number in range(len(tests)))
    return splice(f"CASE {whens}ELSE {{{2 * len(tests)}}} END", [*tests, *results], results[0].type)
