"""Derives the frontiers of a streaming plan's columns: the values below which no more changes come.

A source's time column has its watermark for a frontier. An expression that never falls as its time rises has that
expression of the time's frontier. A step that holds rows back until they are final keeps only the frontier of the
time that it waits for, and those of the columns that rise with that.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from transform_core import types
from transform_core.expressions import functions
from transform_core.expressions.casts import cast
from transform_core.expressions.expression import Expr, Slot, read, reads_now, secrets_of
from transform_core.expressions.rewrite import rewrite, substitute
from transform_core.expressions.time_steps import first_window, later
from transform_core.objects import METADATA
from transform_core.plan.relations import (
    WATERMARK,
    Aggregate,
    FirstRow,
    Hop,
    Join,
    MergedSlices,
    OrderedWindow,
    OverWindow,
    Project,
    Relation,
    Scan,
    Sessions,
    Timed,
    Union,
    in_order,
    is_calc,
)

# No zone's clocks go back by more, in microseconds.
_CLOCK_CHANGE = 2 * 3_600_000_000


@dataclass(frozen=True, eq=False)
class Frontier:
    """One object stands for a column under all its names.

    `from_others` has, for each column that this one rises with, its least value where that one is `WATERMARK`.
    """

    at: Expr
    from_others: Mapping[Frontier, Expr]

    def then(self, function: Expr) -> Frontier:
        """That of a column that is at least this function of ours."""
        through = {other: _of(function, own) for other, own in self.from_others.items()}
        return Frontier(_of(function, self.at), through | {self: function})

    def rises_with(self, other: Frontier) -> bool:
        return other is self or other in self.from_others

    def function_of(self, other: Frontier) -> Expr:
        return read(WATERMARK) if other is self else self.from_others[other]


BySlot = Mapping[Slot, Frontier]


class Frontiers:
    """Without `through_expressions`, only a time column that is unchanged has one."""

    def __init__(self, through_expressions: bool = True) -> None:
        self._through_expressions = through_expressions
        self._found: dict[Relation, BySlot] = {}
        self._of_values: dict[tuple[Frontier, str], Frontier] = {}

    def of(self, rows: Relation) -> BySlot:
        for step in in_order([rows], self._found.__contains__):
            if step not in self._found:
                self._found[step] = self._derive(step)
        return self._found[rows]

    def of_value(self, value: Expr, rows: Relation) -> Frontier | None:
        if value.slot or len(value.reads) != 1:
            return self.of(rows).get(value.slot) if value.slot else None
        if not (self._through_expressions and (base := self.of(rows).get(value.reads[0])) and _rises(value)):
            return None
        function = _as_function(value)
        return self._of_values.setdefault((base, function.sql), base.then(function))

    def timed(self, value: Expr, rows: Relation) -> Timed | None:
        frontier = self.of_value(value, rows)
        return Timed(value, frontier.at) if frontier else None

    def _derive(self, step: Relation) -> BySlot:
        match step:
            case Scan(stream=stream):
                columns = zip(step.slots, (*stream.columns, *METADATA), strict=True)
                times = (slot for slot, column in columns if column.name == stream.time_column and not stream.is_keyed)
                return {slot: Frontier(read(WATERMARK), {}) for slot in times}
            case Project():
                return self._computed(step.slots, step.values, step.inputs[0])
            case Union():
                return self._stacked(step)
            case Hop() if slices := self.of(step.inputs[0]).get(step.inputs[0].slots[-1]):
                start = Frontier(first_window(slices.at, step.slide, step.size), {})
                bounds = start, start.then(later(read(WATERMARK), step.size))
                return {**self.of(step.inputs[0]), **dict(zip(step.slots[-3:], bounds, strict=False))}
            case MergedSlices(closes_by=time) if time:
                return {
                    step.slots[len(step.keys) - 1]: Frontier(first_window(time.frontier, step.slide, step.size), {})
                }
            case Join(window=window) if window:
                return self._joined(step)
            case Sessions(closes_by=time) if time:
                return {step.slots[-1]: Frontier(time.frontier, {})}
            case Aggregate(closes_by=time) if time:
                keys = self._computed(step.slots, step.keys, step.inputs[0])
                return self._rising_with(time, step.inputs[0], keys) if step.calls else keys
            case FirstRow():
                return self.of(step.inputs[0])
            case OrderedWindow(time=time) | OverWindow(closes_by=time) if time:
                return self._rising_with(time, step.inputs[0], self.of(step.inputs[0]))
        return self.of(step.inputs[0]) if is_calc(step) else {}

    def _computed(self, slots: Sequence[Slot], values: Sequence[Expr], rows: Relation) -> BySlot:
        found = {slot: self.of_value(value, rows) for slot, value in zip(slots, values, strict=False)}
        return {slot: frontier for slot, frontier in found.items() if frontier}

    def _rising_with(self, time: Timed, rows: Relation, among: BySlot) -> BySlot:
        own = self.of_value(time.value, rows)
        return {slot: frontier for slot, frontier in among.items() if own and frontier.rises_with(own)}

    def _stacked(self, union: Union) -> BySlot:
        by_slot: dict[Slot, list[Frontier]] = {}
        for slot, *own in zip(union.slots, *(inner.slots for inner in union.inputs), strict=True):
            found = [self.of(inner).get(column) for inner, column in zip(union.inputs, own, strict=True)]
            by_slot |= {slot: list(filter(None, found))} if all(found) else {}

        def function(ours: Slot, other: Slot) -> Expr | None:
            pairs = list(zip(by_slot[ours], by_slot[other], strict=True))
            return _least([a.function_of(b) for a, b in pairs]) if all(a.rises_with(b) for a, b in pairs) else None

        return _related({slot: _least([each.at for each in own]) for slot, own in by_slot.items()}, function)

    def _joined(self, join: Join) -> BySlot:
        """A row that is kept can still pair, or turn out to be unmatched. An optional side may then have no time."""
        assert join.window
        (left, right), found = join.window.times, dict[Slot, Frontier]()
        kept = later(right.frontier, -join.window.most), later(left.frontier, join.window.least)
        for side, (rows, time) in enumerate(zip(join.inputs, join.window.times, strict=True)):
            if not join.keeps_unmatched[1 - side]:
                found |= self._held_back(time, rows, _least([time.frontier, kept[side]]))
        return {slot: frontier for slot, frontier in found.items() if slot in join.slots}

    def _held_back(self, time: Timed, rows: Relation, until: Expr) -> BySlot:
        own, rising = self.of_value(time.value, rows), self._rising_with(time, rows, self.of(rows))
        assert own

        def function(ours: Slot, other: Slot) -> Expr | None:
            return rising[ours].function_of(rising[other]) if rising[ours].rises_with(rising[other]) else None

        return _related({slot: _of(each.function_of(own), until) for slot, each in rising.items()}, function)


def _related(frontiers: Mapping[Slot, Expr], function: Callable[[Slot, Slot], Expr | None]) -> BySlot:
    """New frontiers, given the function, if any, by which one column rises with another."""
    others: dict[Slot, dict[Frontier, Expr]] = {slot: {} for slot in frontiers}
    made = {slot: Frontier(at, others[slot]) for slot, at in frontiers.items()}
    for slot, own in others.items():
        own |= {made[other]: by for other in made if other is not slot and (by := function(slot, other))}
    return made


def _rises(value: Expr) -> bool:
    time: Expr | None = value
    while time and not time.slot:
        time = time.facts.rises_with
    return time is not None and not (reads_now([value]) or secrets_of(value))


def _as_function(value: Expr) -> Expr:
    """The least that it can be, once its column has reached `WATERMARK`."""

    def at_least(node: Expr) -> Expr:
        if not (node.facts.changes_zone and node.reads):
            return node
        time, zone = node.operands
        soon = replace(node, operands=(later(time, _CLOCK_CHANGE), zone))
        return _least([node, later(soon, -_CLOCK_CHANGE)])

    (slot,) = value.reads
    return cast(rewrite(substitute(value, {slot: cast(read(WATERMARK), slot.type)}), at_least), types.TIMESTAMP)


def _of(function: Expr, value: Expr) -> Expr:
    return substitute(function, {WATERMARK: value})


def _least(values: Sequence[Expr]) -> Expr:
    distinct = list({value.sql: value for value in values}.values())
    return functions.call("LEAST", distinct) if distinct[1:] else distinct[0]
