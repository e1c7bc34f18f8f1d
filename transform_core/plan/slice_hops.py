"""Lets hopping windows share their work: rows are aggregated by slice, and only those results go to each window."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from transform_core import types
from transform_core.expressions.expression import Expr, apply, read, reads_now
from transform_core.expressions.time_steps import later
from transform_core.plan.building import NewSlot, extended, only, plain_call, where
from transform_core.plan.derive_frontiers import Frontiers
from transform_core.plan.push_filters import reads_only
from transform_core.plan.relations import Aggregate, Call, Filter, Hop, MergedSlices, Project, Relation, transformed

# What makes a window's result of its slices'.
_MERGED_BY = {"count": "sum", **{name: name for name in ("sum", "min", "max", "bool_and", "bool_or")}}


def slice_hops(plan: Relation, new_slot: NewSlot) -> Relation:
    return transformed(plan, partial(_sliced, new_slot))


def _sliced(new_slot: NewSlot, step: Relation) -> Relation:
    if not (isinstance(step, Aggregate) and step.keys):
        return step
    hop, filters = step.inputs[0], list[Filter]()
    while isinstance(hop, Filter):
        filters, hop = [hop, *filters], hop.inputs[0]
    if not isinstance(hop, Hop) or not all(_is_mergeable(call, hop.inputs[0]) for call in step.calls):
        return step
    rows, added = hop.inputs[0], hop.slots[len(hop.inputs[0].slots) :]
    # Slices close, and that makes records late. So the windows must close as well.
    if not any(key.slot in added for key in step.keys):
        return step
    values = [*step.keys, *(each.condition for each in filters)]
    if reads_now(values) or not all(reads_only(value, rows) or set(value.reads) <= set(added) for value in values):
        return step

    slice_ = rows.slots[-1]
    for each in (each for each in filters if reads_only(each.condition, rows)):
        rows = where(rows, each.condition, each.text)
    keys = {
        key: new_slot(slot.name, slot.type)
        for slot, key in zip(step.slots, step.keys, strict=False)
        if reads_only(key, rows)
    }
    results = step.slots[len(step.keys) :]
    partials = [new_slot(slot.name, slot.type) for slot in results]
    grouped = Aggregate((*keys.values(), slice_, *partials), (rows,), (*keys, read(slice_)), step.calls)
    slices = only(grouped, (*keys.values(), *partials, slice_))
    spread: Relation = replace(hop, slots=(*slices.slots, *added), inputs=(slices,), is_of_results=True)
    for each in (each for each in filters if not reads_only(each.condition, rows)):
        spread = where(spread, each.condition, each.text)

    calls = tuple(_merging(call, read(slot)) for call, slot in zip(step.calls, partials, strict=True))
    own_keys = tuple(read(keys[key]) if key in keys else key for key in step.keys)
    groups, merged = (
        step.slots[: len(step.keys)],
        [new_slot(s.name, c.type) for s, c in zip(results, calls, strict=True)],
    )
    windows = Aggregate((*groups, *merged), (spread,), own_keys, calls)
    finished = (
        apply("CAST({0} AS BIGINT)", [read(slot)], types.BIGINT) if call.function == "count" else read(slot)
        for call, slot in zip(step.calls, merged, strict=True)
    )
    return Project(step.slots, (windows,), (*map(read, groups), *finished))


def merged_slices(step: Aggregate, frontiers: Frontiers, new_slot: NewSlot) -> Relation | None:
    """For final results, a slice needn't go to each of its windows: they can all read it when they close."""
    hop = step.inputs[0]
    if not (isinstance(hop, Hop) and hop.is_of_results and step.calls):
        return None
    slices, (start, end, _) = hop.inputs[0], hop.slots[-3:]
    time = frontiers.timed(read(slices.slots[-1]), slices)
    if time is None:
        return None
    keys = {
        key: new_slot(slot.name, slot.type)
        for slot, key in zip(step.slots, step.keys, strict=False)
        if reads_only(key, slices)
    }
    results = step.slots[len(step.keys) :]
    slots, own_keys = (*keys.values(), start, *results), (*keys, time.value)
    merged = MergedSlices(slots, (slices,), own_keys, step.calls, hop.slide, hop.size, closes_by=time, is_final=True)
    values = (read(keys[key]) if key in keys else key for key in step.keys)
    return Project(step.slots, (extended(merged, {end: later(read(start), hop.size)}),), (*values, *map(read, results)))


def _is_mergeable(call: Call, rows: Relation) -> bool:
    return call.function in _MERGED_BY and not call.distinct and all(reads_only(each, rows) for each in call.operands)


def _merging(call: Call, partial_result: Expr) -> Call:
    type_ = types.decimal(types.MAX_PRECISION, 0) if call.function == "count" else call.type
    return plain_call(_MERGED_BY[call.function], partial_result, type_)
