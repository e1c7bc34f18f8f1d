"""PIVOT, as a GROUP BY with a filtered aggregate for each listed value, and UNPIVOT, as an UNNEST."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

from sqlglot import exp

from transform_core import limits, types
from transform_core.errors import Refused
from transform_core.expressions.conditions import tested
from transform_core.expressions.expression import read, text
from transform_core.expressions.functions.arrays import array_of
from transform_core.plan.binding.expression import ExpressionBinder
from transform_core.plan.binding.grouping import aggregates_among
from transform_core.plan.binding.scope import Scope
from transform_core.plan.binding.select_list import Selection
from transform_core.plan.building import NewSlot, only, where
from transform_core.plan.derive_keys import all_differ
from transform_core.plan.relations import Relation, Unnest
from transform_core.syntax.source import Source


def pivot_as_select(pivot: exp.Pivot, scope: Scope) -> exp.Select:
    """It has no FROM. From `t PIVOT (SUM(x) FOR k IN (…))`, or `PIVOT t ON k IN (…) USING SUM(x)`."""
    fields = pivot.args.get("fields") or pivot.expressions
    measures = pivot.expressions if pivot.args.get("fields") else pivot.args.get("using")
    measures = measures or [exp.Anonymous(this="COUNT", expressions=[exp.Star()])]
    if not fields or not all(isinstance(field, exp.In) and field.expressions for field in fields):
        raise Refused("a pivot's columns can't depend on the data.", "List the values: ON year IN (2030, 2031).")
    if len(measures) > 1 and not all(measure.alias for measure in measures):
        raise Refused("with several aggregates, each needs a name.", "Write SUM(x) AS total.")
    if prod(len(field.expressions) for field in fields) * len(measures) > limits.SQL_STEPS:
        raise Refused(f"this pivot would have over {limits.SQL_STEPS:,} columns, which is the limit.")
    used = {
        column.name.lower() for tree in (*measures, *(f.this for f in fields)) for column in tree.find_all(exp.Column)
    }
    others = [exp.column(slot.name, quoted=True) for slot in scope.star("") if slot.name.lower() not in used]
    keys = pivot.args["group"].expressions if pivot.args.get("group") else others
    select = exp.Select(expressions=[*(key.copy() for key in keys), *_pivoted(fields, measures)])
    select.set("group", exp.Group(expressions=[key.copy() for key in keys]))
    select.parent = pivot
    return select


def _pivoted(fields: Sequence[exp.Expr], measures: Sequence[exp.Expr]) -> Iterator[exp.Expr]:
    for values in product(*(field.expressions for field in fields)):
        names = [value.alias or _unaliased(value).name or value.sql() for value in values]
        for measure in measures:
            named = exp.alias_(measure.unalias().copy(), "_".join(filter(None, [*names, measure.alias])), quoted=True)
            if not (aggregates := aggregates_among([named])):
                raise Refused("a pivot takes aggregates.", "Write SUM(x), or MAX(x) for a single value.")
            for aggregate in aggregates:
                pairs = zip(fields, map(_unaliased, values), strict=True)
                terms: list[exp.Expr] = [exp.NullSafeEQ(this=f.this.copy(), expression=v.copy()) for f, v in pairs]
                call = aggregate.this if isinstance(aggregate, exp.Filter) else aggregate
                terms += [aggregate.expression.this] if call is not aggregate else []
                aggregate.replace(exp.Filter(this=call.copy(), expression=exp.Where(this=exp.and_(*terms))))
            yield named


def bind_unpivot(pivot: exp.Pivot, rows: Relation, scope: Scope, source: Source, new_slot: NewSlot) -> Selection:
    """Of `t UNPIVOT (value FOR name IN (a, b))`, or `UNPIVOT t ON a, b INTO NAME name VALUE value`."""
    fields, into = pivot.args.get("fields"), pivot.args.get("into")
    if fields:
        listed, name, value_names = fields[0].expressions, fields[0].this.name, [v.name for v in pivot.expressions]
    else:
        listed, name = pivot.expressions, into.this.name if into else "name"
        value_names = [each.name for each in into.expressions] if into else ["value"]
    if len(value_names) != 1 or not listed or not all(isinstance(_unaliased(each), exp.Column) for each in listed):
        raise Refused("UNPIVOT takes a list of columns, and gives one of their values.", "Use UNION ALL for more.")
    values = [ExpressionBinder(source, scope).bind(_unaliased(each)) for each in listed]
    names = [text(each.alias or value.reads[0].name) for each, value in zip(listed, values, strict=True)]
    arrays = array_of(*names), array_of(*values)
    added = new_slot(name, types.VARCHAR), new_slot(value_names[0], arrays[1].type.item)
    slots, unique = (*rows.slots, *added, new_slot("", types.BIGINT)), added[:1] if all_differ(names) else ()
    unnested: Relation = Unnest(slots, (rows,), arrays, keeps_empty=False, unique=unique)
    if not pivot.args.get("include_nulls"):
        unnested = where(unnested, tested(read(added[1]), "IS NOT NULL"))
    others = [slot for slot in scope.star("") if not any(slot is value.slot for value in values)]
    return Selection.of(only(unnested, [*others, *added]), pivot)


def _unaliased(node: exp.Expr) -> exp.Expr:
    inner: exp.Expr = node.this if isinstance(node, exp.Alias) else node
    return inner
