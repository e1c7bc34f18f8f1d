"""A plan with a join, cut at that join: what each stream sends to it, and what becomes of a pair."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from transform_core import types
from transform_core.expressions import nested
from transform_core.expressions.expression import Expr, Slot, apply, as_test, read
from transform_core.formats.decode import RowDecoder
from transform_core.formats.encode import encode_rows
from transform_core.formats.fields import Reasons
from transform_core.objects import Stream
from transform_core.plan.relations import Join, Project, Relation, Scan
from transform_core.sql.engine import EvaluationError
from transform_core.sql.program import Program
from transform_core.sql.render import failure_of, tried
from transform_core.types import Column, Kind, Type


class JoinSide:
    """One side's rows, cut to the columns that are read after the join. They travel and are stored as JSON."""

    def __init__(self, join: Join, index: int, slots: Sequence[Slot]) -> None:
        own = [pair[index] for pair in join.keys]
        # The keys that can fail, and are asked only about the rows that earlier ones have matched.
        self.late_keys = [number for number, key in enumerate(own) if number and key.failures]
        keys = [_by_value(tried(key) if number else key) for number, key in enumerate(own)]
        time = [read((join.window.left, join.window.right)[index])] if join.window else []
        values = (*keys, *map(read, slots), *(failure_of(own[number], "ON") for number in self.late_keys), *time)
        outputs = tuple(Slot(f"side{number}", "the join's key", value.type) for number, value in enumerate(values))
        self._plan = Project(outputs, (join.inputs[index],), values)
        self._keys = _columns([key.type for key in keys])
        self._columns = _columns([slot.type for slot in slots])
        self._decoder = RowDecoder(self._columns)
        self.slots = tuple(slots)
        self.streams = {scan.stream.id: scan.stream for scan in self._plan.walk() if isinstance(scan, Scan)}
        self.keeps_unmatched = join.keeps_unmatched[index]

    def program(self, stream: Stream) -> Program:
        """Gives the join's keys, the row's columns, why each late key fails and, in a window, its time."""
        return Program.over_stream(self._plan, stream)

    def encode(self, arrays: Sequence[pa.Array]) -> tuple[pa.Array, pa.Array, Reasons]:
        """Each row's join key, which is empty if any part is NULL, and its JSON."""
        fields = arrays[len(self._keys) :][: len(self._columns)]
        keys, bad_keys = self.first_keys(arrays, len(self._keys))
        rows, bad_rows = encode_rows(self._columns, fields) if fields else (pa.repeat("{}", len(keys)), {})
        reasons = {row: f"a value for the join {why.partition(' ')[2]}" for row, why in (bad_rows | bad_keys).items()}
        return keys, rows.cast(pa.binary()), reasons

    def first_keys(self, arrays: Sequence[pa.Array], count: int) -> tuple[pa.Array, Reasons]:
        """Each row's join key, if the join had only this many equalities."""
        keys, reasons = encode_rows(self._keys[:count], arrays[:count])
        for part in arrays[:count]:
            keys = pc.if_else(part.is_valid(), keys, "") if part.null_count else keys
        return keys.cast(pa.binary()), reasons

    def late_failures(self, arrays: Sequence[pa.Array]) -> dict[int, pa.Array]:
        """By late key, why it fails on each row, or NULL."""
        return dict(zip(self.late_keys, arrays[len(self._keys) + len(self._columns) :], strict=False))

    def named(self, row: bytes) -> bytes:
        """A stored row under its columns' names."""
        values = msgspec.json.decode(row, type=dict[str, msgspec.Raw]).values()
        return msgspec.json.encode({slot.name: value for slot, value in zip(self.slots, values, strict=False)})

    def decode(self, rows: pa.Array) -> dict[Slot, pa.Array]:
        return dict(zip(self.slots, self._decoder.decode(rows, limited=False)[0], strict=True)) if self.slots else {}


class JoinPrograms:
    def __init__(self, plan: Relation, join: Join) -> None:
        self.join = join
        self.output = Program.over_join(plan, join)
        # An outer join must know which pairs match before it can tell which rows are unmatched.
        self.condition = None
        if join.condition:
            truth = apply("({0} IS TRUE)", [as_test(join.condition)], types.BOOLEAN)
            self.condition = Program.over_join(
                Project((Slot("matches", "ON", types.BOOLEAN),), (join,), (truth,)), join
            )
        programs = [program for program in (self.output, self.condition) if program]
        needed = {slot for program in programs for slot, reads in zip(join.slots, program.reads, strict=True) if reads}
        self.reads_now = any(program.reads_now for program in programs)
        if any(slot.type.holds(Kind.INTERVAL) for slot in needed):
            raise EvaluationError("an interval can't be kept for a join, so compute it after the join")
        self.sides = [JoinSide(join, i, [s for s in side.slots if s in needed]) for i, side in enumerate(join.inputs)]

    def all(self) -> Iterator[Program]:
        yield from (side.program(stream) for side in self.sides for stream in side.streams.values())
        yield from (program for program in (self.output, self.condition) if program)


def _by_value(key: Expr) -> Expr:
    """Keys are compared as text, so equal values need one spelling. Adding 0 turns -0.0 into 0.0."""
    if key.kind == Kind.DOUBLE:
        return apply("({0} + 0)", [key], key.type)
    if key.kind == Kind.INTERVAL:
        return apply("epoch({0})", [key], types.DOUBLE)
    if key.kind == Kind.ARRAY and key.type.holds(Kind.DOUBLE):
        return nested.each(key, _by_value)
    if key.kind == Kind.STRUCT and key.type.holds(Kind.DOUBLE):
        names = [field.name for field in key.type.fields]
        return nested.unless_null(
            key, lambda whole: nested.pack([(n, _by_value(nested.field(whole, n))) for n in names])
        )
    return key


def _columns(column_types: Sequence[Type]) -> list[Column]:
    return [Column(name=str(number), type=_for_storage(type_)) for number, type_ in enumerate(column_types)]


def _for_storage(type_: Type) -> Type:
    """JSON is kept as text, which tells a JSON null from NULL."""
    if type_.kind == Kind.ARRAY:
        return types.array(_for_storage(type_.item))
    if type_.kind == Kind.STRUCT:
        return types.struct(tuple(Column(name=field.name, type=_for_storage(field.type)) for field in type_.fields))
    return types.VARCHAR if type_.kind in (Kind.JSON, Kind.NULL) else type_
