"""A select list: its stars, aliases and column names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from transform_core.errors import UnknownColumn, nearest
from transform_core.expressions import nested
from transform_core.expressions.expression import Expr, read
from transform_core.plan.binding.expression import ExpressionBinder
from transform_core.plan.binding.scope import Scope
from transform_core.plan.relations import Relation
from transform_core.syntax.nesting import is_subquery
from transform_core.syntax.source import Source, placed
from transform_core.types import Kind


@dataclass(frozen=True)
class Item:
    """One column of a result. `name` is empty if the statement gives it none."""

    name: str
    value: Expr
    node: exp.Expr


@dataclass(frozen=True)
class Selection:
    """A select list over its input, before it becomes a step: its items may still be converted."""

    input: Relation
    items: tuple[Item, ...]

    @classmethod
    def of(cls, relation: Relation, node: exp.Expr) -> Selection:
        """All its columns."""
        return cls(relation, tuple(Item(slot.name, read(slot), node) for slot in relation.slots))

    def read_from(self, relation: Relation) -> Selection:
        """Its items as the columns of another relation, by position."""
        pairs = zip(self.items, relation.slots, strict=True)
        return Selection(relation, tuple(Item(item.name, read(slot), item.node) for item, slot in pairs))


def bind_select_list(select: exp.Select, source: Source, scope: Scope, known: dict[int, Expr]) -> list[Item]:
    """Also adds the list's aliases to the scope."""
    binder = ExpressionBinder(source, scope, known)
    items: list[Item] = []
    for node in select.expressions:
        if isinstance(node, exp.Star) or (isinstance(node, exp.Column) and node.is_star):
            items += _star(node, source, scope, binder)
            continue
        value = binder.bind(node.unalias())
        items.append(Item(node.alias or _name(node, value), value, node))
        if node.alias:
            scope.aliases[node.alias.lower()] = value
    if not items:
        raise source.refuse(select, "this SELECT has no columns.")
    return items


def check_names_differ(items: Sequence[Item], source: Source) -> None:
    """Where columns are known by name, each needs one of its own."""
    seen = set()
    for item in items:
        if not item.name:
            raise source.refuse(item.node, "this column has no name.", "Give it one with AS.")
        if item.name.lower() in seen:
            raise source.refuse(item.node, f"two columns are named {item.name}.", "Rename one with AS.")
        seen.add(item.name.lower())


def _name(node: exp.Expr, value: Expr) -> str:
    """A column or field keeps its declared spelling."""
    node = node if is_subquery(node) else node.unnest()
    if not isinstance(node, exp.Column | exp.Dot):
        return ""
    spellings = [slot.name for slot in value.reads]
    spellings += [field.name for slot in value.reads for part in slot.type.walk() for field in part.fields]
    return next((spelling for spelling in spellings if spelling.lower() == node.name.lower()), node.name)


def _star(node: exp.Expr, source: Source, scope: Scope, binder: ExpressionBinder) -> list[Item]:
    star, table = (node.this, node.table) if isinstance(node, exp.Column) else (node, "")
    columns = [(slot.name, read(slot)) for slot in scope.star(table)]
    if not columns and isinstance(node, exp.Column):
        with placed(source, node):
            value, fields = scope.resolve([part.name for part in node.parts[:-1]])
            for name in fields:
                value = nested.field(value, name)
        if value.kind != Kind.STRUCT:
            raise source.refuse(node, f"{value.type} has no fields to select.")
        columns = [(field.name, nested.field(value, field.name)) for field in value.type.fields]

    names = [name for name, _ in columns]

    def existing(name: str, at: exp.Expr) -> str:
        if name.lower() not in map(str.lower, names):
            raise UnknownColumn(name, f"there is no column {name}.", nearest(name, names), source.place(at))
        return name.lower()

    for clause, kind in (("except_", exp.Column), ("replace", exp.Alias), ("rename", exp.Alias)):
        for entry in star.args.get(clause) or []:
            if not isinstance(entry, kind) or (clause == "rename" and not isinstance(entry.this, exp.Column)):
                way_out = "Write * EXCLUDE (a) REPLACE (b + 1 AS b) RENAME (c AS d)."
                raise source.refuse(entry, "this can't follow a *.", way_out)
    dropped = {(existing(c.name, c), c.text("table")) for c in star.args.get("except_") or []}
    replaced = {existing(a.alias, a): binder.bind(a.this) for a in star.args.get("replace") or []}
    renamed = {existing(a.this.name, a): a.alias for a in star.args.get("rename") or []}

    def is_dropped(name: str, value: Expr) -> bool:
        return any(name.lower() == n and (not t or value.reads[0] in scope.star(t)) for n, t in dropped)

    return [
        Item(renamed.get(name.lower(), name), replaced.get(name.lower(), value), node)
        for name, value in columns
        if not is_dropped(name, value)
    ]
