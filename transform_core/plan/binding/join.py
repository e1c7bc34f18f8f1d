"""A join: its equalities, its other conditions, and whether they bound time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlglot import exp

from transform_core.expressions import conditions, functions
from transform_core.expressions.expression import NULL, Expr, Slot, read
from transform_core.plan.binding.expression import ExpressionBinder
from transform_core.plan.binding.interval_bound import find_interval_bound
from transform_core.plan.binding.scope import Scope, Visible
from transform_core.plan.plan_lookups import as_lookup
from transform_core.plan.relations import Filter, Join, LookupScan, Project, Relation, SemiJoin
from transform_core.syntax.source import Source, placed
from transform_core.types import Type

Side = tuple[Relation, list[Visible]]


def bind_join(
    node: exp.Join, left: Side, right: Side, source: Source, new_slot: Callable[[str, Type], Slot], streams: bool = True
) -> Side:
    """Tables need no equality, have no window, and can also be joined with SEMI and ANTI."""
    if node.kind not in ("", "INNER", "OUTER", "CROSS", *(() if streams else ("SEMI", "ANTI"))):
        way_out = "Use LEFT JOIN, and test the other side's key for NULL."
        raise source.refuse(node, f"{node.kind} JOIN isn't supported in a transform.", way_out)
    if clash := {c.table.lower() for c in left[1]} & {c.table.lower() for c in right[1]} - {""}:
        raise source.refuse(node.this, f"both sides of the join are named {min(clash)}.", "Give each an alias.")
    columns = [*left[1], *right[1]]
    binder = ExpressionBinder(source, Scope(columns))
    shared = [_shared(name, left, right, source) for name in node.args.get("using") or []]
    on = node.args["on"].unnest() if node.args.get("on") else None
    terms = terms_of(on) if on else []
    keys, others = _split(terms, binder, (set(left[0].slots), set(right[0].slots)), source)
    keys += [pair for _, pair in shared]
    if streams and not keys:
        way_out = "Write JOIN … ON a.x = b.y, with any other conditions after AND."
        raise source.refuse(node, "a join on a stream needs an equality between its sides.", way_out)

    keeps = (node.side in ("LEFT", "FULL"), node.side in ("RIGHT", "FULL"))
    condition = conditions.all_of(others) if others else None
    window = (
        find_interval_bound(terms, binder, left[0], right[0])
        if streams and not any(isinstance(s[0], LookupScan) for s in (left, right))
        else None
    )
    slots, inputs = (*left[0].slots, *right[0].slots), (left[0], right[0])
    if node.kind in ("SEMI", "ANTI"):
        return SemiJoin(left[0].slots, inputs, tuple(keys), keeps, condition, None, anti=node.kind == "ANTI"), left[1]
    with placed(source, node):
        relation: Relation = as_lookup(
            Join(slots, inputs, tuple(keys), keeps, condition if any(keeps) else None, window)
        )
    if condition and on and not any(keeps):
        relation = Filter(slots, (relation,), condition, source.place(on).covered)
    return _merge(relation, columns, shared, new_slot) if shared else (relation, columns)


def terms_of(condition: exp.Expr) -> list[exp.Expr]:
    """The operands of AND, however they are bracketed."""
    if not isinstance(condition, exp.And):
        return [condition]
    return [term for operand in condition.flatten() for term in terms_of(operand)]


def _split(
    terms: Sequence[exp.Expr], binder: ExpressionBinder, sides: tuple[set[Slot], set[Slot]], source: Source
) -> tuple[list[tuple[Expr, Expr]], list[Expr]]:
    """The equalities between the sides, as (left, right), and the other conditions."""

    def side_of(value: Expr) -> int | None:
        return next((index for index, side in enumerate(sides) if value.reads and set(value.reads) <= side), None)

    def guarded(key: Expr) -> Expr:
        # A key is computed before any pair exists, so the earlier conditions on its side must guard it here.
        guards = [other for other in others if side_of(other) == side_of(key)]
        return conditions.choose([conditions.all_of(guards)], [key, NULL]) if guards and key.failures else key

    keys: list[tuple[Expr, Expr]] = []
    others: list[Expr] = []
    for term in terms:
        condition = binder.condition(term)
        operands = [binder.bind(term.this), binder.bind(term.expression)] if isinstance(term, exp.EQ) else []
        if {side_of(operand) for operand in operands} != {0, 1}:
            others.append(condition)
            continue
        with placed(source, term):
            first, second = conditions.comparable(sorted(operands, key=lambda operand: side_of(operand) or 0))
        keys.append((guarded(binder.attribute(first, term)), guarded(binder.attribute(second, term))))
    return keys, others


def _shared(name: exp.Expr, left: Side, right: Side, source: Source) -> tuple[list[Slot], tuple[Expr, Expr]]:
    """A column in USING: its slot on each side, and the two as a key."""
    with placed(source, name):
        values = [Scope(columns).resolve([name.name])[0] for _, columns in (left, right)]
        first, second = conditions.comparable(values)
    return [value.reads[0] for value in values], (first, second)


def _merge(
    relation: Relation,
    columns: list[Visible],
    shared: Sequence[tuple[list[Slot], tuple[Expr, Expr]]],
    new_slot: Callable[[str, Type], Slot],
) -> Side:
    """USING shows each shared column once, in the left one's place."""
    slots, values = list(relation.slots), [read(slot) for slot in relation.slots]
    for originals, pair in shared:
        values.append(functions.call("COALESCE", pair))
        slots.append(new_slot(originals[0].name, values[-1].type))
        place = next(index for index, column in enumerate(columns) if column.slot is originals[0])
        columns = [replace(column, qualified=True) if column.slot in originals else column for column in columns]
        columns.insert(place, Visible("", slots[-1]))
    return Project(tuple(slots), (relation,), tuple(values)), columns
