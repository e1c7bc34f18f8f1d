"""The objects of a Data Processing Engine definition, and the fields of related ones."""

from __future__ import annotations

from batch.salesforce.elements import Element
from batch.salesforce.graph import Formula, Graph, Node, listed
from batch.salesforce.objects import NUMBER, Cell, Sketch
from batch.salesforce.rows import NodeOutput
from batch.salesforce.values import Value
from transform_core import types
from transform_core.types import Type

DATA_TYPES = {"Text": types.VARCHAR, "Numeric": NUMBER, "Date": types.DATE, "DateTime": types.TIMESTAMP}
DATA_TYPES |= {"Boolean": types.BOOLEAN, "MultiValue": types.array(types.VARCHAR)}
_USERS = ("owner", "createdby", "lastmodifiedby", "manager")


def object_of(graph: Graph, name: str, kind: str) -> Sketch:
    if kind.lower() in ("standardobject", "sobject", "crmobject"):
        return graph.objects.record(name)
    return graph.objects.dataset(name) if kind.lower() == "analytics" else graph.objects.use(name)


def datasource(graph: Graph, node: Element, _: list[NodeOutput]) -> NodeOutput:
    sketch = object_of(graph, node.text("sourceName"), node.text("type", "StandardObject"))
    # By the path of relationships that leads to an object: it, and its columns with their aliases.
    reached: dict[tuple[str, ...], tuple[Sketch, list[tuple[str, str]]]] = {(): (sketch, [])}
    lookups: dict[tuple[str, ...], str] = {}
    declared: dict[str, Type | None] = {}
    fields, key = [], []
    for field in node.all("fields"):
        *path, column = field.text("name").split(".")
        for depth in (depth for depth in range(len(path)) if tuple(path[: depth + 1]) not in reached):
            owner, columns = reached[tuple(path[:depth])]
            link, related = _relationship(graph, owner, path[depth])
            lookups[tuple(path[: depth + 1])] = ".".join([*path[:depth], link])
            columns += [(link, lookups[tuple(path[: depth + 1])])] if depth else []
            reached[tuple(path[: depth + 1])] = (related, [])
        alias, (owner, columns) = field.text("alias", field.text("name")), reached[tuple(path)]
        declared[alias] = field.choice("dataType", DATA_TYPES) if field.has("dataType") else None
        columns.append((column, alias))
        fields.append((alias, owner.declare(column, declared[alias])))
        key += [column] if field.flag("isPrimaryKey") and not path else []
    sketch.key_by(*key)
    related_ones = [
        {"table": reached[path][0].name, "keys": {link: "Id"}, "columns": listed(dict.fromkeys(reached[path][1]))}
        for path, link in lookups.items()
    ]
    read: Node = {"input": sketch.name, "columns": listed(reached[()][1]), "lookups": related_ones or None}
    links = [(link, Cell(types.VARCHAR)) for path, link in lookups.items() if path[1:] and link not in declared]
    rows = graph.step("read", NodeOutput(""), read, [*fields, *links])
    converted: dict[str, Formula] = {
        alias: (graph.convert.convert(rows.value(alias), type_), None)
        for (alias, cell), type_ in zip(fields, declared.values(), strict=False)
        if type_ and cell.type and cell.type != type_ and not {cell.type.kind, type_.kind} <= types.NUMBERS
    }
    return graph.select("own", graph.compute("converted", rows, converted), drop=[link for link, _ in links])


def related_id(graph: Graph, rows: NodeOutput, field: Element) -> tuple[NodeOutput, str, str]:
    """A writeback may name a parent by one of its fields. Gives the rows with its Id, that field, and its column."""
    link, parent = _link(field.text("relationshipName")), graph.objects.record(field.text("parentName"))
    source, column, found = (
        field.text("sourceFieldName"),
        field.text("targetFieldName"),
        rows.unused_name(f"Found_{link}"),
    )
    graph.convert.alike([rows.value(source), Value(column, parent.column(column))])
    parents = graph.add("parents", {"input": parent.name, "columns": list(dict.fromkeys(["Id", column]))})
    node: Node = {"join": [rows.node, parents], "how": "lookup", "keys": listed([(rows.find(source)[0], column)])}
    rows = graph.step(
        "related", rows, node | {"right": {"Id": found}, "order_by": "Id"}, [*rows, (found, parent.column("Id"))]
    )
    graph.note(f"where no {parent.name} has that {column}, {link} becomes NULL, and the row is still written.")
    return rows, found, link


def _relationship(graph: Graph, owner: Sketch, name: str) -> tuple[str, Sketch]:
    """The column that holds the related row's Id, and that row's object, which only a convention gives."""
    link = _link(name)
    related = "User" if name.lower() in _USERS else link if name.endswith("__r") else name.removeprefix("Parent")
    sketch = graph.objects.record(related or owner.name)
    owner.declare(link, types.VARCHAR)
    graph.note(f"{owner.name}.{name} is guessed to be the {sketch.name} whose Id is in {link}.")
    return link, sketch


def _link(relationship: str) -> str:
    return f"{relationship[:-3]}__c" if relationship.endswith("__r") else f"{relationship}Id"
