"""A join: its equalities, its other conditions, and whether they bound time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from transform_core.expressions import conditions, functions
from transform_core.expressions.expression import NULL, Expr, Slot, read
from transform_core.plan.binding.asof import as_of
from transform_core.plan.binding.expression import ExpressionBinder
from transform_core.plan.binding.scope import Scope, Visible
from transform_core.plan.building import NewSlot, all_or_none
from transform_core.plan.find_time_ranges import find_time_ranges
from transform_core.plan.plan_lookups import as_lookup, refuse_lookup
from transform_core.plan.relations import Filter, Join, Project, Relation, SemiJoin
from transform_core.syntax.nesting import is_subquery
from transform_core.syntax.source import Source, placed

Side = tuple[Relation, list[Visible]]


def check_join(join: exp.Join, source: Source) -> None:
    if join.kind not in ("", "INNER", "OUTER", "CROSS", "SEMI", "ANTI") or join.method not in ("", "ASOF"):
        raise source.refuse(
            join, f"{join.method or join.kind} JOIN isn't supported in a transform.", "Use ON or USING."
        )
    if join.kind in ("SEMI", "ANTI") and (join.side not in ("", "LEFT") or join.method):
        cause = f"{join.kind} JOIN keeps rows of its left side, so it can't be {join.method or join.side}."
        raise source.refuse(join, cause, "Swap the sides.")
    # The parser takes a JOIN without a condition for a CROSS JOIN.
    is_implied = join.kind == "CROSS" and source.place(join).covered.upper().startswith("JOIN")
    if is_implied or (_is_bare(join) and (join.side or join.kind)):
        way_out = "Add ON or USING, or write CROSS JOIN for every pair of rows."
        raise source.refuse(join, "this join has no condition.", way_out)
    earlier = join.parent.args["joins"][: join.index] if join.parent else []
    if join.side in ("RIGHT", "FULL") and any(_is_bare(j) and not j.this.find(exp.Unnest) for j in earlier):
        cause = f"after a comma, it is unclear what the left side of this {join.side} JOIN is."
        raise source.refuse(join, cause, "Write CROSS JOIN for the comma, or use a subquery.")


def _is_bare(join: exp.Join) -> bool:
    return not (join.args.get("on") or join.args.get("using") or join.kind == "CROSS")


def bind_join(
    node: exp.Join,
    left: Side,
    right: Side,
    binder: ExpressionBinder,
    given_keys: Sequence[tuple[Expr, Expr]],
    source: Source,
    new_slot: NewSlot,
) -> Side:
    if clash := {c.table.lower() for c in left[1]} & {c.table.lower() for c in right[1]} - {""}:
        raise source.refuse(node.this, f"both sides of the join are named {min(clash)}.", "Give each an alias.")
    shared = [_shared(name, left, right, source) for name in node.args.get("using") or []]
    on = node.args.get("on")
    terms = terms_of(on) if on else []
    sides = set(left[0].slots), set(right[0].slots)
    # A plain equality is key enough, and stored state is laid out by that alone.
    keys, others = _split(terms, binder, sides, source, exp.EQ)
    if node.method or not (keys or shared):
        keys, others = _split(terms, binder, sides, source, exp.EQ, exp.NullSafeEQ)
    keys = [*given_keys, *keys, *(pair for _, pair in shared)]
    if node.method and shared:
        ours, theirs = keys.pop()
        others.append(conditions.compare(ours, ">=", theirs))

    keeps, condition = (node.side in ("LEFT", "FULL"), node.side in ("RIGHT", "FULL")), all_or_none(others)
    slots, inputs = (*left[0].slots, *right[0].slots), (left[0], right[0])
    ranges = find_time_ranges(list(map(binder.condition, terms)), *inputs)
    join = Join(slots, inputs, tuple(keys), keeps, condition if any(keeps) else None, None, ranges=ranges)
    relation: Relation
    with placed(source, node):
        if node.method or node.kind in ("SEMI", "ANTI"):
            refuse_lookup(join, node.method or node.kind)
        if node.kind in ("SEMI", "ANTI"):
            anti = node.kind == "ANTI"
            return SemiJoin(
                left[0].slots, inputs, join.keys, (False, False), condition, None, anti, ranges=ranges
            ), left[1]
        relation = as_of(join, others, new_slot) if node.method else as_lookup(join)
    if condition and on and not any(keeps) and not node.method:
        relation = Filter(slots, (relation,), condition, source.place(on.unnest()).covered)
    columns = [*left[1], *right[1]]
    return _merge(relation, columns, shared, new_slot) if shared else (relation, columns)


def terms_of(condition: exp.Expr) -> list[exp.Expr]:
    """The operands of AND, however they are bracketed."""
    terms, pending = [], [condition]
    while pending:
        term = pending.pop()
        if isinstance(term, exp.And | exp.Paren):
            pending += [term.this] if isinstance(term, exp.Paren) else [term.expression, term.this]
        else:
            terms.append(term)
    return terms


def _split(
    terms: Sequence[exp.Expr],
    binder: ExpressionBinder,
    sides: tuple[set[Slot], set[Slot]],
    source: Source,
    *equalities: type[exp.Expr],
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
        is_equality = isinstance(term, equalities) and not is_subquery(term)
        operands = [binder.bind(term.this), binder.bind(term.expression)] if is_equality else []
        if {side_of(operand) for operand in operands} != {0, 1}:
            others.append(condition)
            continue
        with placed(source, term):
            first, second = conditions.comparable(sorted(operands, key=lambda operand: side_of(operand) or 0))
        if isinstance(term, exp.NullSafeEQ):
            first, second = conditions.null_safe(first), conditions.null_safe(second)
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
    new_slot: NewSlot,
) -> Side:
    """USING shows each shared column once, in the left one's place."""
    slots, values = list(relation.slots), [read(slot) for slot in relation.slots]
    for originals, pair in shared:
        values.append(functions.call("COALESCE", pair).knowing(either=pair))
        slots.append(new_slot(originals[0].name, values[-1].type))
        place = next(index for index, column in enumerate(columns) if column.slot is originals[0])
        columns = [replace(column, qualified=True) if column.slot in originals else column for column in columns]
        columns.insert(place, Visible("", slots[-1]))
    return Project(tuple(slots), (relation,), tuple(values)), columns
