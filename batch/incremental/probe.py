"""A probe picks the rows whose values are among some stored tuples."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from batch.engine.session import Session
from batch.stores.delta import Bounds
from transform_core import types
from transform_core.expressions.conditions import all_of
from transform_core.expressions.expression import Expr, Slot, in_template, read, splice, tried
from transform_core.plan.derive_keys import recoverable
from transform_core.plan.relations import Filter, Materialized, Relation, SemiJoin

_ORDERED = {*types.INTEGERS, *types.TIMES}


@dataclass(frozen=True)
class Part:
    """A value, and the stored column that it must equal or, as a `floor`, be no less than the least of."""

    value: Expr
    column: str
    floor: bool = False


@dataclass(frozen=True)
class Tuples:
    """A stored table. Beside the probed columns it may have `witnesses`: slots that those were computed from."""

    session: Session
    table: str
    witnesses: frozenset[Slot] = frozenset()
    _ranges: dict[str, Bounds | None] = field(default_factory=dict, compare=False)

    def range_of(self, column: str) -> Bounds | None:
        """None if the column has a NULL."""
        if column not in self._ranges:
            ends = ", ".join(f"CAST({end}({column}) AS VARCHAR)" for end in ("min", "max"))
            ((nulls, least, most),) = self.session.rows(f"SELECT count(*) - count({column}), {ends} FROM {self.table}")
            self._ranges[column] = None if nulls or least is None else (least, most)
        return self._ranges[column]


@dataclass(frozen=True)
class Probe:
    """NULL matches NULL. With no parts, every row is picked."""

    tuples: Tuples
    parts: tuple[Part, ...]

    @property
    def is_plain(self) -> bool:
        return all(part.value.slot for part in self.parts)

    @property
    def picks_nulls(self) -> bool:
        """Whether it may pick a row in which all its values are NULL."""
        return not any(self.tuples.range_of(part.column) for part in self.parts)

    def through(self, values: dict[Slot, Expr]) -> Probe:
        """A plain probe in terms of what its slots were computed from, without those that aren't given."""
        parts = (
            replace(part, value=values[slot]) for part in self.parts if (slot := part.value.slot) in values and slot
        )
        return Probe(self.tuples, tuple(part for part in parts if part.value.reads))

    def within(self, slots: Sequence[Slot]) -> Probe:
        return self.through({slot: read(slot) for slot in slots})

    def weakened(self) -> Probe:
        """A plain one that picks at least the same rows."""
        return Probe(self.tuples, tuple(dict.fromkeys(each for part in self.parts for each in self._implied(part))))

    def bounds(self) -> dict[Slot, Bounds]:
        found = ((part, self.tuples.range_of(part.column)) for part in self.parts if part.value.kind in _ORDERED)
        return {
            slot: (ends[0], None if part.floor else ends[1])
            for part, ends in found
            if ends and (slot := part.value.slot)
        }

    def picking(self, rows: Relation) -> Iterator[Relation]:
        """The steps that pick from the rows, in order."""
        for part in (part for part in self.parts if part.floor):
            least = in_template((self.tuples.range_of(part.column) or ("",))[0])
            test = f"({{0}} >= CAST(CAST({least} AS TIMESTAMP) AS {part.value.type}))"
            yield (rows := Filter(rows.slots, (rows,), splice(test, [tried(part.value)], types.BOOLEAN), ""))
        if equal := [part for part in self.parts if not part.floor]:
            slots = tuple(Slot(f"k{number}", "", part.value.type) for number, part in enumerate(equal))
            columns = ", ".join(f"{part.column} AS {slot.id}" for part, slot in zip(equal, slots, strict=True))
            stored = Materialized(slots, (), f"SELECT {columns} FROM {self.tuples.table}")
            condition = all_of(list(map(self._matches, equal, slots)))
            yield SemiJoin(rows.slots, (rows, stored), (), (False, False), condition, None, anti=False)

    def _matches(self, part: Part, stored: Slot) -> Expr:
        operator = "=" if self.tuples.range_of(part.column) else "IS NOT DISTINCT FROM"
        return splice(f"({{0}} {operator} {{1}})", [tried(part.value), read(stored)], types.BOOLEAN)

    def _implied(self, part: Part) -> Iterator[Part]:
        value = part.value
        if value.slot:
            yield part
            return
        never_null = self.tuples.range_of(part.column) is not None
        for each in () if part.floor else (value, *(value.facts.determines if never_null else ())):
            yield from (Part(read(slot), slot.id) for slot in recoverable(each) if slot in self.tuples.witnesses)
        if value.facts.floor_of and never_null:
            yield from self._implied(Part(value.facts.floor_of, part.column, floor=True))
