"""Finds the steps of a streaming plan in which something closes as time passes, and says by which time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from transform_core.expressions.expression import Expr, read
from transform_core.plan.building import NewSlot, only
from transform_core.plan.derive_changes import is_updating
from transform_core.plan.derive_frontiers import Frontiers
from transform_core.plan.order_asof import ordered_asof
from transform_core.plan.prune_columns import shared_partition
from transform_core.plan.relations import (
    Aggregate,
    AsOfJoin,
    Call,
    ChangeLog,
    Filter,
    FirstRow,
    IntervalBound,
    Join,
    OrderedWindow,
    OverWindow,
    Relation,
    Sessions,
    SortKey,
    Timed,
    TimeRange,
    TopN,
    transformed,
)
from transform_core.plan.slice_hops import merged_slices
from transform_core.sql.frontier import fineness


def close_windows(plan: Relation, emits_final: bool, derives_time: bool, new_slot: NewSlot) -> Relation:
    """With `emits_final`, a group that closes gives its rows only then. See `Transform` for `derives_time`."""
    return transformed(plan, _Closer(emits_final, derives_time, new_slot).closed)


class _Closer:
    def __init__(self, emits_final: bool, derives_time: bool, new_slot: NewSlot) -> None:
        self._emits_final, self._derives_time, self._new_slot = emits_final, derives_time, new_slot
        self._frontiers = Frontiers(derives_time)

    def closed(self, step: Relation) -> Relation:
        match step:
            case AsOfJoin():
                return ordered_asof(step, self._frontiers, self._new_slot) or step
            case Join() if not any(map(is_updating, step.inputs)):
                return self._join(step)
            case Aggregate():
                merged = merged_slices(step, self._frontiers, self._new_slot) if self._emits_final else None
                return merged or self._aggregate(step)
            case Sessions() if not is_updating(rows := step.inputs[0]):
                time = self._frontiers.timed(step.calls[0].operands[0], rows)
                return replace(step, closes_by=time, is_final=self._emits_final) if time else step
            case OverWindow() if not isinstance(step, Sessions | ChangeLog):
                return self._window(step)
        return step

    def _join(self, join: Join) -> Join:
        equal = [TimeRange(ours, theirs, 0, 0) for ours, theirs in join.keys if self._derives_time]
        bounds = []
        for each in (*join.ranges, *equal):
            left, right = map(self._frontiers.timed, (each.left, each.right), join.inputs)
            bounds += [IntervalBound((left, right), each.least, each.most)] if left and right else []
        return (
            replace(join, window=max(bounds, key=lambda bound: self._merit(bound.times[0], join.inputs[0])))
            if bounds
            else join
        )

    def _aggregate(self, step: Aggregate) -> Relation:
        if time := self._closing(step.keys, step.inputs[0]):
            # DISTINCT's rows are final at once.
            return replace(step, closes_by=time, is_final=self._emits_final and bool(step.calls))
        sessions = step.inputs[0]
        while isinstance(sessions, Filter):
            sessions = sessions.inputs[0]
        if not (isinstance(sessions, Sessions) and sessions.closes_by):
            return step
        start, end = sessions.slots[-2:]
        if not {value.sql for value in (read(start), *sessions.calls[0].partition)} <= {key.sql for key in step.keys}:
            return step
        # Each group is within one session, so that session's end splits none.
        slots = (self._new_slot("", end.type), *step.slots)
        return only(self._aggregate(replace(step, slots=slots, keys=(read(end), *step.keys))), step.slots)

    def _window(self, step: OverWindow) -> Relation:
        rows, call = step.inputs[0], step.calls[0]
        time, is_top_n = self._closing(shared_partition(step, step.slots) or (), rows), isinstance(step, TopN)
        if not is_updating(rows):
            is_first = isinstance(step, TopN) and step.count == 1 and call.function == "row_number"
            if is_first and call.partition and not _order_within(call):
                return FirstRow(step.slots, step.inputs, (replace(call, template=""),), (), closes_by=time)
            may_wait = not is_top_n or (self._emits_final and not time)
            if may_wait and (ordered := self._ordered(step)):
                return ordered
        return replace(step, closes_by=time, is_final=self._emits_final) if time else step

    def _ordered(self, step: OverWindow) -> Relation | None:
        """One step for each partition and order, if all its calls only look back in time."""
        rows, alike = step.inputs[0], dict[object, list[int]]()
        for number, call in enumerate(step.calls):
            alike.setdefault((frozenset(call.partition), call.order), []).append(number)
        added = step.slots[len(rows.slots) :]
        for numbers in alike.values():
            calls = tuple(step.calls[number] for number in numbers)
            first = next(iter(_order_within(calls[0])), None)
            frontier = self._frontiers.of_value(first.value, rows) if first and not first.descending else None
            if not (first and frontier and all(call.lookback for call in calls)):
                return None
            keys = [
                key
                for key in calls[0].partition
                if (own := self._frontiers.of_value(key, rows)) and own.rises_with(frontier)
            ]
            slots, time = (*rows.slots, *(added[number] for number in numbers)), Timed(first.value, frontier.at)
            rows = OrderedWindow(slots, (rows,), calls, step.ties, time, closes_by=self._closing(keys, rows))
        return rows if rows.slots == step.slots else only(rows, step.slots)

    def _closing(self, keys: Sequence[Expr], rows: Relation) -> Timed | None:
        times = list(filter(None, (self._frontiers.timed(key, rows) for key in keys)))
        return max(times, key=lambda time: self._merit(time, rows)) if times else None

    def _merit(self, time: Timed, rows: Relation) -> tuple[int, int]:
        """An hour closes sooner than a day. Of a window's bounds the start is better, since the end rises with it."""
        frontier = self._frontiers.of_value(time.value, rows)
        assert frontier
        return fineness(time.frontier), -len(frontier.from_others)


def _order_within(call: Call) -> list[SortKey]:
    """Without the keys that are the same throughout a partition."""
    same = {key.sql for key in call.partition}
    return [key for key in call.order if key.value.sql not in same]
