"""Derives whether a streaming result is append-only or updating, and which of its columns are never NULL."""

from __future__ import annotations

from transform_core.expressions.expression import Expr, Slot
from transform_core.plan.relations import (
    Aggregate,
    ChangeLog,
    FirstRow,
    Grouped,
    Join,
    OrderedWindow,
    OverWindow,
    Project,
    Relation,
    Scan,
    SemiJoin,
    Sessions,
    TableScan,
    Union,
    in_order,
    key_slots,
)


def is_updating(plan: Relation) -> bool:
    """Whether it can take a row back."""
    return why_updating(plan) is not None


def why_updating(plan: Relation) -> str | None:
    """The reason that is nearest to the result, as part of a sentence."""
    return next(
        filter(None, map(_own_reason, reversed(in_order([plan], lambda step: isinstance(step, ChangeLog))))), None
    )


def _own_reason(step: Relation) -> str | None:
    match step:
        case Scan(stream=stream) if stream.is_keyed:
            return f"{stream.name} has a key, so its rows can change or go"
        case Grouped(is_final=True) | FirstRow() | OrderedWindow() | ChangeLog():
            return None
        case Sessions():
            return "a session grows as its records come"
        case Aggregate() if step.calls:
            return "an aggregate or a set operation changes with each record of its group"
        case OverWindow():
            return "a rank, a LIMIT or a window function changes as other rows come"
        case SemiJoin(anti=True, window=None):
            return "a row that has no match is taken back when its match arrives"
        case Join() if any(step.keeps_unmatched) and not step.window:
            return "an outer join takes an unmatched row back when its match arrives"
    return None


def never_null(plan: Relation) -> set[Slot]:
    """Those of its slots of which that is plain to see."""
    found: dict[Relation, set[Slot]] = {}
    for step in in_order([plan]):
        known = set().union(*(found[inner] for inner in step.inputs))
        match step:
            case Scan(stream=source) | TableScan(table=source):
                known = {slot for slot, column in zip(step.slots, source.columns, strict=False) if column.not_null}
                is_nullable = isinstance(step, Scan) and step.stream.takes_null_keys
                known.update(() if is_nullable else key_slots(source, step.slots))
            case Project() | Aggregate():
                values = step.values if isinstance(step, Project) else step.keys
                known = {slot for slot, value in zip(step.slots, values, strict=False) if _is_present(value, known)}
            case Union():
                columns = zip(step.slots, *(inner.slots for inner in step.inputs), strict=True)
                known = {slot for slot, *own in columns if known.issuperset(own)}
            case Join():
                sides = zip(step.inputs, reversed(step.keeps_unmatched), strict=True)
                known = set().union(*(found[inner] for inner, may_be_absent in sides if not may_be_absent))
            case OverWindow():
                pairs = zip(step.slots[-len(step.calls) :], step.calls, strict=True)
                known.update(slot for slot, call in pairs if call.numbers_within is not None)
        found[step] = known
    return found[plan]


def _is_present(value: Expr, known: set[Slot]) -> bool:
    return value.literal is not None or value.slot in known
