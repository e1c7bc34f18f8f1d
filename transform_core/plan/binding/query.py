"""From sqlglot's tree for a query to a plan: CTEs, FROM, WHERE and UNION."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from sqlglot import exp

from transform_core import limits, types
from transform_core.errors import Refused, nearest
from transform_core.expressions.casts import cast
from transform_core.expressions.coercion import unify
from transform_core.expressions.expression import NULL, Expr, Slot, read
from transform_core.objects import METADATA, DataObject, Stream
from transform_core.plan.binding.expression import UNNESTS, ExpressionBinder
from transform_core.plan.binding.join import Side, bind_join
from transform_core.plan.binding.scope import Scope, Visible
from transform_core.plan.binding.select_list import Item, bind_select_list, check_names_differ
from transform_core.plan.relations import Filter, LookupScan, LookupTable, Project, Relation, Scan, Union, Unnest
from transform_core.syntax.source import Source, placed
from transform_core.types import Kind, Type

Ctes = Mapping[str, Relation]


@dataclass(frozen=True)
class Selection:
    """A select list over its input, before it becomes a step: its items may still be converted."""

    input: Relation
    items: tuple[Item, ...]


class QueryBinder:
    """For a query over streams. One over tables can do more, in a subclass."""

    READS = "stream"
    MOST_STEPS: float = limits.SQL_STEPS

    def __init__(self, source: Source, objects: Mapping[str, DataObject], lookups: Collection[str] = ()) -> None:
        """`lookups` are the ids of the streams that are looked up, as every table is."""
        self._source = source
        self._objects = objects
        self._lookups = lookups
        self._lookup_tables: dict[str, LookupTable] = {}
        self._numbers = count()

    def query(self, node: exp.Expr, ctes: Ctes) -> Selection:
        ctes = self._with(node, ctes)
        if isinstance(node, exp.Subquery):
            return self.query(node.this, ctes)
        if isinstance(node, exp.Union):
            return self._union(node, ctes)
        if not isinstance(node, exp.Select):
            raise self._source.refuse(node, "a SELECT belongs here.")
        return self._select(node, ctes)

    def project(self, selection: Selection) -> Relation:
        slots = tuple(self.slot(item.name, item.value.type) for item in selection.items)
        relation = Project(slots, (selection.input,), tuple(item.value for item in selection.items))
        if relation.steps > self.MOST_STEPS:
            cause = f"with its CTEs written out, the statement has over {limits.SQL_STEPS:,} steps, which is the limit."
            raise self._source.refuse(selection.items[0].node, cause, "Split it into a chain of transforms.")
        return relation

    def slot(self, name: str, type_: Type) -> Slot:
        return Slot(f"c{next(self._numbers)}", name, type_)

    def _with(self, node: exp.Expr, ctes: Ctes) -> Ctes:
        for cte in node.args["with_"].expressions if node.args.get("with_") else []:
            ctes = {**ctes, cte.alias.lower(): self._renamed(self.query(cte.this, ctes), cte)}
        return ctes

    def _from(self, node: exp.Select, ctes: Ctes) -> Side:
        if not node.args.get("from_"):
            raise self._source.refuse(
                node, f"this SELECT reads no {self.READS}.", f"Add FROM and a {self.READS}'s name."
            )
        relation, columns = self._table(node.args["from_"].this, ctes)
        for join in node.args.get("joins") or []:
            relation, columns = self._join(relation, columns, join, ctes)
        for alone in (step for step in (relation, *relation.inputs) if isinstance(step, LookupScan)):
            cause = f"a streaming transform can only look {alone.lookup_table.of.name} up, by joining it to a stream."
            raise self._source.refuse(node.args["from_"], cause, "Name it directly after JOIN, and filter it in ON.")
        return relation, columns

    def _select(self, node: exp.Select, ctes: Ctes) -> Selection:
        relation, columns = self._from(node, ctes)
        scope = Scope(columns)
        calls = [call for item in node.expressions for call in _unnest_calls(item)]
        arrays = [self._array(ExpressionBinder(self._source, scope), call.expressions[0]) for call in calls]
        elements = [self.slot("unnest", array.type.item) for array in arrays]
        known = {id(call): read(slot) for call, slot in zip(calls, elements, strict=True)}
        items = bind_select_list(node, self._source, scope, known)
        if where := node.args.get("where"):
            # WHERE counts before the select list, so it sees only aliases that need no UNNEST there.
            aliases = {name: value for name, value in scope.aliases.items() if not set(value.reads) & set(elements)}
            relation = self._filter(relation, Scope(columns, aliases), where.this)
        if arrays:
            slots = (*relation.slots, *elements, self.slot("ordinality", types.BIGINT))
            relation = Unnest(slots, (relation,), tuple(arrays), keeps_empty=False)
        return Selection(relation, tuple(items))

    def _filter(self, relation: Relation, scope: Scope, node: exp.Expr) -> Relation:
        condition = ExpressionBinder(self._source, scope).condition(node)
        return Filter(relation.slots, (relation,), condition, self._source.place(node).covered)

    def _table(self, node: exp.Expr, ctes: Ctes) -> tuple[Relation, list[Visible]]:
        name = node.alias_or_name
        if isinstance(node, exp.Subquery):
            relation = self._renamed(self.query(node, ctes), node)
        elif not isinstance(node, exp.Table):
            raise self._source.refuse(node, f"FROM starts with a {self.READS}.", f"Write FROM {self.READS}, UNNEST(…).")
        elif node.name.lower() in ctes:
            relation = self._renamed(_selecting(ctes[node.name.lower()], node), node)
        else:
            return self._scan(node, self._named(node, ctes))
        return relation, [Visible(name, slot) for slot in relation.slots]

    def _scan(self, node: exp.Table, stream: DataObject) -> Side:
        columns = self._columns_of(node, stream)
        if not isinstance(stream, Stream) or stream.id in self._lookups:
            lookup_table = self._lookup_tables.setdefault(stream.id, LookupTable(stream))
            return LookupScan(tuple(column.slot for column in columns), (), lookup_table), columns
        columns += [
            Visible(node.alias_or_name, self.slot(column.name, column.type), hidden=True) for column in METADATA
        ]
        return Scan(tuple(column.slot for column in columns), (), stream), columns

    def _columns_of(self, node: exp.Table, read: DataObject) -> list[Visible]:
        names = self._names([column.name for column in read.columns], node)
        return [Visible(node.alias_or_name, self.slot(n, c.type)) for n, c in zip(names, read.columns, strict=True)]

    def _named(self, node: exp.Table, ctes: Ctes) -> DataObject:
        if found := self._objects.get(node.name.lower()):
            return found
        known = [*(other.name for other in self._objects.values()), *ctes]
        define = f"Define it with CREATE {self.READS.upper()} {node.name} (…), and pass that file too."
        raise self._source.refuse(
            node.this, f"there is no {self.READS} {node.name}.", nearest(node.name, known, define)
        )

    def _names(self, names: Sequence[str], aliased: exp.Expr) -> list[str]:
        given = aliased.alias_column_names
        if len(given) > len(names):
            raise self._source.refuse(aliased.args["alias"], f"there are {len(given)} names for {len(names)} columns.")
        return [*given, *names[len(given) :]]

    def _renamed(self, selection: Selection, aliased: exp.Expr) -> Relation:
        names = self._names([item.name for item in selection.items], aliased)
        items = tuple(replace(item, name=name) for item, name in zip(selection.items, names, strict=True))
        return self.project(Selection(selection.input, items))

    def _join(
        self, relation: Relation, columns: list[Visible], join: exp.Join, ctes: Ctes
    ) -> tuple[Relation, list[Visible]]:
        unnest = join.this.this if isinstance(join.this, exp.Lateral) else join.this
        if not isinstance(unnest, exp.Unnest):
            return self._join_rows(join, (relation, columns), self._table(join.this, ctes))
        on = join.args.get("on")
        always = on is None or on == exp.true()
        odd = join.kind not in ("", "CROSS", "INNER", "OUTER") or join.args.get("using")
        if odd or len(unnest.expressions) != 1 or join.side not in ("", "LEFT") or (join.side and not always):
            way_out = "Write CROSS JOIN UNNEST(array) AS t(item), or LEFT JOIN UNNEST(array) AS t(item) ON true."
            raise self._source.refuse(join, "UNNEST can't be joined like this.", way_out)
        array = self._array(ExpressionBinder(self._source, Scope(columns)), unnest.expressions[0])
        table, ordinality = join.this.alias or unnest.alias or "unnest", unnest.args.get("offset")
        names = [*(join.this.alias_column_names or unnest.alias_column_names or [table]), "ordinality"]
        element = self.slot(names[0], array.type.item)
        position = self.slot(ordinality.name if isinstance(ordinality, exp.Expr) else names[1], types.BIGINT)
        relation = Unnest((*relation.slots, element, position), (relation,), (array,), keeps_empty=bool(join.side))
        columns = [*columns, Visible(table, element), *([Visible(table, position)] if ordinality else [])]
        return (relation if always else self._filter(relation, Scope(columns), join.args["on"])), columns

    def _join_rows(self, join: exp.Join, left: Side, right: Side) -> Side:
        return bind_join(join, left, right, self._source, self.slot)

    def _array(self, binder: ExpressionBinder, node: exp.Expr) -> Expr:
        value = binder.bind(node)
        if value.kind == Kind.JSON:
            value = binder.attribute(cast(value, types.array(types.JSON)), node)
        if value.kind != Kind.ARRAY:
            raise self._source.refuse(
                node, f"UNNEST takes an array, and this is {value.type}.", "SPLIT makes one of text."
            )
        return value

    def _union(self, node: exp.SetOperation, ctes: Ctes) -> Selection:
        # A run of branches joined in the same way is one step. Earlier ones matter only if they drop duplicates.
        nodes, first = [node.expression], node.this
        while isinstance(first, exp.Union) and isinstance(node, exp.Union) and _continues(first, node):
            nodes.append(first.expression)
            first = first.this
        nodes = [first, *reversed(nodes)]
        branches = [self.query(branch, ctes) for branch in nodes]
        if node.args.get("by_name"):
            for branch in branches:
                check_names_differ(branch.items, self._source)
            branches = _align_by_name(branches)
        for branch, at in zip(branches, nodes, strict=True):
            if len(branch.items) != len(branches[0].items):
                cause = f"this branch has {len(branch.items)} columns, and the first has {len(branches[0].items)}."
                raise self._source.refuse(at, cause, "Fill the gaps with NULL, or use UNION BY NAME.")
        columns = [self._one_type(items) for items in zip(*(branch.items for branch in branches), strict=True)]
        inputs = tuple(
            self.project(Selection(branch.input, items))
            for branch, items in zip(branches, zip(*columns, strict=True), strict=True)
        )
        slots = tuple(self.slot(slot.name, slot.type) for slot in inputs[0].slots)
        union = Union(slots, inputs, distinct=bool(node.args.get("distinct")))
        return Selection(union, tuple(replace(i, value=read(s)) for i, s in zip(branches[0].items, slots, strict=True)))

    def _one_type(self, items: Sequence[Item]) -> list[Item]:
        odd = next((item for item in items if item.value.kind not in (items[0].value.kind, Kind.NULL)), items[-1])
        with placed(self._source, odd.node):
            try:
                values = unify([item.value for item in items])
            except Refused as error:
                raise Refused(f"in the UNION's column {items[0].name}, {error.cause}", error.way_out) from None
        return [replace(item, value=value) for item, value in zip(items, values, strict=True)]


def _selecting(relation: Relation, node: exp.Expr) -> Selection:
    return Selection(relation, tuple(Item(slot.name, read(slot), node) for slot in relation.slots))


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


def _unnest_calls(item: exp.Expr) -> list[exp.Expr]:
    def is_unnest(node: exp.Expr) -> bool:
        return isinstance(node, exp.Anonymous) and node.name.upper() in UNNESTS and len(node.expressions) == 1

    return [node for node in item.walk(prune=lambda n: is_unnest(n) or isinstance(n, exp.Lambda)) if is_unnest(node)]
