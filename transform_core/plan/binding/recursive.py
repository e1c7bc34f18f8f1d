"""WITH RECURSIVE: a first query, UNION, and one that reads the last round's rows."""

from __future__ import annotations

from dataclasses import replace

from transform_core.errors import Refused
from transform_core.expressions.coercion import assign
from transform_core.plan.binding.select_list import Selection
from transform_core.plan.building import NewSlot, only
from transform_core.plan.prune_columns import prune_columns
from transform_core.plan.relations import Materialized, Recursive, Relation, in_order


def fitted_to(first: Relation, later: Selection) -> Selection:
    """The first query decides the types."""
    if len(later.items) != len(first.slots):
        raise Refused(f"the recursive query has {len(later.items)} columns, and the first has {len(first.slots)}.")
    items = []
    for item, slot in zip(later.items, first.slots, strict=True):
        if (value := assign(item.value, slot.type)) is None:
            cause = f"{slot.name} starts as {slot.type}, and later rounds give {item.value.type}."
            raise Refused(cause, f"CAST it to {item.value.type} in the first query.")
        items.append(replace(item, value=value))
    return replace(later, items=tuple(items))


def recursive(
    name: str, first: Relation, last_round: Materialized, step: Relation, distinct: bool, new_slot: NewSlot
) -> Recursive:
    """Whatever the step reads that doesn't depend on the last round becomes an input, which is evaluated once."""
    live = prune_columns([step])
    varying: dict[Relation, Relation] = {last_round: last_round}
    fixed: dict[Relation, Materialized] = {}
    for each in in_order([step]):
        if varying.keys() & each.inputs:
            fixed |= {i: Materialized(i.slots, (), "") for i in each.inputs if i not in varying and i not in fixed}
            varying[each] = replace(each, inputs=tuple(varying.get(inner) or fixed[inner] for inner in each.inputs))
    inputs = (first, *(only(inner, [slot for slot in inner.slots if slot in live[inner]]) for inner in fixed))
    slots = tuple(new_slot(slot.name, slot.type) for slot in first.slots)
    return Recursive(slots, inputs, name, varying[step], (last_round, *fixed.values()), distinct)
