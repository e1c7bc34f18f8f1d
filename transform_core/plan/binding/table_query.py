"""Binds a query over tables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from sqlglot import exp

from transform_core import types
from transform_core.errors import Refused, nearest
from transform_core.expressions.expression import Constant, Expr, read
from transform_core.expressions.functions.signature import constant
from transform_core.objects import DataObject, Table
from transform_core.plan.binding import windows
from transform_core.plan.binding.aggregates import is_aggregate, order_by
from transform_core.plan.binding.expression import GIVEN, ExpressionBinder
from transform_core.plan.binding.grouping import Grouping, aggregates_in, windows_in
from transform_core.plan.binding.join import Side, bind_join, terms_of
from transform_core.plan.binding.query import Ctes, QueryBinder, Selection
from transform_core.plan.binding.scope import Scope
from transform_core.plan.binding.select_list import Item, bind_select_list
from transform_core.plan.order_joins import filtered
from transform_core.plan.relations import Call, Filter, Join, Limit, Relation, SetOperation, TableScan, Union, ties_of
from transform_core.syntax.allowed import check_allowed
from transform_core.syntax.source import Source, placed

_CLOCKS = {
    "NOW": types.TIMESTAMP,
    "CURRENT_TIMESTAMP": types.TIMESTAMP,
    "TODAY": types.DATE,
    "CURRENT_DATE": types.DATE,
}


class TableBinder(QueryBinder):
    """`now` is the run's start, which every row sees. `joins` says where each join was written."""

    READS = "table"
    # Each step runs once, however often it is used.
    MOST_STEPS = float("inf")

    def __init__(
        self, source: Source, tables: Mapping[str, Table], variables: Mapping[str, Expr], now: datetime
    ) -> None:
        super().__init__(source, tables)
        self.variables = variables
        self._now = now
        self.joins: dict[Join, exp.Expr] = {}
        self.trees: list[exp.Expr] = []
        self.clock: set[str] = set()

    def bind(self, query: exp.Expr, earlier: Ctes) -> Selection:
        self.prepare(query)
        return self.query(query, earlier)

    def prepare(self, tree: exp.Expr) -> None:
        """Checks a tree, and gives its variables and the clock their values."""
        check_allowed(tree, self._source, over_tables=True)
        self.trees.append(tree)
        for node in tree.walk():
            name = node.name.upper() if isinstance(node, exp.Anonymous) else ""
            clock = _CLOCKS.get(node.sql_name() if isinstance(node, exp.CurrentDate | exp.CurrentTimestamp) else name)
            if clock and not node.expressions:
                now = self._now.date() if clock == types.DATE else self._now.replace(tzinfo=None)
                node.meta[GIVEN] = Constant(f"CAST('{now}' AS {clock})", type=clock)
                self.clock.add(str(now))
            elif isinstance(node, exp.Placeholder):
                if node.name.lower() not in self.variables:
                    hint = nearest(node.name, self.variables, "Declare it under `variables` in a YAML definition.")
                    raise self._source.refuse(node, f"there is no variable {node.name}.", hint)
                node.meta[GIVEN] = self.variables[node.name.lower()]
            elif name in windows.NAMES and not isinstance(node.parent, exp.Window):
                raise self._source.refuse(node, f"{name} needs a window.", "Add OVER (PARTITION BY … ORDER BY …).")
            elif isinstance(node, exp.Window) and node.args.get("over") and not _is_after_grouping(node):
                way_out = "Compute it first, and filter on it with QUALIFY or in a later step."
                raise self._source.refuse(node, "a window function can't stand here.", way_out)
            elif is_aggregate(node) and not _may_aggregate(node):
                cause = "an aggregate can't stand here, or inside another."
                raise self._source.refuse(
                    node, cause, "Compute it first, and filter on it with HAVING or in a later step."
                )

    def outer_ctes(self, query: exp.Expr) -> list[tuple[exp.CTE, Relation]]:
        """Binds the CTEs at the start of a query, and takes them off it."""
        bound, clause = self._with(query, {}), query.args.get("with_")
        query.set("with_", None)
        if clause:
            self.trees.append(clause)
        return [(cte, bound[cte.alias.lower()]) for cte in (clause.expressions if clause else [])]

    def query(self, node: exp.Expr, ctes: Ctes) -> Selection:
        if isinstance(node, exp.Except | exp.Intersect):
            both = self._union(node, self._with(node, ctes))
            operator = f"{node.key.upper()}{'' if node.args.get('distinct') else ' ALL'}"
            selection = Selection(SetOperation(both.input.slots, both.input.inputs, operator), both.items)
        else:
            selection = super().query(node, ctes)
        return selection if isinstance(node, exp.Select) else self._limit(node, selection, None)

    def _scan(self, node: exp.Table, table: DataObject) -> Side:
        assert isinstance(table, Table)
        columns = self._columns_of(node, table)
        return TableScan(tuple(column.slot for column in columns), (), table), columns

    def _join_rows(self, join: exp.Join, left: Side, right: Side) -> Side:
        self._check_join(join)
        joined = bind_join(join, left, right, self._source, self.slot, streams=False)
        relation = joined[0]
        while not isinstance(relation, Join):
            relation = relation.inputs[0]
        self.joins[relation] = join
        return joined

    def _check_join(self, join: exp.Join) -> None:
        if join.kind in ("SEMI", "ANTI") and join.side not in ("", "LEFT"):
            cause = f"{join.kind} JOIN keeps rows of its left side, so it can't be {join.side}."
            raise self._source.refuse(join, cause, "Swap the sides.")
        # The parser takes a JOIN without a condition for a CROSS JOIN.
        is_implied = join.kind == "CROSS" and self._source.place(join).covered.upper().startswith("JOIN")
        if is_implied or (_is_bare(join) and (join.side or join.kind)):
            way_out = "Add ON or USING, or write CROSS JOIN for every pair of rows."
            raise self._source.refuse(join, "this join has no condition.", way_out)
        earlier = join.parent.args["joins"][: join.index] if join.parent else []
        if join.side in ("RIGHT", "FULL") and any(_is_bare(j) and not isinstance(j.this, exp.Unnest) for j in earlier):
            cause = f"after a comma, it is unclear what the left side of this {join.side} JOIN is."
            raise self._source.refuse(join, cause, "Write CROSS JOIN for the comma, or use a subquery.")

    def _filter(self, relation: Relation, scope: Scope, node: exp.Expr) -> Relation:
        # One step for each condition lets DuckDB use the safe ones to join and to skip data.
        binder = ExpressionBinder(self._source, scope)
        terms = [(binder.condition(term), self._source.place(term).covered) for term in terms_of(node.unnest())]
        return filtered(relation, terms, lambda new, old: self.joins.update({new: self.joins[old]}))

    def _select(self, node: exp.Select, ctes: Ctes) -> Selection:
        clauses = ("group", "having", "qualify", "order", "limit", "offset")
        if not (any(map(node.args.get, clauses)) or aggregates_in(node) or windows_in(node)):
            return self._distinct(node, super()._select(node, ctes))
        relation, columns = self._from(node, ctes)
        scope = Scope(columns)
        grouping = Grouping(node, self._source, scope, self.slot)
        if where := node.args.get("where"):
            relation = self._filter(relation, scope, where.this)
        relation = grouping.aggregate(relation)
        add_windows = grouping.window(relation)
        items = bind_select_list(node, self._source, scope, grouping.known)
        for name in ("having", "qualify"):
            relation = add_windows(relation) if name == "qualify" else relation
            if clause := node.args.get(name):
                _prefer_aliases(clause, scope, grouping, {slot.name.lower() for slot in relation.slots})
                condition = grouping.binder.condition(clause.this)
                grouping.require_grouped([condition], relation, clause)
                relation = Filter(relation.slots, (relation,), condition, self._source.place(clause.this).covered)
        for item in items:
            grouping.require_grouped([item.value], relation, item.node)
        selection = self._distinct(node, Selection(relation, tuple(items)))
        return self._limit(node, selection, None if node.args.get("distinct") else grouping)

    def _distinct(self, node: exp.Select, selection: Selection) -> Selection:
        if not node.args.get("distinct"):
            return selection
        rows = self.project(selection)
        return _reading(Union(tuple(self.slot(s.name, s.type) for s in rows.slots), (rows,), distinct=True), selection)

    def _limit(self, node: exp.Expr, selection: Selection, grouping: Grouping | None) -> Selection:
        """A table has no order, so ORDER BY matters only with LIMIT or OFFSET."""
        terms = node.args["order"].expressions if node.args.get("order") else []
        named = {item.name.lower(): item.value for item in selection.items}
        binder = grouping.binder if grouping else ExpressionBinder(self._source, Scope([], named))
        if len(terms) == 1 and isinstance(terms[0].this, exp.Var):
            terms, values = terms * len(selection.items), [item.value for item in selection.items]
        else:
            values = [self._sort_key(term.this, selection, named, binder) for term in terms]
        if grouping:
            grouping.require_grouped(values, selection.input, node.args.get("order") or node)
        counts = []
        for clause in map(node.args.get, ("limit", "offset")):
            with placed(self._source, clause or node):
                counts.append(clause and constant(binder.bind(clause.expression), "a number of rows"))
                if (counts[-1] or 0) < 0:
                    raise Refused("a number of rows can't be negative.")
        if counts == [None, None]:
            return selection
        with placed(self._source, node):
            order = Call(", ".join(filter(None, (order_by(terms, values, 0), "{ties}"))), tuple(values), types.NULL)
        return replace(
            selection,
            input=Limit(
                selection.input.slots, (selection.input,), order, counts[0], counts[1] or 0, ties_of(selection.input)
            ),
        )

    def _sort_key(
        self, key: exp.Expr, selection: Selection, named: Mapping[str, Expr], binder: ExpressionBinder
    ) -> Expr:
        if key.is_int:
            if not 1 <= int(key.to_py()) <= len(selection.items):
                raise self._source.refuse(key, f"the select list has {len(selection.items)} column(s).")
            return selection.items[int(key.to_py()) - 1].value
        if isinstance(key, exp.Column) and not key.table and key.name.lower() in named:
            return named[key.name.lower()]
        # After DISTINCT, what an item was made of is gone.
        return next((item.value for item in selection.items if item.node.unalias() == key), None) or binder.bind(key)


def _reading(relation: Relation, like: Selection) -> Selection:
    pairs = zip(like.items, relation.slots, strict=True)
    return Selection(relation, tuple(Item(item.name, read(slot), item.node) for item, slot in pairs))


def _prefer_aliases(clause: exp.Expr, scope: Scope, grouping: Grouping, available: set[str]) -> None:
    """In `SUM(x) AS x … HAVING x > 1`, the column x is gone, so the alias is meant."""
    for node in clause.walk(prune=lambda inner: id(inner) in grouping.known):
        if isinstance(node, exp.Column) and not node.table and node.name.lower() in scope.aliases.keys() - available:
            grouping.known.setdefault(id(node), scope.aliases[node.name.lower()])


def _is_bare(join: exp.Join) -> bool:
    return not (join.args.get("on") or join.args.get("using") or join.kind == "CROSS")


def _may_aggregate(node: exp.Expr) -> bool:
    while node.parent and not isinstance(node.parent, exp.Select):
        is_own_filter = isinstance(node.parent, exp.Filter) and node.arg_key == "this"
        node = node.parent
        if is_aggregate(node) and not is_own_filter and not isinstance(node.parent, exp.Window):
            return False
    return _is_after_grouping(node)


def _is_after_grouping(node: exp.Expr) -> bool:
    while node.parent and not isinstance(node.parent, exp.Select):
        node = node.parent
    return node.parent is not None and node.arg_key in ("expressions", "having", "qualify", "order", "windows")
