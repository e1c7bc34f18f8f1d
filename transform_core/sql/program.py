"""Evaluates a plan on a micro-batch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from transform_core import limits
from transform_core.formats.fields import Reasons
from transform_core.objects import METADATA, Stream
from transform_core.plan.relations import Join, Lookup, Relation, Scan, Unnest, related_in
from transform_core.sql.engine import Engine, EvaluationError
from transform_core.sql.render import BatchQuery, Feed
from transform_core.sql.render_lookup import related_name
from transform_core.types import Type


@dataclass(frozen=True)
class Rows:
    """What a batch gave. `records` numbers the input record of each row; one record's rows are in their order."""

    records: np.ndarray
    arrays: list[pa.Array]
    # By input record. A record that is here may still have rows, which mustn't be used.
    reasons: Reasons


class Program:
    def __init__(self, plan: Relation, inputs: Sequence[Type], feed: Feed) -> None:
        query = BatchQuery(plan, feed)
        sql, reads = query.sql, query.reads
        assert sql is not None
        if len(sql) > limits.SQL_EXPANDED_BYTES:
            raise EvaluationError("with its CTEs written out, it is over the size limit")
        self._sql = sql
        self._inputs = tuple(inputs)
        self._outputs = [slot.type.arrow for slot in plan.slots]
        self._engine = Engine(prepares=not any(isinstance(step, Unnest | Lookup) for step in _steps(plan)))
        self._related = related_in(plan)
        self.reads_now = query.reads_now
        self.reads = [index in reads for index in range(len(inputs))]

    @classmethod
    def over_stream(cls, plan: Relation, stream: Stream) -> Program:
        """The part of a plan that one stream feeds. Its inputs are the stream's columns, then the metadata."""
        inputs = [column.type for column in (*stream.columns, *METADATA)]
        return cls(plan, inputs, lambda leaf: isinstance(leaf, Scan) and leaf.stream.id == stream.id)

    @classmethod
    def over_join(cls, plan: Relation, join: Join) -> Program:
        """The part of a plan after its join. Its inputs are the join's slots, and each record is a pair."""
        return cls(plan, [slot.type for slot in join.slots], lambda leaf: leaf is join)

    def run(self, arrays: Sequence[pa.Array | None], now: pa.Array, skip: Sequence[int] = (), widest: int = 1) -> Rows:
        """An input that the plan doesn't read may be None. Raises EvaluationError if the whole batch fails."""
        columns = {f"i{index}": array for index, array in enumerate(arrays) if self.reads[index]}
        batch = pa.table({"_record": np.arange(len(now), dtype=np.int32), "_now": now, **columns})
        if skip:
            wanted = np.ones(len(now), bool)
            wanted[list(skip)] = False
            batch = batch.filter(wanted)
        for related in self._related:
            if related.wanted:
                self._engine.lend(related_name(related), related.rows if len(related.rows) else related.no_rows())
        result = self._engine.run(f"SELECT * EXCLUDE (_now) FROM ({self._sql})", batch, widest)
        records, problems, *values = (column.combine_chunks() for column in result.columns)
        failed = records.filter(pc.is_valid(problems)).to_pylist()
        # Reversed, so that a record's first failure is the one that stays.
        reasons = dict(zip(reversed(failed), reversed(problems.drop_null().to_pylist()), strict=True))
        typed = [value.cast(type_) for value, type_ in zip(values, self._outputs, strict=True)]
        return Rows(records.to_numpy(), typed, reasons)

    def try_out(self) -> None:
        """Has DuckDB check the query, on no rows."""
        self.run([pa.nulls(0, type_.arrow) for type_ in self._inputs], pa.nulls(0, pa.timestamp("us")))


def _steps(plan: Relation) -> Iterator[Relation]:
    """Down to its streams and joins."""
    yield plan
    for inner in () if isinstance(plan, Join) else plan.inputs:
        yield from _steps(inner)
