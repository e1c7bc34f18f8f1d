"""DISTINCT, DISTINCT ON, ORDER BY, LIMIT and OFFSET. A result has no order, so ORDER BY only picks rows."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from sqlglot import exp

from transform_core import types
from transform_core.errors import Refused
from transform_core.expressions.conditions import comparable
from transform_core.expressions.expression import Expr
from transform_core.expressions.functions.signature import constant
from transform_core.plan.binding.aggregates import sort_keys
from transform_core.plan.binding.expression import ExpressionBinder
from transform_core.plan.binding.grouping import Grouping, distinct_on
from transform_core.plan.binding.scope import Scope
from transform_core.plan.binding.select_list import Selection
from transform_core.plan.building import first_rows, order_list
from transform_core.plan.relations import Call, Limit, SortKey, Union, ties_of
from transform_core.syntax.source import placed

if TYPE_CHECKING:
    from transform_core.plan.binding.query import QueryBinder


def bind_ordering(node: exp.Expr, selection: Selection, grouping: Grouping | None, binder: QueryBinder) -> Selection:
    """Without `grouping`, only the select list can be ordered by."""
    on = distinct_on(node) if isinstance(node, exp.Select) else []
    if isinstance(node, exp.Select) and node.args.get("distinct") and not on:
        rows = binder.project(selection)
        slots = tuple(binder.slot(slot.name, slot.type) for slot in rows.slots)
        selection, grouping = selection.read_from(Union(slots, (rows,), distinct=True)), None
    keys = _Keys(selection, grouping, binder)
    order, rows = keys.order(node.args.get("order")), selection.input
    if on:
        with placed(binder.source, node.args["distinct"]):
            partition = [comparable([keys.bind(key)])[0] for key in on]
        rows = first_rows(rows, partition, order, ties_of(rows), (1, 1), binder.slot)
    count, offset = (keys.count(node.args.get(name)) for name in ("limit", "offset"))
    if count is not None or offset is not None:
        template = ", ".join([*order_list(order, 0), "{ties}"])
        call = Call(template, tuple(key.value for key in order), types.NULL, order=tuple(order))
        rows = Limit(rows.slots, (rows,), call, count, offset or 0, ties_of(rows))
    return replace(selection, input=rows)


class _Keys:
    def __init__(self, selection: Selection, grouping: Grouping | None, binder: QueryBinder) -> None:
        self._selection, self._grouping, self._source = selection, grouping, binder.source
        self._named = {item.name.lower(): item.value for item in selection.items}
        self._binder = grouping.binder if grouping else ExpressionBinder(binder.source, Scope([], self._named))

    def order(self, clause: exp.Expr | None) -> list[SortKey]:
        if clause is None:
            return []
        terms, items = clause.expressions, self._selection.items
        with placed(self._source, clause):
            if len(terms) == 1 and isinstance(terms[0].this, exp.Var):
                return sort_keys(terms * len(items), [item.value for item in items])
            return sort_keys(terms, [self.bind(term.this) for term in terms])

    def count(self, clause: exp.Expr | None) -> int | None:
        if clause is None:
            return None
        written = (
            clause.args.get("count") or exp.Literal.number(1) if isinstance(clause, exp.Fetch) else clause.expression
        )
        with placed(self._source, clause):
            if (count := constant(self._binder.bind(written), "a number of rows")) < 0:
                raise Refused("a number of rows can't be negative.")
        return count

    def bind(self, key: exp.Expr) -> Expr:
        items = self._selection.items
        if key.is_int:
            if not 1 <= int(key.to_py()) <= len(items):
                raise self._source.refuse(key, f"the select list has {len(items)} column(s).")
            return items[int(key.to_py()) - 1].value
        if isinstance(key, exp.Column) and not key.table and key.name.lower() in self._named:
            return self._named[key.name.lower()]
        # After DISTINCT, what an item was made of is gone.
        value = next((item.value for item in items if item.node.unalias() == key), None) or self._binder.bind(key)
        if self._grouping:
            self._grouping.require_grouped([value], self._selection.input, key)
        return value
