"""Warnings about joins: what runs, but is seldom what was meant."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from sqlglot import exp

from transform_core.errors import Place, Refused
from transform_core.expressions.conditions import all_of
from transform_core.expressions.expression import Expr, Slot
from transform_core.plan.binding.expression import RESOLVED
from transform_core.plan.binding.table_query import TableBinder
from transform_core.plan.derive_keys import is_unique
from transform_core.plan.relations import (
    Aggregate,
    Filter,
    Join,
    Project,
    Relation,
    SemiJoin,
    TableScan,
    Union,
    in_order,
)
from transform_core.syntax.source import Source, Span, span_of

_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod)
_HANDLE_NULL = {"COALESCE", "IFNULL", "NVL"}


def join_warnings(
    roots: Sequence[Relation], binder: TableBinder, source: Source, meant: Collection[Span] = ()
) -> list[Refused]:
    """`meant` are the joins that say that they multiply rows."""
    steps = in_order(roots)
    warnings = list(_null_arithmetic(binder.trees, _nullable(steps), source))
    conditions = _conditions_on_pairs(steps)
    for join in (step for step in steps if type(step) is Join and step in binder.joins):
        side = 0 if join.keeps_unmatched == (False, True) else 1
        at = binder.joins[join]
        # A comma says nothing of which side should be unique.
        is_written = at.args.get("on") or at.args.get("using")
        if join.keys and is_written and span_of(at) not in meant:
            keys = [pair[side] for pair in join.keys]
            if not is_unique(join.inputs[side], keys, conditions.get(join)):
                names = ", ".join(dict.fromkeys(slot.name for key in keys for slot in key.reads))
                cause = (
                    f"this join can multiply rows: its {('left', 'right')[side]} side may have several for one {names}."
                )
                way_out = "Aggregate that side first, or swap the sides. A join node can say `multiplies: true`."
                warnings.append(source.refuse(at, cause, way_out))
    return list({str(warning): warning for warning in warnings}.values())


def join_sources(
    roots: Sequence[Relation], binder: TableBinder, source: Source
) -> tuple[tuple[Place, frozenset[str], frozenset[str]], ...]:
    """Each join's place, and the ids of the tables that feed each side."""
    tables: dict[Relation, frozenset[str]] = {}
    for step in in_order(roots):
        own = frozenset([step.table.id] if isinstance(step, TableScan) else [])
        tables[step] = own.union(*(tables[inner] for inner in step.inputs))
    joins = (step for step in tables if isinstance(step, Join) and step in binder.joins)
    return tuple((source.place(binder.joins[j]), tables[j.inputs[0]], tables[j.inputs[1]]) for j in joins)


def _conditions_on_pairs(steps: Sequence[Relation]) -> dict[Relation, Expr]:
    """For each join, the rest of its ON and the WHERE of its SELECT."""
    joins: dict[Relation, Relation] = {}
    terms: dict[Relation, list[Expr]] = {}
    for step in steps:
        if isinstance(step, Join):
            joins[step], terms[step] = step, [step.condition] if step.condition else []
        elif isinstance(step, Filter) and step.inputs[0] in joins:
            joins[step] = joins[step.inputs[0]]
            terms[joins[step]].append(step.condition)
    return {join: all_of(own) for join, own in terms.items() if own}


def _nullable(steps: Sequence[Relation]) -> set[Slot]:
    """The columns that are NULL where an outer join found no match, unless a filter has since looked at that side."""
    sides: dict[Relation, dict[Slot, frozenset[object]]] = {}
    tested: set[Slot] = set()
    for step in steps:
        known = {slot: side for inner in step.inputs for slot, side in sides[inner].items()}
        match step:
            case Join() if not isinstance(step, SemiJoin):
                for number in (0, 1):
                    for slot in step.inputs[1 - number].slots if step.keeps_unmatched[number] else ():
                        known[slot] = known.get(slot, frozenset()) | {(step, number)}
            case Filter():
                seen = frozenset().union(*(known.get(slot, ()) for slot in step.condition.reads))
                # Only the slots' later copies are safe everywhere, but in one SELECT there are none.
                tested |= {slot for slot, side in known.items() if side <= seen}
                known = {slot: side - seen for slot, side in known.items() if side - seen}
            case Project() | Aggregate():
                values = step.values if isinstance(step, Project) else step.keys
                known = {
                    new: known[v.slot] for new, v in zip(step.slots, values, strict=False) if v.slot in known and v.slot
                }
            case Union():
                pairs = (pair for inner in step.inputs for pair in zip(step.slots, inner.slots, strict=True))
                known = {new: known[old] for new, old in pairs if old in known}
        sides[step] = known
    return {slot for known in sides.values() for slot in known} - tested


def _null_arithmetic(trees: Sequence[exp.Expr], nullable: set[Slot], source: Source) -> Iterator[Refused]:
    for tree in trees:
        for operation in tree.find_all(*_ARITHMETIC):
            for operand in (operation.this.unnest(), operation.expression.unnest()):
                slot = operand.meta.get(RESOLVED)
                if slot in nullable and not _is_guarded(operand, slot):
                    cause = f"{slot.name} is NULL where an outer join found no match, and so is arithmetic on it."
                    yield source.refuse(operand, cause, f"Write COALESCE({slot.name}, 0), if no match means zero.")


def _is_guarded(node: exp.Expr, slot: Slot) -> bool:
    while node.parent and not isinstance(node.parent, exp.Select):
        node = node.parent
        name = node.name.upper() if isinstance(node, exp.Anonymous) else ""
        tests = [branch.this for branch in node.args["ifs"]] if isinstance(node, exp.Case) else []
        tests += [node.this] if isinstance(node, exp.If) else node.expressions[:1] if name in ("IF", "IIF") else []
        is_tested = any(used.meta.get(RESOLVED) is slot for test in tests for used in test.find_all(exp.Column))
        if is_tested or name in _HANDLE_NULL or isinstance(node, exp.Join):
            return True
    return False
