"""Writebacks and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from batch.plan import Mode
from batch.salesforce.graph import Formula, Graph, Node, listed
from batch.salesforce.objects import Sketch
from batch.salesforce.rows import NodeOutput
from batch.salesforce.values import sql_name, text, typed
from transform_core import types
from transform_core.errors import Refused
from transform_core.types import Kind


@dataclass(frozen=True)
class Write:
    target: Sketch
    mode: Mode
    # A field, and the target's column that it goes to.
    mappings: Sequence[tuple[str, str]]
    sequence: int | None = None
    # Whether Salesforce gives a new row its Id.
    generates_id: bool = False
    # The column by which an upsert finds a row, if not the key.
    external_id: str = ""
    # The ORDER BY that picks one of the rows with the same key.
    first_by: str = ""
    # Whether the mode is only a guess. It is then left unwritten, so that it deletes no one else's rows.
    is_guess: bool = False


def write(graph: Graph, rows: NodeOutput, request: Write) -> None:
    target, mode = request.target, request.mode
    rows, fields = _fitted(graph, rows, request)
    if request.external_id and request.external_id.lower() != "id":
        rows = _with_existing_id(graph, rows, fields, request)
    if request.generates_id and mode in ("insert", "upsert", "replace") and target.key in (("Id",), ("id",), ("ID",)):
        rows = _with_generated_id(graph, rows, fields, request)
    for column in (column for column in target.key if column.lower() not in map(str.lower, fields)):
        raise Refused(f"it maps no field to {column}, which is in the key of {target.name}.")
    key = [sql_name(field) for column, field in fields.items() if column.lower() in map(str.lower, target.key)]
    if request.first_by and not key:
        raise Refused(f"it keeps one row for each key, and {target.name} has no key.")
    if request.first_by:
        rows = _first(graph, rows, f"PARTITION BY {', '.join(key)} {request.first_by}")
    elif graph.name in graph.unproven:
        # Equal rows become one. Different rows under one key still fail the run.
        rows = _first(graph, rows, f"PARTITION BY {', '.join(map(sql_name, dict.fromkeys(fields.values())))}")
    if mode == "insert":
        graph.note("a row that an earlier run inserted, with the same values, isn't inserted again.")
    written = None if request.is_guess else mode
    node: Node = {"output": rows.node, "to": target.name, "mode": written, "sequence": request.sequence}
    is_all = list(fields.items()) == [(name, name) for name, _ in rows]
    node["fields"] = None if is_all else listed((field, column) for column, field in fields.items())
    graph.add("written", node | {"when_absent": "keep" if mode == "update" else None})


def _fitted(graph: Graph, rows: NodeOutput, request: Write) -> tuple[NodeOutput, dict[str, str]]:
    """With the fields converted that need it, and by column the field to write."""
    if not request.mappings and not rows.is_unknown and not rows.unlisted:
        raise Refused("it writes no field.")
    converted: dict[str, Formula] = {}
    fields = {}
    for field, column in request.mappings:
        value, cell = rows.value(field), request.target.column(column, is_read=False)
        value.cell.learn(cell.type, f"{graph.name} writes it to {request.target.name}.{column}")
        cell.hold(value.type)
        fitted = graph.convert.expect(value, cell.type) if cell.type else value
        if (cell.type, fitted.kind) == (types.DATE, Kind.TIMESTAMP) or (
            cell.type in (types.INT, types.BIGINT) and fitted.type and fitted.type != cell.type
        ):
            fitted = graph.convert.convert(fitted, cell.type or types.DATE)
        fields[column] = rows.find(field)[0]
        if fitted.sql != value.sql:
            if value.kind == Kind.VARCHAR:
                graph.note(f"{field} is text, and is converted because {request.target.name}.{column} is {cell.type}.")
            fields[column] = rows.unused_name(f"{column}_converted")
            converted[fields[column]] = (fitted, None)
    return graph.compute("converted", rows, converted), fields


def _with_existing_id(graph: Graph, rows: NodeOutput, fields: dict[str, str], request: Write) -> NodeOutput:
    target, found = request.target, rows.unused_name("Existing_Id")
    column = next((column for column in fields if column.lower() == request.external_id.lower()), None)
    if column is None:
        raise Refused(f"it maps no field to its external id {request.external_id}.")
    if [name.lower() for name in target.key] == [column.lower()]:
        return rows
    existing = graph.add("existing", {"input": target.name, "columns": ["Id", column]})
    node: Node = {"join": [rows.node, existing], "how": "lookup", "keys": listed([(fields[column], column)])}
    _take_id(fields)
    fields["Id"] = found
    return graph.step(
        "matched", rows, node | {"right": {"Id": found}, "order_by": "Id"}, [*rows, (found, target.column("Id"))]
    )


def _with_generated_id(graph: Graph, rows: NodeOutput, fields: dict[str, str], request: Write) -> NodeOutput:
    """From the row's values, and its number among equal rows. It has 18 characters, as Salesforce's do."""
    given = _take_id(fields)
    values = ", ".join(map(sql_name, dict.fromkeys(fields.values()))) or "TRUE"
    parts = [text(graph.name).sql, values, f"ROW_NUMBER() OVER (PARTITION BY {values})"]
    for external in (sql_name(f) for column, f in fields.items() if column.lower() == request.external_id.lower()):
        # Two new rows with one external id get one Id, so that the run notices them.
        parts[1:] = [external, f"IF({external} IS NULL, ROW_NUMBER() OVER (PARTITION BY {external}), 0)"]
    # Without the time, a new row could get the id of one that has been changed since, and overwrite it.
    parts += ["NOW()"] * (request.mode == "upsert")
    made = f"'w' || LEFT(MD5(COMPOSITE_KEY({', '.join(parts)})), 17)"
    fields["Id"] = rows.unused_name("Generated_Id")
    sql = f"COALESCE(NULLIF({sql_name(given)}, ''), {made})" if given else made
    return graph.compute("identified", rows, {fields["Id"]: (typed(sql, types.VARCHAR), None)})


def _take_id(fields: dict[str, str]) -> str | None:
    return next((fields.pop(column) for column in list(fields) if column.lower() == "id"), None)


def _first(graph: Graph, rows: NodeOutput, over: str) -> NodeOutput:
    return graph.step(
        "once", rows, {"sql": f"SELECT * FROM {sql_name(rows.node)}\nQUALIFY ROW_NUMBER() OVER ({over}) = 1"}
    )


def guess_key(graph: Graph, target: Sketch, columns: Sequence[str]) -> None:
    """For a Data 360 object, whose key the definition doesn't give."""
    if target.key or target.deployed or not columns:
        return
    stems = {column.lower().removeprefix("ssot__").removesuffix("__c"): column for column in reversed(columns)}
    key = stems.get("id") or next((stems[stem] for stem in reversed(stems) if stem.endswith(("id", "key"))), columns[0])
    target.key_by(key)
    target.key_doubt = f"{graph.name} finds rows by their key, and nothing says which that is"


def note_row_security(graph: Graph, rule: str) -> None:
    if rule:
        graph.note(f"whoever can read its target sees every row. Access is by data space, so this rule is lost: {rule}")
