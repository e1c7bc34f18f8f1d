"""A graph's nodes and links, before anything is known of its tables."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from batch.graph import joins, python, rows, shapes
from batch.graph.builder import Builder, Fields
from batch.graph.document import Entry, read_document
from transform_core.errors import Refused, collecting, nearest
from transform_core.plan.relations import Relation
from transform_core.syntax.names import objects_read
from transform_core.syntax.source import Source

# Each kind's required fields, its optional ones, and how it is built.
KINDS: dict[str, tuple[str, str, Callable[[Builder, Fields], Relation] | None]] = {
    "input": ("", "columns lookups", joins.input_),
    "filter": ("where", "", rows.filter_),
    "formula": ("columns", "", rows.formula),
    "select": ("", "keep drop rename", rows.select),
    "join": ("keys", "how left right order_by multiplies", joins.join),
    "append": ("", "", rows.append),
    "aggregate": ("", "by values", shapes.aggregate),
    "pivot": ("on in values", "by", shapes.pivot),
    "flatten": ("column", "type as prefix position keep_empty", shapes.flatten),
    "hierarchy": ("id parent", "label separator path depth root", shapes.hierarchy),
    "sql": ("", "", rows.sql),
    "python": ("columns", "file code function timeout", python.python),
    "output": ("to", "mode primary_key fields sequence when_absent key_qualifier", None),
}


@dataclass(frozen=True)
class Written:
    """A node. `inputs` and `tables` are in lower case."""

    name: Entry
    kind: str
    fields: Fields
    inputs: tuple[str, ...]
    tables: frozenset[str]


@dataclass
class Outline:
    """Nodes are by name in lower case, each after its inputs. One that has an error is left out."""

    source: Source
    top: Fields
    nodes: dict[str, Written] = field(default_factory=dict)
    errors: list[Refused] = field(default_factory=list)

    @property
    def tables(self) -> set[str]:
        return {table for node in self.nodes.values() for table in node.tables}

    @property
    def outputs(self) -> list[Written]:
        """In the order of the file."""
        return sorted((node for node in self.nodes.values() if node.kind == "output"), key=lambda n: n.name.span)


def read_outline(source: Source) -> Outline:
    outline = Outline(source, read_document(source).fields("a transform", "nodes", "variables schedule description"))
    entries = outline.top["nodes"].pairs()
    names = {name.text.lower(): name.text for name, _ in entries}
    found: dict[str, Written] = {}
    for name, entry in entries:
        with collecting(outline.errors):
            found[name.text.lower()] = _node(name, entry, names)
    for node in found.values():
        if ends := [found[name].name.text for name in node.inputs if name in found and found[name].kind == "output"]:
            way_out = f"Read the node that feeds {ends[0]}."
            outline.errors.append(node.name.refuse(f"{ends[0]} is an output, which no node can read.", way_out))
    if len(found) == len(entries) and not any(node.kind == "output" for node in found.values()):
        way_out = "Add one, such as `result: {output: last_node, to: a_table}`."
        outline.errors.append(outline.top["nodes"].refuse("this transform has no output node.", way_out))
    try:
        outline.nodes = {name: found[name] for name in _in_order(found) if name in found}
    except CycleError as error:
        cause = f"these nodes form a cycle: {' → '.join(names[name] for name in error.args[1])}."
        outline.errors.append(found[error.args[1][0]].name.refuse(cause, "A node can't depend on itself."))
    return outline


def _in_order(nodes: dict[str, Written]) -> list[str]:
    """The file's order, if that has each node after its inputs."""
    order = list(TopologicalSorter({name: node.inputs for name, node in nodes.items()}).static_order())
    position = {name: index for index, name in enumerate(nodes)}
    ordered = all(position.get(inner, -1) < position[name] for name, node in nodes.items() for inner in node.inputs)
    return list(nodes) if ordered else order


def _node(name: Entry, entry: Entry, names: dict[str, str]) -> Written:
    keys = [key.text.lower() for key, _ in entry.pairs()]
    kinds = [key for key in keys if key in KINDS]
    if len(kinds) != 1:
        cause = f"{name.text} is both {' and '.join(kinds)}." if kinds else f"{name.text} is no known kind of node."
        known = f"Give it one of {', '.join(KINDS)}."
        raise name.refuse(cause, "Make a node of each." if kinds else nearest(" ".join(keys[:1]), KINDS, known))
    (kind,), own = kinds, name.text.lower()
    required, optional, _ = KINDS[kind]
    fields = entry.fields(f"this {kind} node", f"{kind} {required}", f"{optional} description")
    if kind == "input":
        lookups = fields["lookups"].items() if "lookups" in fields else []
        related = (value for lookup in lookups for key, value in lookup.pairs() if key.text.lower() == "table")
        tables = [fields[kind], *related]
        return Written(name, kind, fields, (), frozenset(table.text.lower() for table in tables))
    if kind == "sql":
        read = objects_read(fields[kind].sql("query"))
        inputs = sorted(read & (names.keys() - {own}))
        return Written(name, kind, fields, tuple(inputs), frozenset(read.difference(inputs)))
    given = fields[kind].items() if kind in ("join", "append", "python") else [fields[kind]]
    for each in given:
        if each.text.lower() not in names:
            otherwise = f"To read a table, add `{each.text}: {{input: {each.text}}}`."
            raise each.refuse(f"there is no node {each.text}.", nearest(each.text, names.values(), otherwise))
    if not given:
        raise fields[kind].refuse(f"this {kind} node reads no node.")
    return Written(name, kind, fields, tuple(each.text.lower() for each in given), frozenset())
