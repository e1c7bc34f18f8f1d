"""The operator that reads a source of a join, and sends its rows to their join key's partition."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.streaming import columns, origins
from stream_service.runtime.exchange import ROW_BYTES, send_changes
from stream_service.operators.calc import Batch, Output, bounds_of, in_batches
from stream_service.streaming.join import witnesses
from stream_service.runtime.event_time import EventTime, microseconds
from stream_service.operators.join.layout import MOVES, SIDES, routes_of, times_bytes
from stream_service.streaming.packing import packed_bytes, packed_groups, packed_tuples
from stream_service.kafka.records import JOIN, Accepts, Records, Send, Step, Steps, Surroundings
from stream_service.operators.normalize import remember
from transform_core.formats import binary
from transform_core.formats.stream import StreamCodec
from transform_core.objects import Stream
from transform_core.plan.compile import Compiled
from transform_core.sql.join_programs import JoinPrograms

# By source key: a digest of the rows that it sent, and their keys.
_SENT = msgspec.msgpack.Decoder(tuple[bytes, list[bytes]])


class FeedJoin:
    def __init__(self, compiled: Compiled, source: Stream, surroundings: Surroundings) -> None:
        assert compiled.join is not None
        programs = JoinPrograms(compiled.plan, compiled.join)
        # In a self-join, a record feeds both sides.
        self._sides = [
            (i, side, side.program(source)) for i, side in enumerate(programs.sides) if source.id in side.streams
        ]
        self._both = programs.sides
        self._reads_now = programs.reads_now
        # A record is a problem for both sides of a self-join, or for neither.
        reads = np.any([program.reads for _, _, program in self._sides], axis=0)
        self._codec = StreamCodec(source, np.flatnonzero(reads).tolist())
        self._number = compiled.transform.sources.index(source)
        self._surroundings = surroundings
        self._time = EventTime(source, surroundings.state, surroundings.watermark) if compiled.join.window else None

    def process(self, records: Records) -> Steps:
        if self._time and records.clock is not None and not len(records):
            watermark = self._time.advance(records.clock * 1000)
            yield Step(records.end, self._send(MOVES.empty_table(), watermark), watermark=watermark)
        else:
            yield from in_batches(records, self._codec, self._step)

    def _step(self, batch: Batch) -> Step:
        latest = self._time.screen(batch) if self._time else 0
        outputs = [batch.evaluate(program, side.encode, Accepts(ROW_BYTES)) for _, side, program in self._sides]
        ages = origins.ages_of(batch.records, batch.timestamps, self._number)
        parts = [
            part
            for (number, _, _), output in zip(self._sides, outputs, strict=True)
            for part in self._rows(number, output, batch, ages)
        ]
        rows = parts[0] if len(parts) == 1 else pa.concat_tables(parts).sort_by("record")
        numbers, keys, values = columns.arrays_of(rows)
        records = numbers.to_numpy()
        moves, gained = pa.table([keys, np.ones(len(keys), bool), ages.take(records), values], schema=MOVES), 0
        if batch.decoded.keys is not None:
            moves, gained = self._replace(batch, ages, records, moves)
        watermark = self._time.advance(latest) if self._time else None
        step = batch.step(self._send(moves, watermark), gained)
        step.watermark = watermark
        return step

    def _rows(self, side: int, output: Output, batch: Batch, ages: pa.Array) -> Iterator[pa.Table]:
        """One side's rows, and then their witnesses."""
        kept, source_keys = output.without(batch.reasons), batch.decoded.keys
        times = [times_bytes(microseconds(output.rows.arrays[-1])[kept.order])] if self._time else []
        owners = None if source_keys is None else source_keys.take(kept.records)
        row_ids = origins.row_ids(kept.numbers, ages.take(kept.records), owners, self._number)

        def table(join_keys: pa.Array, rows: pa.Array) -> pa.Table:
            keys = binary.joined(SIDES[side], join_keys, b"\0", *times, row_ids)
            return pa.table({"record": kept.records, "key": keys, "row": rows})

        def meeting_keys(failing_side: int, equality: int) -> tuple[pa.Array, np.ndarray]:
            earlier = self._both[side].first_keys(output.rows.arrays, equality)[0].take(kept.order)
            return witnesses.meeting_keys(failing_side, equality, earlier), binary.sizes(earlier) > 0

        join_keys, rows = kept.keys, kept.values
        for equality, reasons in self._both[side].late_failures(output.rows.arrays).items():
            if reasons.null_count < len(reasons):
                keys, can_match = meeting_keys(side, equality)
                fails = pa.array(can_match & binary.is_present(reasons := reasons.take(kept.order)))
                join_keys = pc.if_else(fails, keys, join_keys)
                rows = pc.replace_with_mask(
                    rows, fails, witnesses.with_reasons(rows.filter(fails), reasons.filter(fails))
                )
        yield table(join_keys, rows)
        for equality in self._both[1 - side].late_keys:
            keys, can_match = meeting_keys(1 - side, equality)
            yield table(keys, pa.repeat(witnesses.NO_COLUMNS, len(keys))).filter(can_match)

    def _replace(self, batch: Batch, ages: pa.Array, records: np.ndarray, moves: pa.Table) -> tuple[pa.Table, int]:
        """Takes back what each source key sent before. An update of columns that aren't read costs no matching."""
        (keys, _, _, rows), bounds = columns.arrays_of(moves), bounds_of(records, len(ages))
        content = binary.grouped(rows, bounds)
        digests = columns.digests(
            binary.joined(content, binary.fixed(batch.timestamps)) if self._reads_now else content
        )
        fields = (packed_bytes(digests), packed_groups(bounds, packed_bytes(keys)))
        entries = binary.joined(*packed_tuples(*fields))
        remembered = remember(self._surroundings.state, batch.decoded.keys, entries, bounds)
        gone: list[tuple[object, ...]] = []
        if remembered.earlier:
            own_keys, own_ages, starts = keys.to_pylist(), ages.to_pylist(), bounds.tolist()
            is_new = [True] * len(own_keys)
            for record, entry in remembered.earlier.items():
                old = dict.fromkeys(_SENT.decode(entry)[1], False)
                for row in range(starts[record], starts[record + 1]):
                    is_new[row] = old.pop(own_keys[row], True)
                gone += [(record, key, False, own_ages[record], None) for key in old]
            moves = moves.set_column(1, MOVES.field(1), pa.array(is_new, pa.bool_()))
        return columns.amended(moves, records, remembered.changed[records], gone), remembered.gained

    def _send(self, moves: pa.Table, watermark: int | None) -> list[Send]:
        mark = None if watermark is None else (self._number, self._surroundings.partition, watermark)
        return send_changes(JOIN, self._surroundings.partitions[JOIN], moves, routes_of, mark)
