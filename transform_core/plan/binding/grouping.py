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
from transform_core.plan.binding.grouping_sets import as_bits, by_grouping_sets, listed_sets
from transform_core.plan.binding.scope import Scope
from transform_core.plan.binding.select_list import bind_select_list
from transform_core.plan.relations import Aggregate, Call, OverWindow, Relation, ties_of
from transform_core.syntax.nesting import QUERIES, is_subquery, own_nodes
from transform_core.syntax.source import Source, placed
from transform_core.types import Type


def later_clauses(select: exp.Select) -> list[exp.Expr]:
    """The parts that are evaluated after grouping."""
    clauses = (select.args.get(name) for name in ("having", "qualify", "order"))
    windows = select.args.get("windows") or []
    return [*select.expressions, *filter(None, clauses), *windows, *distinct_on(select)]


def distinct_on(select: exp.Select) -> list[exp.Expr]:
    on = select.args["distinct"].args.get("on") if select.args.get("distinct") else None
    return [] if on is None else on.expressions if isinstance(on, exp.Tuple) else [on]


def aggregates_in(select: exp.Select) -> list[exp.Expr]:
    return aggregates_among(later_clauses(select))


def aggregates_among(trees: Sequence[exp.Expr]) -> list[exp.Expr]:
    """Those that group rows, unlike one with OVER."""
    return [node for node in own_nodes(trees, _groups) if _groups(node)]


def windows_in(select: exp.Select) -> list[exp.Window]:
    return [node for node in own_nodes(later_clauses(select)) if isinstance(node, exp.Window) and node.args.get("over")]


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
        self.offer_aliases()

    def before_grouping(self) -> list[exp.Expr]:
        """The expressions that are evaluated on the rows that are grouped."""
        return [*(key for keys in self._listed_sets() for key in keys), *aggregates_in(self._select)]

    def aggregate(self, relation: Relation) -> Relation:
        select, found = self._select, aggregates_in(self._select)
        if not (found or select.args.get("group") or select.args.get("having")):
            return relation
        keys: dict[str, tuple[Expr, Slot]] = {}
        by_shape: dict[object, Expr] = {}
        sets: list[set[Slot]] = []
        for listed in self._sets():
            sets.append(set())
            for node, key_value in listed:
                with placed(self._source, node):
                    (value,) = comparable([key_value])
                # A column keeps its slot, so that its name goes on resolving.
                slot = value.slot or self._new_slot(self._source.place(node).covered, value.type)
                slot = keys.setdefault(value.sql, (value, slot))[1]
                by_shape[_shape(node, self._scope)] = _read_as(slot, value.type)
                sets[-1].add(slot)
        calls, slots = self._measure(found, self._bind_aggregate, is_named=True)
        own = (*(slot for _, slot in keys.values()), *slots)
        grouped = Aggregate(own, (relation,), tuple(value for value, _ in keys.values()), calls)
        rows, left_out = by_grouping_sets(grouped, sets, self._new_slot)
        for node in own_nodes(later_clauses(select), lambda inner: id(inner) in self.known):
            if isinstance(node, exp.Anonymous) and node.name.upper() == "GROUPING":
                self.known[id(node)] = self._grouping(node, by_shape, left_out)
            is_value = not isinstance(node, exp.Identifier) and (node.find(exp.Column) or is_subquery(node))
            key = by_shape.get(_shape(node, self._scope)) if is_value else None
            if key and not (isinstance(node, exp.Column) and key.slot in relation.slots):
                self.known[id(node)] = key
        self.offer_aliases()
        return rows

    def _bind_aggregate(self, node: exp.Expr) -> Measure:
        measure = bind_aggregate(node, self.binder)
        reads = [slot for call in measure.calls for operand in call.operands for slot in operand.reads]
        if reads and all(map(self._scope.is_outer, reads)):
            raise Refused("this aggregate reads only the outer query's columns.", "Compute it there first, in a CTE.")
        return measure

    def _grouping(self, node: exp.Expr, by_shape: dict[object, Expr], left_out: dict[Slot, Expr]) -> Expr:
        flags = []
        for argument in node.expressions or [node]:
            key = by_shape.get(_shape(self._meant_by(argument), self._scope))
            if key is None or key.slot is None:
                raise self._source.refuse(argument, "GROUPING takes what is in GROUP BY.")
            flags.append(left_out[key.slot])
        with placed(self._source, node):
            return as_bits(flags)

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
        self.require_slots([slot for value in values for slot in value.reads], relation, node)

    def require_slots(self, slots: Sequence[Slot], relation: Relation, node: exp.Expr) -> None:
        for slot in (slot for slot in slots if slot not in relation.slots and not self._scope.is_outer(slot)):
            if slot.name:
                cause = f"{slot.name} is neither grouped by nor inside an aggregate."
                raise self._source.refuse(node, cause, "Group by it too, or wrap it in MIN or MAX.")
            raise self._source.refuse(
                node, "a window function's result can't be used yet here.", "Filter on it with QUALIFY."
            )

    def _measure(
        self, nodes: Sequence[exp.Expr], bind: Callable[..., Measure], is_named: bool = False
    ) -> tuple[tuple[Call, ...], list[Slot]]:
        slots: dict[tuple[str, ...], tuple[Call, Slot]] = {}
        for node in nodes:
            with placed(self._source, node):
                measure = bind(node)
                results = []
                for call in measure.calls:
                    written = (call.template, *(operand.sql for operand in call.operands))
                    name = self._source.place(node).covered if len(measure.calls) == 1 else call.function
                    _, slot = slots.setdefault(written, (call, self._new_slot(name if is_named else "", call.type)))
                    results.append(_read_as(slot, call.type))
                self.known[id(node)] = self.binder.attribute(measure.finish(*results), node)
        return tuple(call for call, _ in slots.values()), [slot for _, slot in slots.values()]

    def offer_aliases(self) -> None:
        """Lets the clauses before the select list use those of its items that can be computed by now."""
        self._scope.aliases.clear()
        for item in self._select.expressions:
            with suppress(Refused):
                if item.alias:
                    self._scope.aliases[item.alias.lower()] = self.binder.bind(item.unalias())

    def _sets(self) -> list[list[tuple[exp.Expr, Expr]]]:
        """Each grouping set's keys, as they are written and bound. A plain GROUP BY has one set."""
        implied, sets = list(self._implied_keys()), self._listed_sets()
        for key in (key for keys in sets for key in keys if any(map(is_aggregate, own_nodes([key])))):
            raise self._source.refuse(key, "an aggregate can't be grouped by.", "Compute it first, in a CTE.")
        return [[*implied, *((key, self.binder.bind(key)) for key in keys)] for keys in sets]

    def _implied_keys(self) -> Iterator[tuple[exp.Expr, Expr]]:
        """Those of GROUP BY ALL."""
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

    def _listed_sets(self) -> list[list[exp.Expr]]:
        group = self._select.args.get("group")
        with placed(self._source, group or self._select):
            return [list(map(self._meant_by, keys)) for keys in listed_sets(group.expressions if group else [])]

    def _meant_by(self, key: exp.Expr) -> exp.Expr:
        """A position or an alias stands for the select list's expression."""
        if key.is_int:
            item: exp.Expr = self.item_at(key).unalias()
            return item
        columns = {column.slot.name.lower() for column in self._scope.columns}
        if isinstance(key, exp.Column) and not key.table and key.name.lower() not in columns:
            aliases: dict[str, exp.Expr] = {i.alias.lower(): i.unalias() for i in self._select.expressions if i.alias}
            return aliases.get(key.name.lower(), key)
        return key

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
    if isinstance(node, QUERIES):
        return node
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
