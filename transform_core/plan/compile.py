"""The compiler's passes, in order."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from sqlglot import exp

from transform_core.errors import nearest
from transform_core.objects import DataObject, Stream, Table, Transform
from transform_core.plan.binding.query import QueryBinder, Selection
from transform_core.plan.binding.target import filled_columns, fit_to_target, infer_columns
from transform_core.plan.check_keys import check_keys
from transform_core.plan.plan_lookups import check_lookups
from transform_core.plan.relations import Join, LookupTable, Relation, Scan, joins_in, lookup_tables_in
from transform_core.sql.engine import EvaluationError
from transform_core.sql.join_programs import programs_of
from transform_core.sql.render import render
from transform_core.syntax.allowed import check_allowed
from transform_core.syntax.definitions import declared_columns
from transform_core.syntax.options import read_options
from transform_core.syntax.source import Source, placed
from transform_core.syntax.statements import Statement, parse_statements
from transform_core.types import Column

Define = Callable[[Statement, tuple[Column, ...]], DataObject]


@dataclass(frozen=True)
class Compiled:
    transform: Transform
    # Gives the target's columns, in its order.
    plan: Relation
    join: Join | None

    @property
    def lookup_tables(self) -> list[LookupTable]:
        return lookup_tables_in(self.plan)


def compile_statement(
    name: str, statement: Statement, objects: Mapping[str, DataObject], target: DataObject | Define
) -> Compiled:
    """Checks a transform against the known objects, by id. `target` is settled, or defines one that is new."""
    assert statement.query is not None
    source = statement.source
    options = read_options(statement)
    check_allowed(statement.query, source)
    binder = QueryBinder(source, objects, options.lookup)
    selection = binder.query(statement.query, {})
    written = _target(statement, selection, objects, target) if callable(target) else target
    items = fit_to_target(selection.items, statement, written)
    table = written if isinstance(written, Table) else None
    stream = (
        written
        if isinstance(written, Stream)
        else _carrier(written, filled_columns(selection.items, statement, written))
    )
    filled = {column.name for column in stream.columns}
    plan = binder.project(Selection(selection.input, tuple(item for item in items if item.name in filled)))
    sources = tuple({scan.stream.id: scan.stream for scan in plan.walk() if isinstance(scan, Scan)}.values())
    lookups = tuple(lookup_table.of for lookup_table in lookup_tables_in(plan))
    transform = Transform.model_validate(
        {
            "name": name,
            "sql": statement.text,
            "options": options,
            "sources": sources,
            "target": stream,
            "lookups": lookups,
            "table": table,
        }
    )
    join = _only_join(plan, statement)
    with placed(source, statement.name):
        check_lookups(transform, plan, join)
    check_keys(transform, plan, statement)
    try:
        for program in programs_of([plan]):
            program.try_out()
    except EvaluationError as error:
        raise source.refuse(statement.query, f"this statement can't be evaluated: {error}.") from None
    return Compiled(transform, plan, join)


def recompile(transform: Transform) -> Compiled:
    """A stored transform's plan, over its streams as they were at deploy."""
    objects = {each.id: each for each in (*transform.sources, *transform.lookups)}
    return compile_statement(transform.name, statement_of(transform), objects, transform.table or transform.target)


def statement_of(transform: Transform) -> Statement:
    return parse_statements(Source(f"{transform.name}.sql", transform.sql))[0]


def _carrier(table: DataObject, filled: Sequence[Column]) -> Stream:
    columns = tuple(column for column in table.columns if column in filled)
    return Stream(name=table.name, columns=columns, key=table.key, topic="", key_format="json")


def _only_join(plan: Relation, statement: Statement) -> Join | None:
    assert statement.query is not None
    joins = joins_in(plan)
    last = [node for node in statement.query.find_all(exp.Join, bfs=False) if not node.find(exp.Unnest)][-1:]
    place = last[0] if last else statement.name
    if len(joins) > 1:
        way_out = "Chain transforms, with a join in each. To use one join in several branches, put it in a CTE."
        raise statement.source.refuse(place, "a streaming transform has at most one join.", way_out)
    if joins and render(plan, lambda leaf: isinstance(leaf, Scan))[0]:
        way_out = "Give the join a transform of its own, and read its target here."
        raise statement.source.refuse(place, "a UNION can't mix joined rows with others.", way_out)
    return joins[0] if joins else None


def _target(
    statement: Statement, selection: Selection, streams: Mapping[str, DataObject], define: Define
) -> DataObject:
    name = statement.name.name
    if not statement.inserts:
        columns = declared_columns(statement) or infer_columns(selection.items, statement.source)
        return define(statement, columns)
    if name.lower() not in streams:
        way_out = nearest(name, [s.name for s in streams.values()], f"Write CREATE STREAM {name} AS SELECT ….")
        raise statement.source.refuse(statement.name, f"there is no stream or table {name} to insert into.", way_out)
    return streams[name.lower()]
