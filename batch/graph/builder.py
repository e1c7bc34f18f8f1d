"""What the kinds of node share: the nodes so far, and binding a SELECT over them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sqlglot import exp

from batch.graph.document import Entry
from transform_core.errors import Refused
from transform_core.expressions.expression import Expr
from transform_core.plan.binding.expression import DECLARED
from transform_core.plan.binding.scope import Scope, Visible
from transform_core.plan.binding.select_list import check_names_differ
from transform_core.plan.binding.table_query import TableBinder
from transform_core.plan.relations import Relation
from transform_core.syntax.source import Source, placed

Fields = dict[str, Entry]


@dataclass
class Builder:
    source: Source
    binder: TableBinder
    read_file: Callable[[str], str]
    # By the name in lower case.
    relations: dict[str, Relation] = field(default_factory=dict)
    # By a column's name in lower case.
    labels: dict[str, str] = field(default_factory=dict)
    warnings: list[Refused] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    # Where joins are written that say that they multiply rows.
    multiplying: set[tuple[int, int]] = field(default_factory=set)

    def input(self, name: Entry) -> Relation:
        return self.relations[name.text.lower()]

    def bind(self, query: exp.Expr, inputs: dict[str, Relation]) -> Relation:
        selection = self.binder.bind(query, inputs)
        check_names_differ(selection.items, self.source)
        return self.binder.project(selection)

    def select(self, items: Sequence[exp.Expr], name: Entry, rows: Relation | None = None, **more: object) -> Relation:
        """A SELECT from a node or, under its name, from other rows."""
        query = name.mark(exp.Select(expressions=list(items), from_=exp.From(this=table(name)), **more))
        return self.bind(query, {name.text.lower(): rows or self.input(name)})

    def value(self, rows: Relation, column: Entry) -> Expr:
        with placed(self.source, column.span):
            return Scope([Visible("", slot) for slot in rows.slots]).resolve([column.text])[0]

    def spelling(self, rows: Relation, column: Entry) -> str:
        return self.value(rows, column).reads[0].name


def table(name: Entry, alias: str | None = None) -> exp.Table:
    return name.mark(exp.Table(this=name.name(), alias=alias and exp.TableAlias(this=exp.to_identifier(alias))))


def named(value: exp.Expr, name: Entry | str, at: Entry | None = None) -> exp.Expr:
    alias = exp.Alias(this=value, alias=exp.to_identifier(name) if isinstance(name, str) else name.name())
    return name.mark(alias) if isinstance(name, Entry) else at.mark(alias) if at else alias


def column(name: str, at: Entry, of: str | None = None) -> exp.Column:
    return at.mark(exp.Column(this=exp.Identifier(this=name, quoted=False), table=exp.to_identifier(of)))


def declared_as(value: exp.Expr, type_: Entry) -> exp.Expr:
    """The value in a field's `type`, which is a column's: text becomes an instant, and a time stays what it is."""
    cast = exp.Cast(this=value, to=type_.sql("type"))
    cast.meta[DECLARED] = True
    return cast


def call(function: str, *arguments: exp.Expr) -> exp.Expr:
    return exp.Anonymous(this=function, expressions=list(arguments))
