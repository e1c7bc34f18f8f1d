"""Fits a result to the table that it is written to, and checks that the mode can work there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from sqlglot import exp

from batch.plan import Mode, Output
from transform_core.errors import Refused, nearest
from transform_core.expressions.expression import Expr, Slot
from transform_core.objects import Table
from transform_core.plan.binding.expression import ExpressionBinder
from transform_core.plan.binding.scope import Scope
from transform_core.plan.binding.select_list import Item, Selection
from transform_core.plan.binding.table_query import TableBinder
from transform_core.plan.binding.target import fit_item
from transform_core.plan.derive_keys import missing_from_key
from transform_core.plan.relations import Aggregate, Relation, TableScan, in_order
from transform_core.syntax.source import Source, Span, placed

# `keep`, or each column's name and value.
WhenAbsent = Literal["keep"] | Sequence[tuple[exp.Expr, exp.Expr]] | None


class NarrowKey(Refused):
    """Different rows of a result could share the target's key."""


@dataclass(frozen=True)
class Request:
    """An output as it is written. Its items are named after the target's columns."""

    name: str
    at: exp.Expr | Span
    selection: Selection
    target: Table
    creates: bool
    # None if the file doesn't say.
    written_mode: Mode | None
    when_absent: WhenAbsent = None
    qualifier: tuple[str, str] | None = None
    # How to say `when_absent` in this kind of file, with {} for its value.
    absent_form: str = "when_absent: {}"

    @property
    def mode(self) -> Mode:
        return self.written_mode or "replace"


def fit_output(request: Request, binder: TableBinder, source: Source) -> Output:
    target, mode = request.target, request.mode
    given = {item.name.lower(): item for item in request.selection.items}
    columns = tuple(c for c in target.columns if c.name.lower() in given and (mode != "delete" or c.name in target.key))
    for item in request.selection.items if mode != "delete" else ():
        if item.name.lower() not in {column.name.lower() for column in columns}:
            hint = nearest(item.name, [c.name for c in target.columns], "Map the columns to write with `fields`.")
            raise source.refuse(item.node, f"{target.name} has no column {item.name}.", hint)
    with placed(source, request.at):
        _check_mode(request, {column.name for column in columns})
        items = tuple(fit_item(given[column.name.lower()], column, target, source) for column in columns)
        relation = binder.project(Selection(request.selection.input, items))
        slots = {column.name: slot for column, slot in zip(columns, relation.slots, strict=True)}
        _check_category(target, relation)
        _check_key(request, relation, slots)
        absent = _when_absent(request, relation, [name for name in slots if name not in target.key], source)
    return Output(
        request.name,
        target,
        mode,
        relation,
        columns,
        source.place(request.at),
        request.creates,
        absent,
        request.qualifier,
        is_mode_written=request.written_mode is not None,
    )


def _check_mode(request: Request, filled: set[str]) -> None:
    target, mode = request.target, request.mode
    if request.creates and mode in ("update", "delete"):
        raise Refused(f"there is no table {target.name} to {mode} rows of.", "Define it with CREATE TABLE.")
    if not target.key and mode in ("upsert", "update", "delete"):
        raise Refused(f"{mode} finds rows by their key, and {target.name} has none.", "Give it a primary key.")
    for column in target.columns:
        required = column.name in target.key or (column.not_null and mode not in ("update", "delete"))
        if required and column.name not in filled:
            role = "is in the key" if column.name in target.key else "is NOT NULL"
            raise Refused(f"{target.name}.{column.name} {role}, and gets no value.", "Give it one.")
    if mode == "update" and filled <= set(target.key):
        raise Refused("this update sets no column.", "Give it one beside the key.")
    if request.qualifier and request.qualifier[0] not in target.key:
        cause = f"the key qualifier {request.qualifier[0]} isn't in the key of {target.name}."
        raise Refused(cause, "Give the table a primary key with that column.")


def _check_category(target: Table, relation: Relation) -> None:
    for table in (step.table for step in in_order([relation]) if isinstance(step, TableScan)):
        if table.category != target.category:
            rule = "a batch transform goes from lake to lake or from model to model"
            cause = f"{rule}, and {table.name} is {table.category} while {target.name} is {target.category}."
            raise Refused(cause, "Give both the same category.")


def _check_key(request: Request, relation: Relation, slots: Mapping[str, Slot]) -> None:
    target = request.target
    if not target.key or request.mode == "delete":
        return
    if missing := missing_from_key(relation, [slots[name] for name in target.key]):
        names = ", ".join(dict.fromkeys(slot.name for slot in missing))
        cause = f"the key of {target.name} is too narrow: rows that differ only in {names} would share it."
        raise NarrowKey(cause, "Add that to the key, as a column or inside COMPOSITE_KEY(…), or aggregate by the key.")


def _when_absent(request: Request, relation: Relation, settable: Sequence[str], source: Source) -> dict[str, Expr]:
    if request.mode != "update" and request.when_absent is not None:
        raise Refused(f"when_absent is for an update, and this is a{'n' * (request.mode[0] in 'ui')} {request.mode}.")
    is_unsaid = request.when_absent is None and request.mode == "update"
    if is_unsaid and any(isinstance(step, Aggregate) for step in in_order([relation])):
        forms = [request.absent_form.format(value) for value in (f"{{{settable[0]}: 0}}", "keep")]
        cause = "this update is fed by an aggregate, so a group that vanishes would leave its last figure behind."
        raise Refused(cause, f"Say what such a row gets, with `{forms[0]}`, or write `{forms[1]}`.")
    if request.when_absent is None or request.when_absent == "keep":
        return {}
    columns = {column.name.lower(): column for column in request.target.columns if column.name in settable}
    values = {}
    for name, node in request.when_absent:
        if not (column := columns.get(name.name.lower())):
            hint = nearest(name.name, settable, f"It sets {', '.join(settable)}.")
            raise source.refuse(name, f"this update doesn't set {name.name}.", hint)
        item = Item(column.name, ExpressionBinder(source, Scope()).bind(node), node)
        values[column.name] = fit_item(item, column, request.target, source).value
    if unsaid := [name for name in settable if name not in values]:
        way_out = "Give each a value, or NULL. To keep some, update them in an output of their own."
        raise Refused(f"when_absent leaves {', '.join(unsaid)} out, which would go stale.", way_out)
    return values
