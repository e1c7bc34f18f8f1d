"""The output node."""

from __future__ import annotations

from collections.abc import Mapping

from batch.graph.builder import Builder, Fields
from batch.graph.document import Entry
from batch.plan import MODES, Output, columns_read
from batch.targets import Request, WhenAbsent, fit_output
from transform_core.errors import nearest
from transform_core.expressions.expression import read, text
from transform_core.objects import Table
from transform_core.plan.binding.select_list import Item, Selection, check_names_differ
from transform_core.plan.binding.target import infer_columns
from transform_core.plan.prune_columns import prune_columns
from transform_core.plan.relations import Relation
from transform_core.syntax.definitions import checked_table, key_of
from transform_core.syntax.source import placed


def output(graph: Builder, name: Entry, fields: Fields, declared: Mapping[str, Table]) -> Output:
    """It defines its target, unless that is among the `declared` tables."""
    rows, to = graph.input(fields["output"]), fields["to"]
    sources = list(columns_read(prune_columns([rows])))
    items = _items(graph, rows, fields)
    qualifier = _qualifier(fields["key_qualifier"], sources) if "key_qualifier" in fields else None
    items += [Item(qualifier[0].text, text(qualifier[1]), qualifier[0].name())] if qualifier else []
    check_names_differ(items, graph.source)
    mode = fields["mode"].choice(MODES) if "mode" in fields else None
    target = declared.get(to.text.lower())
    if target is None and mode in ("update", "delete"):
        hint = nearest(to.text, [table.name for table in declared.values()], "Define it with CREATE TABLE.")
        raise to.refuse(f"there is no table {to.text} to {mode} rows of.", hint)

    inferred = () if target else infer_columns(items, graph.source)
    columns = tuple(c.model_copy(update={"label": graph.labels.get(c.name.lower())}) for c in inferred)
    names = [entry.name() for entry in fields["primary_key"].items()] if "primary_key" in fields else []
    if names and qualifier and qualifier[0].text.lower() not in (each.name.lower() for each in names):
        names.append(qualifier[0].name())
    key = key_of(list(names), target.columns if target else columns, graph.source)
    if target and key and set(key) != set(target.key):
        cause = f"{target.name} has {'the key ' + ', '.join(target.key) if target.key else 'no key'}."
        raise fields["primary_key"].refuse(cause, "Leave primary_key out: the table's own counts.")
    if target is None:
        like = sources[0]
        with placed(graph.source, to.span):
            table = Table(name=to.name().name, columns=columns, key=key, category=like.category, space=like.space)
            table = checked_table(table)
    else:
        table = target
    spelled = {column.name.lower(): column.name for column in table.columns}
    request = Request(
        name.text,
        name.span,
        Selection(rows, tuple(items)),
        table,
        creates=target is None,
        written_mode=mode,
        when_absent=read_when_absent(fields["when_absent"]) if "when_absent" in fields else None,
        qualifier=qualifier and (spelled.get(qualifier[0].text.lower(), qualifier[0].text), qualifier[1]),
    )
    return fit_output(request, graph.binder, graph.source)


def read_when_absent(entry: Entry) -> WhenAbsent:
    if entry.is_mapping:
        return [(name.name(), value.constant()) for name, value in entry.pairs()]
    if entry.text.lower() != "keep":
        raise entry.refuse("when_absent is `keep`, or gives each column a value.", "Write, for example, {total: 0}.")
    return "keep"


def sequence_of(fields: Fields) -> int:
    if "sequence" not in fields:
        return 0
    if not (fields["sequence"].text.isascii() and fields["sequence"].text.isdigit()):
        raise fields["sequence"].refuse("a sequence is a whole number.", "Outputs with lower ones are written first.")
    return int(fields["sequence"].text[:100])


def _items(graph: Builder, rows: Relation, fields: Fields) -> list[Item]:
    if "fields" not in fields:
        return [Item(slot.name, read(slot), fields["output"].name()) for slot in rows.slots]
    return [
        Item(graph.spelling(rows, old) if old is new else new.text, graph.value(rows, old), new.name())
        for old, new in fields["fields"].renames()
    ]


def _qualifier(entry: Entry, sources: list[Table]) -> tuple[Entry, str]:
    """Its column, and its value: the one given, or the name of the only source."""
    pairs = entry.renames()
    if len(pairs) != 1 or (pairs[0][0] is pairs[0][1] and len(sources) != 1):
        raise entry.refuse("say which source these rows come from.", "Write key_qualifier: {source: crm}, say.")
    column, value = pairs[0]
    return column, sources[0].name if column is value else value.text
