"""A SELECT's aggregates and windows. Each becomes a column, which the expressions around it then read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from sqlglot import exp

from transform_core.errors import Refused
from transform_core.expressions.conditions import comparable
from transform_core.expressions.expression import Expr, Slot, read
from transform_core.plan.binding import windows
from transform_core.plan.binding.aggregates import Measure, bind_aggregate, is_aggregate
from transform_core.plan.binding.expression import ExpressionBinder
from transform_core.plan.binding.scope import Scope
from transform_core.plan.binding.select_list import bind_select_list
from transform_core.plan.relations import Aggregate, Call, OverWindow, Relation, ties_of
from transform_core.syntax.source import Source, placed
from transform_core.types import Type


def later_clauses(select: exp.Select) -> list[exp.Expr]:
    """The parts that are evaluated after grouping."""
    clauses = (select.args.get(name) for name in ("having", "qualify", "order"))
    return [*select.expressions, *filter(None, clauses), *(select.args.get("windows") or [])]


def aggregates_in(select: exp.Select) -> list[exp.Expr]:
    return aggregates_among(later_clauses(select))


def aggregates_among(trees: Sequence[exp.Expr]) -> list[exp.Expr]:
    """Those that group rows, unlike one with OVER."""
    return [node for tree in trees for node in tree.walk(prune=_groups) if _groups(node)]


def windows_in(select: exp.Select) -> list[exp.Window]:
    return [node for clause in later_clauses(select) for node in clause.find_all(exp.Window) if node.args.get("over")]


def _groups(node: exp.Expr) -> bool:
    whole = node.parent if isinstance(node.parent, exp.Filter) and node.arg_key == "this" else node
    return is_aggregate(node) and not (isinstance(whole.parent, exp.Window) and whole.arg_key == "this")


class Grouping:
    def __init__(self, select: exp.Select, source: Source, scope: Scope, new_slot: Callable[[str, Type], Slot]) -> None:
        self._select = select
        self._source = source
        self._scope = scope
        self._new_slot = new_slot
        self.known: dict[int, Expr] = {}
        self.binder = ExpressionBinder(source, scope, self.known)
        self._check_nesting()
        self._offer_aliases()

    def aggregate(self, relation: Relation) -> Relation:
        select, found = self._select, aggregates_in(self._select)
        if not (found or select.args.get("group") or select.args.get("having")):
            return relation
        keys: dict[str, tuple[Expr, Slot]] = {}
        by_shape: dict[object, Expr] = {}
        for node, key_value in self._keys():
            with placed(self._source, node):
                (value,) = comparable([key_value])
            # A column keeps its slot, so that its name goes on resolving.
            slot = value.slot or self._new_slot(self._source.place(node).covered, value.type)
            by_shape[_shape(node, self._scope)] = _read_as(keys.setdefault(value.sql, (value, slot))[1], value.type)
        calls, slots = self._measure(found, lambda node: bind_aggregate(node, self.binder))
        for clause in later_clauses(select):
            for node in clause.walk(prune=lambda inner: id(inner) in self.known):
                is_value = not isinstance(node, exp.Identifier) and node.find(exp.Column)
                key = by_shape.get(_shape(node, self._scope)) if is_value else None
                if key and not (isinstance(node, exp.Column) and key.slot in relation.slots):
                    self.known[id(node)] = key
        self._offer_aliases()
        own = (*(slot for _, slot in keys.values()), *slots)
        return Aggregate(own, (relation,), tuple(value for value, _ in keys.values()), calls)

    def window(self, before: Relation) -> Callable[[Relation], Relation]:
        """Binds the windows now, and gives a way to put their step over a relation with the same slots."""
        named = {window.name.lower(): window for window in self._select.args.get("windows") or []}
        found = windows_in(self._select)
        calls, slots = self._measure(found, lambda node: windows.bind_window(node, self.binder, named))
        for call in calls:
            self.require_grouped(call.operands, before, found[0])
        # The select list is next, where an item sees only those before it.
        self._scope.aliases.clear()
        return lambda relation: (
            OverWindow((*relation.slots, *slots), (relation,), calls, ties_of(relation)) if calls else relation
        )

    def require_grouped(self, values: Sequence[Expr], relation: Relation, node: exp.Expr) -> None:
        for slot in (slot for value in values for slot in value.reads if slot not in relation.slots):
            if slot.name:
                cause = f"{slot.name} is neither grouped by nor inside an aggregate."
                raise self._source.refuse(node, cause, "Group by it too, or wrap it in MIN or MAX.")
            raise self._source.refuse(
                node, "a window function's result can't be used yet here.", "Filter on it with QUALIFY."
            )

    def _measure(self, nodes: Sequence[exp.Expr], bind: Callable[..., Measure]) -> tuple[tuple[Call, ...], list[Slot]]:
        slots: dict[tuple[str, ...], tuple[Call, Slot]] = {}
        for node in nodes:
            with placed(self._source, node):
                measure = bind(node)
                results = []
                for call in measure.calls:
                    written = (call.template, *(operand.sql for operand in call.operands))
                    _, slot = slots.setdefault(written, (call, self._new_slot("", call.type)))
                    results.append(_read_as(slot, call.type))
                self.known[id(node)] = self.binder.attribute(measure.finish(*results), node)
        return tuple(call for call, _ in slots.values()), [slot for _, slot in slots.values()]

    def _offer_aliases(self) -> None:
        """Lets the clauses before the select list use those of its items that can be computed by now."""
        self._scope.aliases.clear()
        for item in self._select.expressions:
            with suppress(Refused):
                if item.alias:
                    self._scope.aliases[item.alias.lower()] = self.binder.bind(item.unalias())

    def _keys(self) -> Iterator[tuple[exp.Expr, Expr]]:
        group = self._select.args.get("group")
        for item in self._select.expressions if group and group.args.get("all") else []:
            if item.is_star:
                columns = bind_select_list(exp.Select(expressions=[item.copy()]), self._source, self._scope, {})
                yield from ((item, column.value) for column in columns)
                continue
            # What can't be bound yet needs an aggregate or a window, or is refused with the select list.
            with suppress(Refused):
                if (value := self.binder.bind(item.unalias())).reads:
                    yield item.unalias(), value
        for key in self._listed_keys():
            if any(map(is_aggregate, key.walk())):
                raise self._source.refuse(key, "an aggregate can't be grouped by.", "Compute it first, in a CTE.")
            yield key, self.binder.bind(key)

    def _listed_keys(self) -> Iterator[exp.Expr]:
        """With positions and aliases replaced by the select list's expressions."""
        group, items = self._select.args.get("group"), self._select.expressions
        aliases = {item.alias.lower(): item.unalias() for item in items if item.alias}
        columns = {column.slot.name.lower() for column in self._scope.columns}
        for key in group.expressions if group else []:
            if key.is_int:
                yield self.item_at(key).unalias()
            elif isinstance(key, exp.Column) and not key.table and key.name.lower() not in columns:
                yield aliases.get(key.name.lower(), key)
            else:
                yield key

    def item_at(self, position: exp.Expr) -> exp.Expr:
        items = self._select.expressions
        if not 1 <= int(position.to_py()) <= len(items) or any(item.is_star for item in items):
            raise self._source.refuse(
                position, "this isn't the position of a column that is written out in the select list."
            )
        item: exp.Expr = items[int(position.to_py()) - 1]
        return item

    def _check_nesting(self) -> None:
        for window in windows_in(self._select):
            if any(is_aggregate(above) or isinstance(above, exp.Window) for above in _ancestors(window)):
                raise self._source.refuse(
                    window, "a window function can't stand inside an aggregate or a window.", "Compute it first."
                )


def _read_as(slot: Slot, type_: Type) -> Expr:
    """Expressions with the same SQL share a slot, though one may be an instant and the other a local time."""
    return replace(read(slot), type=type_)


def _ancestors(node: exp.Expr) -> Iterator[exp.Expr]:
    while node.parent and not isinstance(node.parent, exp.Select):
        node = node.parent
        yield node


def _shape(node: exp.Expr, scope: Scope) -> object:
    """The same for two spellings of one expression."""
    node = node.unnest()
    if isinstance(node, exp.Identifier | exp.Var):
        return node.name.lower()
    if isinstance(node, exp.Column) and not node.is_star:
        with suppress(Refused):
            value, fields = scope.resolve([part.name for part in node.parts])
            return value.sql, *map(str.lower, fields)
    arguments = node.args | ({"this": node.name.upper()} if isinstance(node, exp.Anonymous) else {})
    parts = (
        (name, each)
        for name, value in sorted(arguments.items())
        for each in (value if isinstance(value, list) else [value])
    )
    return (
        node.key,
        *(
            (name, _shape(part, scope) if isinstance(part, exp.Expr) else part)
            for name, part in parts
            if part or part == ""
        ),
    )
