"""From a source's records, through a plan, to encoded rows. A record with any problem gives no rows."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from stream_service.runtime.exchange import ROW_BYTES
from stream_service.runtime.problems import LAST_MS
from stream_service.kafka.records import FRAMING_BYTES, Accepts, Records, Send, Step, Steps
from transform_core.formats import binary
from transform_core.formats.fields import Reasons
from transform_core.formats.stream import StreamCodec
from transform_core.limits import MIB, RESULT_BYTES
from transform_core.sql.engine import EngineFailure, EvaluationError
from transform_core.sql.program import Program, Rows

Encode = Callable[[Sequence[pa.Array]], tuple[pa.Array | None, pa.Array, Reasons]]


@dataclass(frozen=True)
class Kept:
    """Rows in the order of their input records, which `records` numbers. `order` gives their earlier places."""

    records: np.ndarray
    order: np.ndarray
    keys: pa.Array
    values: pa.Array

    @property
    def numbers(self) -> np.ndarray:
        """Each row's number among those of its record."""
        numbers: np.ndarray = np.arange(len(self.records)) - bounds_of(self.records, 0)[self.records]
        return numbers


def bounds_of(records: np.ndarray, count: int) -> np.ndarray:
    """Where each record's rows start, and then where the last one's end."""
    return np.concatenate([[0], np.cumsum(np.bincount(records, minlength=count))])


def limit_copies(key_sizes: np.ndarray, rows: Rows) -> None:
    """Each row may carry the keys that it came from, so those count as output."""
    if key_sizes[rows.records].sum(dtype=np.int64) > RESULT_BYTES:
        raise EvaluationError(f"with a copy of its key, the output is over the limit of {RESULT_BYTES // MIB} MiB")


class Output:
    """A program's rows, encoded. `reasons` says, by input record, why its rows mustn't be written."""

    def __init__(self, rows: Rows, encode: Encode, timestamps: np.ndarray, accepts: Accepts) -> None:
        self.rows = rows
        self._keys, self._values, failed = encode(rows.arrays)
        sizes = binary.sizes(self._values) + FRAMING_BYTES
        self.reasons: Reasons = {}
        if self._keys is not None:
            key_sizes = binary.sizes(self._keys)
            sizes = sizes + key_sizes
            # A record's keys are remembered together.
            crowded = np.flatnonzero(np.bincount(rows.records, key_sizes + 24) > ROW_BYTES).tolist()
            self.reasons = dict.fromkeys(crowded, f"its rows' keys are over the limit of {ROW_BYTES:,} bytes in all")
        most = accepts.record_bytes if self._keys is None else min(accepts.record_bytes, ROW_BYTES)
        ahead = timestamps[rows.records] - time.time_ns() // 1_000_000
        out_of_time = np.flatnonzero((ahead > accepts.ahead_ms) | (-ahead > accepts.behind_ms)).tolist()
        by_row = dict.fromkeys(out_of_time, "the target's topic refuses a timestamp this far from now")
        for row in np.flatnonzero(sizes > most).tolist():
            by_row[row] = f"an output record would have {sizes[row]:,} bytes, and the limit is {most:,}"
        by_row |= failed
        self.reasons |= {int(rows.records[row]): by_row[row] for row in sorted(by_row, reverse=True)} | rows.reasons

    def without(self, reasons: Reasons) -> Kept:
        order = np.argsort(self.rows.records, kind="stable")
        if reasons:
            order = order[~np.isin(self.rows.records[order], np.fromiter(reasons, np.int64, len(reasons)))]
        keys = pa.nulls(len(order), pa.binary()) if self._keys is None else self._keys.take(order)
        return Kept(self.rows.records[order], order, keys, self._values.take(order))


class Batch:
    """A source's records, decoded. `reasons` gathers why any of them is a problem."""

    def __init__(self, records: Records, codec: StreamCodec, failure: str | None) -> None:
        self.records = records
        self.decoded = codec.decode(records.keys, records.values)
        self.reasons = self.decoded.reasons
        if failure:
            self.reasons[0] = failure
        self.timestamps = np.clip(records.timestamps, 0, LAST_MS)

    def evaluate(self, program: Program, encode: Encode, accepts: Accepts) -> Output:
        records = self.records
        reads_key, _, reads_partition, reads_offset = program.reads[-4:]
        now = pa.array(self.timestamps * 1000, pa.timestamp("us"))
        metadata = [
            self._key_text if reads_key else None,
            now,
            pa.repeat(pa.scalar(records.partition, pa.int32()), len(records)) if reads_partition else None,
            pa.array(records.offsets, pa.int64()) if reads_offset else None,
        ]
        widest = int(binary.sizes(records.values).max(initial=1))
        rows = program.run([*self.decoded.arrays, *metadata], now, self.decoded.unusable, widest)
        if self.decoded.keys is not None:
            limit_copies(binary.sizes(self.decoded.keys), rows)
        output = Output(rows, encode, self.timestamps, accepts)
        self.reasons.update(output.reasons)
        return output

    def step(self, sends: list[Send], state_rows: int = 0) -> Step:
        problems = self.records.problems(self.reasons) if self.reasons else []
        skipped = len(self.decoded.tombstones) if self.decoded.keys is None else 0
        return Step(self.records.end, sends, problems, len(self.records), skipped, state_rows)

    @cached_property
    def _key_text(self) -> pa.Array:
        texts: list[str | None] = []
        for index, key in enumerate(self.records.keys.to_pylist()):
            try:
                texts.append(None if key is None else key.decode())
            except UnicodeDecodeError:
                texts.append(None)
                self.reasons.setdefault(index, "the statement reads _key, and the Kafka key isn't UTF-8 text")
        return pa.array(texts, pa.string())


def in_batches(records: Records, codec: StreamCodec, attempt: Callable[[Batch], Step]) -> Steps:
    """Splits a batch that fails as a whole, as one with too much output does, until the record is alone.

    The engine's own failure is never a record's: if a smaller batch doesn't help, it is raised.
    `attempt` must evaluate before it changes any state.
    """
    try:
        step = attempt(Batch(records, codec, None)) if len(records) else Step(records.end)
    except (EvaluationError, EngineFailure) as error:
        if len(records) > 1:
            for half in records.split(len(records) // 2):
                yield from in_batches(half, codec, attempt)
            return
        if isinstance(error, EngineFailure):
            place = f"topic {records.topic}, partition {records.partition}, offset {records.offsets[0]}"
            raise EngineFailure(error.cause, f"It was at {place}.") from None
        step = attempt(Batch(records, codec, f"the statement failed: {error}"))
    yield step
