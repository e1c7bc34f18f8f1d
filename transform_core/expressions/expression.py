"""A typed expression, already written in DuckDB's SQL."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from xxhash import xxh3_64_hexdigest

from transform_core import types
from transform_core.errors import Refused
from transform_core.expressions.notes import Note
from transform_core.sql.engine import Engine, EvaluationError
from transform_core.types import Kind, Type, quote_name, quote_text

_SHORT = 80
# Text that a user wrote has its quotes doubled, so only SECRET() gives this.
_SECRET = re.compile(r"weir_secret\('(\w+)'\)")


@dataclass(frozen=True, eq=False)
class Slot:
    """A column inside a plan. `id` is its name in the generated SQL, and `name` is the user's."""

    id: str
    name: str
    type: Type


@dataclass(frozen=True)
class Failure:
    """A way in which an expression can fail on a row. `text` is the user's SQL for the part that does."""

    cause: str
    text: str = ""


@dataclass(frozen=True)
class Expr:
    sql: str
    type: Type
    reads: tuple[Slot, ...] = ()
    failures: tuple[Failure, ...] = ()
    literal: str | int | None = None
    # A cheaper form of a condition, for where only "true or not" matters.
    truth: str | None = None
    # For proving that keys can't collide: the values whose texts, one after another, make this one.
    parts: tuple[Expr, ...] = ()
    # Whether the parts are kept apart, so that each can be recovered.
    escaped: bool = False
    # For incremental runs: a time that this one is never after, and values that it determines unless it is NULL.
    floor_of: Expr | None = None
    determines: tuple[Expr, ...] = ()
    # Of a condition: the pairs that are equal wherever it is true.
    equates: tuple[tuple[Expr, Expr], ...] = ()
    # Of a time that was read from text: SQL for whether it is a local time, for as long as that can be told.
    is_local: str | None = None
    notes: tuple[Note, ...] = ()

    @property
    def kind(self) -> Kind:
        return self.type.kind

    @property
    def condition(self) -> str:
        return self.truth or self.sql

    @property
    def slot(self) -> Slot | None:
        """The column that this is, if it is just that."""
        return self.reads[0] if self.reads and self.sql == self.reads[0].id else None

    def made_of(self, *parts: Expr, escaped: bool = False) -> Expr:
        return replace(self, parts=parts, escaped=escaped)

    def noting(self, *notes: Note) -> Expr:
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes)))) if notes else self

    def standing_for(self, sql: str, type_: Type | None = None) -> Expr:
        """A plain expression of this one's type: a name it is bound to, or a part of it."""
        return Expr(sql, type_ or self.type)


NULL = Expr("NULL", types.NULL)
# Evaluating this is an error. DuckDB's own error() can't stand inside TRY.
FAIL = "CAST(CAST('!' AS INT) AS {})"


def read(slot: Slot) -> Expr:
    return Expr(slot.id, slot.type, reads=(slot,))


def text(value: str) -> Expr:
    return Expr(f"CAST({quote_text(value)} AS VARCHAR)", types.VARCHAR, literal=value)


def secret(name: str) -> Expr:
    return Expr(f"weir_secret({quote_text(name)})", types.VARCHAR)


def is_secret(value: Expr) -> bool:
    return bool(_SECRET.fullmatch(value.sql))


def secrets_of(value: Expr) -> list[str]:
    """Their names. The compiler evaluates no constant that has one, or an error could tell of its value."""
    return _SECRET.findall(value.sql)


def combine(sql: str, type_: Type, operands: Sequence[Expr], fails: str = "") -> Expr:
    """An expression built from others: it reads what they read, and fails where they do."""
    reads = dict.fromkeys(slot for operand in operands for slot in operand.reads)
    failures = dict.fromkeys(failure for operand in operands for failure in operand.failures)
    notes = tuple(dict.fromkeys(note for operand in operands for note in operand.notes))
    return Expr(sql, type_, tuple(reads), (*failures, Failure(fails)) if fails else tuple(failures), notes=notes)


def share(sql: str, body: Callable[[str], str]) -> str:
    """Lets `body` use a value several times, without the text doubling at each level of nesting."""
    if len(sql) <= _SHORT:
        return body(sql)
    name = variable(sql)
    return f"list_transform([{sql}], lambda {name}: {body(name)})[1]"


def variable(sql: str) -> str:
    """A lambda parameter's name that no enclosing lambda made from other SQL uses."""
    # The same in every process, since a batch run compares its variables' SQL with the last run's.
    return f"v{xxh3_64_hexdigest(sql.encode(errors='replace'))[:12]}"


def derive(operand: Expr, body: Callable[[Expr], Expr], shared: bool = True) -> Expr:
    """`body` applied to the operand, which it may mention more than once if `shared`."""
    results: list[Expr] = []

    def write(sql: str) -> str:
        results.append(body(operand.standing_for(sql)))
        return results[0].sql

    sql = share(operand.sql, write) if shared else write(operand.sql)
    return combine(sql, results[0].type, [operand, results[0]])


def eagerly(operands: Sequence[Expr], write: Callable[[Sequence[Expr]], str], first: int = 0) -> str:
    """What `write` makes of the operands, with every one that can fail evaluated. `write` starts with the `first`.

    DuckDB skips a call's later operands when an earlier one is NULL throughout the rows at hand, so whether a
    row failed would depend on its neighbours. It skips no field of a struct.
    """
    varying = [index for index, operand in enumerate(operands) if operand.literal is None and operand.kind != Kind.NULL]
    if len(varying) < 2 or not any(operands[index].failures for index in varying if index != first):
        return write(operands)
    names = list(operands)
    for index in varying:
        names[index] = operands[index].standing_for(f"struct_extract(operands, 'o{index}')")
    fields = ", ".join(f"o{index} := {operands[index].sql}" for index in varying)
    return f"list_transform([struct_pack({fields})], lambda operands: {write(names)})[1]"


def apply(template: str, operands: Sequence[Expr], type_: Type, fails: str = "") -> Expr:
    """Fills `{0}`, `{1}`, … in with the operands."""

    def fill(values: Sequence[Expr], done: tuple[str, ...] = ()) -> str:
        if len(done) == len(values):
            return template.format(*done)
        operand = values[len(done)]
        if operand.literal is None and template.count(f"{{{len(done)}}}") > 1:
            return share(operand.sql, lambda name: fill(values, (*done, name)))
        return fill(values, (*done, operand.sql))

    first = min(range(len(operands)), key=lambda index: template.find(f"{{{index}}}"), default=0)
    return combine(eagerly(operands, fill, first), type_, operands, fails)


def in_template(value: str) -> str:
    """SQL for a text, that can stand in a template for `apply`."""
    return quote_text(value).replace("{", "{{").replace("}", "}}")


def sql_type(type_: Type) -> str:
    """DuckDB's name for a type. JSON stays text there, so that nothing rewrites its numbers."""
    match type_.kind:
        case Kind.JSON | Kind.NULL:
            return "VARCHAR"
        case Kind.ARRAY:
            return f"{sql_type(type_.item)}[]"
        case Kind.STRUCT:
            return f"STRUCT({', '.join(f'{quote_name(f.name)} {sql_type(f.type)}' for f in type_.fields)})"
    return str(type_)


@lru_cache(maxsize=4096)
def _error_of(sql: str) -> str | None:
    try:
        Engine().run(f"SELECT ({sql}) IS NULL")
    except EvaluationError as error:
        return str(error)
    return None


def is_valid(sql: str) -> bool:
    """Whether a constant can be evaluated."""
    return _error_of(sql) is None


def holds(condition: str) -> bool:
    """Whether a constant condition is true."""
    return is_valid(f"CASE WHEN {condition} THEN 1 ELSE {FAIL.format('INT')} END")


def probe(sql: str, complaint: str, way_out: str = "") -> None:
    """Evaluates a constant now, so that a mistake in it is refused rather than failing on every record."""
    if error := _error_of(sql):
        raise Refused(f"{complaint} ({error}).", way_out)
