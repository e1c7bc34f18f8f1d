"""Subqueries in expressions. Each is joined to the rows around it, and then reads that join's columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from transform_core import types
from transform_core.errors import Refused
from transform_core.expressions.casts import cast
from transform_core.expressions.conditions import all_of, any_of, choose, comparable, compare, negated, tested
from transform_core.expressions.expression import (
    FAIL,
    FALSE,
    NULL,
    TRUE,
    Expr,
    Slot,
    read,
    splice,
    sql_type,
    tried,
    verbatim,
)
from transform_core.expressions.rewrite import substitute
from transform_core.plan.binding.expression import COMPARISONS, ExpressionBinder
from transform_core.plan.binding.select_list import Selection
from transform_core.plan.building import NewSlot, plain_call, where
from transform_core.plan.decorrelate import join_aggregate, semi_join
from transform_core.plan.relations import Aggregate, Call, Relation
from transform_core.syntax.nesting import QUERIES, query_of, subqueries_in
from transform_core.syntax.source import Source, placed

_OPPOSITE = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


@dataclass
class Subqueries:
    """Those of one SELECT's clause. `rows` gain the columns that they need, and `known` their values."""

    rows: Relation
    binder: ExpressionBinder
    known: dict[int, Expr]
    # Binds a query that may read the rows' columns, and makes a step of its select list.
    bind: Callable[[exp.Expr], Selection]
    project: Callable[[Selection], Relation]
    new_slot: NewSlot
    source: Source
    # Rows with all the outer values. They are joined to no subquery, or each would double the plan of the next.
    domain: Relation

    def join_all(self, trees: Sequence[exp.Expr]) -> Relation:
        for node in subqueries_in(trees):
            if not any(id(each) in self.known for each in _and_ancestors(node)):
                with placed(self.source, node):
                    self.known[id(node)] = self.binder.attribute(self._value(node), node)
        return self.rows

    def semi_join(self, term: exp.Expr) -> Relation | None:
        """The rows that meet a term of WHERE, if that is an IN, an EXISTS or a NOT EXISTS and no more."""
        anti = isinstance(term, exp.Not)
        node = term.this.unnest() if anti and not isinstance(term.this, QUERIES) else term
        query = query_of(node)
        if query is None or not (isinstance(node, exp.Exists) or (isinstance(node, exp.In) and not anti)):
            return None
        with placed(self.source, node):
            if isinstance(node, exp.Exists):
                return semi_join(self.rows, self.domain, self._without_columns(query), [], anti, self.new_slot)
            self.join_all([node.this])
            rows, pairs = self._compared(node, query)
            conditions = [self.binder.attribute(compare(ours, "=", theirs), node) for ours, theirs in pairs]
            return semi_join(self.rows, self.domain, rows, conditions, False, self.new_slot)

    def _value(self, node: exp.Expr) -> Expr:
        query = query_of(node)
        assert query is not None
        if node is query:
            return self._scalar(query)
        if isinstance(node, exp.Exists):
            return self._exists(self._without_columns(query))
        rows, pairs = self._compared(node, query)
        operator = "=" if isinstance(node, exp.In) else COMPARISONS.get(type(node))
        if operator not in _OPPOSITE:
            raise Refused("ANY and ALL follow =, <>, <, <=, > or >=.")
        if isinstance(node.expression, exp.All):
            return negated(self._any(rows, pairs, _OPPOSITE[operator]))
        return self._any(rows, pairs, operator)

    def _scalar(self, query: exp.Expr) -> Expr:
        selection = self.bind(query)
        if len(selection.items) != 1:
            raise Refused(
                f"a subquery that stands for a value gives one column, and this gives {len(selection.items)}."
            )
        if isinstance(total := selection.input, Aggregate) and not total.keys:
            self.rows, values = join_aggregate(self.rows, self.domain, total, (), self.new_slot)
            return substitute(selection.items[0].value, values)
        rows = self.project(selection)
        count, value = self._measure(
            rows, plain_call("count", TRUE, types.BIGINT), plain_call("min", read(rows.slots[0]))
        )
        template = f"CASE WHEN {{0}} > 1 THEN {verbatim(FAIL.format(sql_type(value.type)))} ELSE {{1}} END"
        return splice(template, [count, value], value.type, "the subquery gives more than one row")

    def _exists(self, rows: Relation) -> Expr:
        return tested(self._measure(rows, plain_call("bool_or"))[0], "IS NOT NULL")

    def _any(self, rows: Relation, pairs: Sequence[tuple[Expr, Expr]], operator: str) -> Expr:
        """True if any row's comparison is, or else NULL if any is NULL."""
        unknown = cast(NULL, types.BOOLEAN)
        if len(pairs) > 1:
            if operator != "=":
                raise Refused("several columns can only be compared with IN.")
            may_match = tested(all_of([compare(ours, "=", theirs) for ours, theirs in pairs]), "IS NOT FALSE")
            return choose([self._has_equal(rows, pairs), self._exists(where(rows, may_match))], [TRUE, unknown, FALSE])
        ours, theirs = comparable(pairs[0])
        # It is NULL without rows. It changes seldom, so on streams it seldom has the outer rows looked at again.
        calls = [plain_call("bool_or", tested(theirs, "IS NULL"))]
        if operator == "=":
            (has_null,), found = self._measure(rows, *calls), self._has_equal(rows, [(ours, theirs)])
        else:
            ends = {"<": ["max"], "<=": ["max"], ">": ["min"], ">=": ["min"], "<>": ["min", "max"]}[operator]
            has_null, *extremes = self._measure(rows, *calls, *(plain_call(end, theirs) for end in ends))
            found = any_of([compare(ours, operator, extreme) for extreme in extremes])
        tests = [tested(has_null, "IS NULL"), tested(ours, "IS NULL"), found, has_null]
        return choose(tests, [FALSE, unknown, TRUE, unknown, FALSE])

    def _has_equal(self, rows: Relation, pairs: Sequence[tuple[Expr, Expr]]) -> Expr:
        ours, theirs = zip(*map(comparable, pairs), strict=True)
        slots = tuple(self.new_slot("", value.type) for value in theirs)
        # Where our side fails, it does so in the expression that reads this, under that one's guards.
        keys = [(tried(value), read(slot)) for value, slot in zip(ours, slots, strict=True)]
        self.rows, _ = join_aggregate(
            self.rows, self.domain, Aggregate(slots, (rows,), theirs, ()), keys, self.new_slot
        )
        return tested(read(slots[0]), "IS NOT NULL")

    def _measure(self, rows: Relation, *calls: Call) -> list[Expr]:
        slots: tuple[Slot, ...] = tuple(self.new_slot("", call.type) for call in calls)
        self.rows, values = join_aggregate(
            self.rows, self.domain, Aggregate(slots, (rows,), (), calls), (), self.new_slot
        )
        return list(values.values())

    def _compared(self, node: exp.Expr, query: exp.Expr) -> tuple[Relation, list[tuple[Expr, Expr]]]:
        """The subquery's rows, and each of our values with the column that it is compared to."""
        ours = list(map(self.binder.bind, node.this.expressions if isinstance(node.this, exp.Tuple) else [node.this]))
        rows = self.project(self.bind(query))
        if len(rows.slots) != len(ours):
            raise Refused(f"the subquery gives {len(rows.slots)} column(s), and is compared with {len(ours)}.")
        return rows, list(zip(ours, map(read, rows.slots), strict=True))

    def _without_columns(self, query: exp.Expr) -> Relation:
        """EXISTS doesn't evaluate its select list."""
        selection = self.bind(query)
        return self.project(replace(selection, items=(replace(selection.items[0], value=TRUE),)))


def _and_ancestors(node: exp.Expr) -> list[exp.Expr]:
    """Within its SELECT."""
    found = [node]
    while (parent := found[-1].parent) and not isinstance(parent, exp.Select):
        found.append(parent)
    return found
