"""Turns a subquery that reads the columns of an outer query into a join with that query's rows.

The subquery is rewritten to give its rows for all the outer values at once, each with a *copy* of the values that it is
for. Where it equates them to values of its own, those are the copies. Otherwise it is joined to the *domain*: the
distinct outer values. That is the method of Neumann and Kemper, "Unnesting Arbitrary Queries".
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from transform_core.errors import Refused
from transform_core.expressions import functions
from transform_core.expressions.coercion import number
from transform_core.expressions.conditions import null_safe
from transform_core.expressions.expression import Expr, Slot, read
from transform_core.expressions.rewrite import substitute
from transform_core.plan.building import NewSlot, all_or_none, extended, first_rows, joined, only, where
from transform_core.plan.find_time_ranges import find_time_ranges
from transform_core.plan.order_joins import filtered, split_keys
from transform_core.plan.prune_columns import evaluated
from transform_core.plan.relations import (
    Aggregate,
    Call,
    Filter,
    GroupingSets,
    Join,
    Limit,
    Lookup,
    OverWindow,
    Project,
    Relation,
    SemiJoin,
    SetOperation,
    Union,
    Unnest,
    in_order,
)

# By outer slot, the slot that has its value.
Copies = dict[Slot, Slot]
Keys = Sequence[tuple[Expr, Expr]]


def outer_slots(subquery: Relation, among: Collection[Slot]) -> list[Slot]:
    """Those that it reads."""
    values = (value for step in in_order([subquery]) for value in evaluated(step, step.slots))
    reads = {slot for value in values for slot in value.reads}
    return [slot for slot in among if slot in reads]


def semi_join(
    outer: Relation, domain: Relation, subquery: Relation, conditions: Sequence[Expr], anti: bool, new_slot: NewSlot
) -> Relation:
    """The outer rows for which the subquery has a row that meets the conditions or, if `anti`, has none."""
    decorrelation = _Decorrelation(domain, subquery, new_slot)
    on_copies: Keys = ()
    if lifted := decorrelation.lift(subquery):
        rows, terms, values = lifted
        conditions = [*terms, *(substitute(condition, values) for condition in conditions)]
    else:
        rows, copies = decorrelation.push(subquery)
        on_copies = decorrelation.keys(copies)
    keys, others = split_keys(conditions, outer, rows)
    own_keys, ranges = (*on_copies, *keys), find_time_ranges(others, outer, rows)
    return SemiJoin(
        outer.slots, (outer, rows), own_keys, (False, False), all_or_none(others), None, anti, ranges=ranges
    )


def join_aggregate(
    outer: Relation, domain: Relation, subquery: Aggregate, keys: Keys, new_slot: NewSlot
) -> tuple[Relation, dict[Slot, Expr]]:
    """Each outer row with its one row of the subquery, and by the subquery's slots their values there.

    `keys` equate all its groups' columns. `domain` has the outer values, and perhaps fewer columns than `outer`.
    """
    decorrelation = _Decorrelation(domain, subquery, new_slot)
    rows: Relation = subquery
    if decorrelation.is_correlated(subquery):
        rows, copies = decorrelation.grouped(subquery)
        keys = [*decorrelation.keys(copies), *keys]
    return joined(outer, rows, keys, keeps_left=bool(keys)), _over_no_rows(subquery)


def join_lateral(outer: Relation, subquery: Relation, new_slot: NewSlot) -> tuple[Relation, Keys]:
    """The subquery's rows for all outer rows, and the keys that join each to its own."""
    decorrelation = _Decorrelation(outer, subquery, new_slot)
    if not decorrelation.is_correlated(subquery):
        return subquery, ()
    rows, copies = decorrelation.push(subquery)
    return rows, decorrelation.keys(copies)


def _over_no_rows(step: Aggregate) -> dict[Slot, Expr]:
    """Its calls' values, after an outer join. Of no rows, a count is 0 and all others are NULL."""
    pairs = zip(step.slots[len(step.keys) :], step.calls, strict=True)
    return {
        slot: functions.call("COALESCE", [read(slot), number("0")]) if call.function == "count" else read(slot)
        for slot, call in pairs
    }


class _Decorrelation:
    def __init__(self, outer: Relation, subquery: Relation, new_slot: NewSlot) -> None:
        self._outer, self._new_slot = outer, new_slot
        self._slots = outer_slots(subquery, outer.slots)
        self._correlated: set[Relation] = set()
        for step in in_order([subquery]):
            if self._correlated.intersection(step.inputs) or any(map(self._reads_outer, evaluated(step, step.slots))):
                self._correlated.add(step)
        # Only a domain can have NULL for a copy.
        self._has_domain = False

    def is_correlated(self, step: Relation) -> bool:
        return step in self._correlated

    def keys(self, copies: Copies) -> Keys:
        """That join the outer rows to those with their copies."""
        pairs = [(read(slot), read(copy)) for slot, copy in copies.items()]
        return [(null_safe(slot), null_safe(copy)) for slot, copy in pairs] if self._has_domain else pairs

    def lift(self, step: Relation) -> tuple[Relation, list[Expr], dict[Slot, Expr]] | None:
        """If only the filters and projections at its top are correlated: what they read, their terms and values."""
        if not self.is_correlated(step):
            return step, [], {}
        if not isinstance(step, Filter | Project) or not (lifted := self.lift(step.inputs[0])):
            return None
        rows, terms, values = lifted
        if isinstance(step, Project):
            return rows, terms, {s: substitute(value, values) for s, value in zip(step.slots, step.values, strict=True)}
        condition = substitute(step.condition, values)
        if self._reads_outer(condition) or (terms and condition.failures):
            return rows, [*terms, condition], values
        return where(rows, condition, step.text), terms, values

    def push(self, step: Relation) -> tuple[Relation, Copies]:
        """Its rows for all outer values. They have its slots and the copies, in any order."""
        if not self.is_correlated(step):
            domain, copies = self._domain()
            return joined(step, domain), copies
        match step:
            case Filter():
                return self._filter(step)
            case Aggregate():
                return self.grouped(step) if step.keys else self._total(step)
            case Join():
                return self._join(step)
            case Union() | SetOperation():
                return self._stacked(step)
            case Project() | Unnest() | OverWindow() | Limit() | Lookup():
                rows, copies = self.push(step.inputs[0])
                return self._over(step, rows, copies), copies
        raise Refused("a recursive CTE can't read the columns of an outer query.", "Join it to that query's rows.")

    def grouped(self, step: Aggregate) -> tuple[Relation, Copies]:
        """Without the row that a total has for an outer value with no rows."""
        rows, copies = self.push(step.inputs[0])
        change = _reading(copies)
        keys = (*map(read, copies.values()), *map(change, step.keys))
        calls = tuple(call.mapped(change) for call in step.calls)
        return Aggregate((*copies.values(), *step.slots), (rows,), keys, calls), copies

    def _over(self, step: Project | Unnest | OverWindow | Limit | Lookup, rows: Relation, copies: Copies) -> Relation:
        change, by = _reading(copies), tuple(map(read, copies.values()))
        slots = (*rows.slots, *(slot for slot in step.slots if slot not in step.inputs[0].slots))
        match step:
            case Project():
                return Project((*step.slots, *copies.values()), (rows,), (*map(change, step.values), *by))
            case Unnest():
                return replace(step, slots=slots, inputs=(rows,), arrays=tuple(map(change, step.arrays)))
            case OverWindow():
                calls = tuple(_partitioned(call.mapped(change), by) for call in step.calls)
                return replace(step, slots=slots, inputs=(rows,), calls=calls)
            case Lookup():
                keys, condition = _changed_keys(step.keys, change), step.condition and change(step.condition)
                return replace(step, slots=slots, inputs=(rows,), keys=keys, condition=condition)
        places = step.offset + 1, None if step.count is None else step.offset + step.count
        return first_rows(rows, by, step.order.mapped(change).order, step.ties, places, self._new_slot)

    def _filter(self, step: Filter) -> tuple[Relation, Copies]:
        chain = [step]
        while isinstance(inner := chain[0].inputs[0], Filter) and self.is_correlated(inner):
            chain.insert(0, inner)
        equated = {
            ours.slot: theirs
            for each in chain
            for pair in each.condition.equates
            for ours, theirs in (pair, pair[::-1])
            if ours.type == theirs.type and not theirs.failures and set(theirs.reads) <= set(inner.slots)
        }
        if not self.is_correlated(inner) and equated.keys() >= set(self._slots):
            copies = self._new_copies()
            rows = extended(inner, {copy: equated[slot] for slot, copy in copies.items()})
        else:
            rows, copies = self.push(inner)
        return filtered(rows, [(_reading(copies)(each.condition), each.text) for each in chain]), copies

    def _total(self, step: Aggregate) -> tuple[Relation, Copies]:
        (rows, own), (domain, copies) = self.grouped(step), self._domain()
        values = _over_no_rows(step)
        both = joined(domain, rows, _matching(copies, own), keeps_left=True)
        return Project((*values, *domain.slots), (both,), (*values.values(), *map(read, domain.slots))), copies

    def _join(self, step: Join) -> tuple[Relation, Copies]:
        left, copies = self.push(step.inputs[0])
        right, keys, theirs = step.inputs[1], step.keys, copies
        if self.is_correlated(right) or step.keeps_unmatched[1]:
            right, theirs = self.push(right)
            keys = (*_matching(copies, theirs), *keys)
        ours, others = _reading(copies), _reading(theirs)
        rows: Relation = replace(
            step,
            slots=left.slots if isinstance(step, SemiJoin) else (*left.slots, *right.slots),
            inputs=(left, right),
            keys=tuple((ours(first), others(second)) for first, second in keys),
            condition=step.condition and ours(step.condition),
            ranges=(),
        )
        if not step.keeps_unmatched[1]:
            return rows, copies
        merged = self._new_copies()
        either = {merged[s]: functions.call("COALESCE", [read(copies[s]), read(theirs[s])]) for s in self._slots}
        return extended(rows, either), merged

    def _stacked(self, step: Union | SetOperation) -> tuple[Relation, Copies]:
        pushed = ((inner, *self.push(inner)) for inner in step.inputs)
        inputs = tuple(only(rows, [*inner.slots, *own.values()]) for inner, rows, own in pushed)
        copies = self._new_copies()
        stacked = replace(step, slots=(*step.slots, *copies.values()), inputs=inputs)
        if isinstance(stacked, GroupingSets):
            stacked = replace(stacked, key=(*stacked.key, *copies.values()))
        return stacked, copies

    def _domain(self) -> tuple[Relation, Copies]:
        self._has_domain, copies = True, self._new_copies()
        return Aggregate(tuple(copies.values()), (self._outer,), tuple(map(read, copies)), ()), copies

    def _new_copies(self) -> Copies:
        return {slot: self._new_slot(slot.name, slot.type) for slot in self._slots}

    def _reads_outer(self, value: Expr) -> bool:
        return any(slot in self._slots for slot in value.reads)


def _reading(copies: Copies) -> Callable[[Expr], Expr]:
    return lambda value: substitute(value, {slot: read(copy) for slot, copy in copies.items()})


def _changed_keys(keys: Keys, change: Callable[[Expr], Expr]) -> tuple[tuple[Expr, Expr], ...]:
    return tuple((change(first), change(second)) for first, second in keys)


def _matching(ours: Copies, theirs: Copies) -> Keys:
    return [(null_safe(read(copy)), null_safe(read(theirs[slot]))) for slot, copy in ours.items()]


def _partitioned(call: Call, by: tuple[Expr, ...]) -> Call:
    within = None if call.numbers_within is None else (*call.numbers_within, *by)
    return replace(call, operands=(*call.operands, *by), partition=(*call.partition, *by), numbers_within=within)
