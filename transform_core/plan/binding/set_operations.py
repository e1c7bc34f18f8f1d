"""UNION, EXCEPT and INTERSECT: their branches' columns are matched, and given one type."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from sqlglot import exp

from transform_core.errors import Refused
from transform_core.expressions.coercion import unify
from transform_core.expressions.expression import NULL
from transform_core.plan.binding.select_list import Item, Selection, check_names_differ
from transform_core.plan.relations import SetOperation, Union
from transform_core.syntax.source import Source, placed
from transform_core.types import Kind

if TYPE_CHECKING:
    from transform_core.plan.binding.query import Ctes, QueryBinder


def bind_set_operation(node: exp.SetOperation, ctes: Ctes, binder: QueryBinder) -> Selection:
    # A run of branches joined in the same way is one step. Earlier ones matter only if they drop duplicates.
    nodes, first = [node.expression], node.this
    while isinstance(first, exp.Union) and isinstance(node, exp.Union) and _continues(first, node):
        nodes.append(first.expression)
        first = first.this
    nodes = [first, *reversed(nodes)]
    branches = [binder.query(branch, ctes) for branch in nodes]
    if node.args.get("by_name"):
        for branch in branches:
            check_names_differ(branch.items, binder.source)
        branches = _align_by_name(branches)
    for branch, at in zip(branches, nodes, strict=True):
        if len(branch.items) != len(branches[0].items):
            cause = f"this branch has {len(branch.items)} columns, and the first has {len(branches[0].items)}."
            raise binder.source.refuse(at, cause, "Fill the gaps with NULL, or use UNION BY NAME.")
    columns = [_one_type(items, binder.source) for items in zip(*(branch.items for branch in branches), strict=True)]
    inputs = tuple(
        binder.project(Selection(branch.input, items))
        for branch, items in zip(branches, zip(*columns, strict=True), strict=True)
    )
    slots = tuple(binder.slot(slot.name, slot.type) for slot in inputs[0].slots)
    distinct = bool(node.args.get("distinct"))
    if isinstance(node, exp.Union):
        return branches[0].read_from(Union(slots, inputs, distinct))
    return branches[0].read_from(SetOperation(slots, inputs, f"{node.key.upper()}{'' if distinct else ' ALL'}"))


def _one_type(items: Sequence[Item], source: Source) -> list[Item]:
    odd = next((item for item in items if item.value.kind not in (items[0].value.kind, Kind.NULL)), items[-1])
    with placed(source, odd.node):
        try:
            values = unify([item.value for item in items])
        except Refused as error:
            raise Refused(f"in the UNION's column {items[0].name}, {error.cause}", error.way_out) from None
    return [replace(item, value=value) for item, value in zip(items, values, strict=True)]


def _continues(earlier: exp.Union, union: exp.Union) -> bool:
    same_matching = bool(earlier.args.get("by_name")) == bool(union.args.get("by_name"))
    limited = earlier.args.get("limit") or earlier.args.get("offset")
    return same_matching and not limited and bool(union.args.get("distinct") or not earlier.args.get("distinct"))


def _align_by_name(branches: Sequence[Selection]) -> list[Selection]:
    firsts: dict[str, Item] = {}
    for item in (item for branch in branches for item in branch.items):
        firsts.setdefault(item.name.lower(), item)
    aligned = []
    for branch in branches:
        own = {item.name.lower(): item for item in branch.items}
        items = tuple(own.get(name, replace(first, value=NULL)) for name, first in firsts.items())
        aligned.append(Selection(branch.input, items))
    return aligned
