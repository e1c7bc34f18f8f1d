"""Evaluates the rest of the statement on pairs of rows, and sends the results on."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.streaming import origins
from stream_service.operators.materialize import OFFERS, send_offers
from stream_service.operators.calc import Output, limit_copies
from stream_service.streaming.join import witnesses
from stream_service.operators.join.layout import ROW_START, row_ids_of
from stream_service.operators.join.pairs import Paired
from stream_service.streaming.origins import AGE, Origin
from stream_service.kafka.records import TARGET, Send, Step, Surroundings
from transform_core.expressions.expression import Slot
from transform_core.formats import binary
from transform_core.formats.fields import Reasons
from transform_core.formats.stream import StreamCodec
from transform_core.plan.compile import Compiled
from transform_core.sql.engine import EngineFailure, EvaluationError
from transform_core.sql.join_programs import JoinPrograms
from transform_core.sql.program import Program, Rows


class Pairs:
    def __init__(self, compiled: Compiled, programs: JoinPrograms, surroundings: Surroundings) -> None:
        self._programs = programs
        self._sources = compiled.transform.sources
        self._target = StreamCodec(compiled.transform.target)
        self._surroundings = surroundings
        self._offers: list[pa.Table] = []
        self._step = Step(0)

    def matching(self, pairs: Paired) -> tuple[np.ndarray, np.ndarray]:
        """Whether each pair meets an outer join's condition, and whether that fails, which is reported."""
        # One with a witness goes on, for `emit` to report.
        matching, failing = np.logical_or(*self._witnesses(pairs)), np.zeros(len(pairs), bool)
        if not matching.any():
            return self._meeting_condition(pairs)
        others = ~matching
        matching[others], failing[others] = self._meeting_condition(pairs[others])
        return matching, failing

    def _meeting_condition(self, pairs: Paired) -> tuple[np.ndarray, np.ndarray]:
        program, failing = self._programs.condition, np.zeros(len(pairs), bool)
        if program is None or not len(pairs):
            return ~failing, failing
        try:
            rows, _ = self._run(program, pairs)
        except (EvaluationError, EngineFailure) as error:
            if len(pairs) > 1:
                halves = map(self._meeting_condition, pairs.halves())
                matching, failing = map(np.concatenate, zip(*halves, strict=True))
                return matching, failing
            if isinstance(error, EngineFailure):
                raise
            self._report(pairs, {0: f"the statement failed: {error}"})
            return failing, ~failing
        self._report(pairs, rows.reasons)
        failing[list(rows.reasons)] = True
        return binary.flags(rows.arrays[0])[np.argsort(rows.records)] & ~failing, failing

    def emit(self, pairs: Paired | None) -> None:
        """A retracted pair is evaluated again, which gives the keys that its rows had."""
        pairs = pairs and self._without_witnesses(pairs)
        if not pairs:
            return
        try:
            rows, timestamps = self._run(self._programs.output, pairs)
            limit_copies(np.add(*(binary.sizes(side.keys)[side.picks] for side in pairs.sides)), rows)
        except (EvaluationError, EngineFailure) as error:
            if len(pairs) == 1 and isinstance(error, EngineFailure):
                raise
            if len(pairs) == 1:
                self._report(pairs, {0: f"the statement failed: {error}"})
            for half in pairs.halves() if len(pairs) > 1 else ():
                self.emit(half)
            return
        output = Output(rows, self._target.encode, timestamps, self._surroundings.target)
        self._report(pairs, output.reasons)
        # Whether the target accepts a row can change with time, and mustn't keep its retraction back.
        kept = output.without({i: why for i, why in output.reasons.items() if pairs.adds[i] or i in rows.reasons})
        if self._target.keys is None:
            partition = self._surroundings.partition % self._surroundings.partitions[TARGET]
            self._step.sends.append(Send(TARGET, partition, kept.keys, kept.values, timestamps[kept.records]))
            return
        own = pairs[kept.records]
        values = kept.values if own.adds.all() else pc.if_else(own.adds, kept.values, None)
        offers = [kept.keys, own.causes, origins.packed(self._origins(own), kept.numbers), values]
        self._offers.append(pa.table([*offers, timestamps[kept.records]], schema=OFFERS))

    def step(self, position: int, state_rows: int) -> Step:
        """What has been emitted since the last one."""
        step, offers, self._step, self._offers = self._step, self._offers, Step(0), []
        step.position, step.state_rows = position, state_rows
        if offers:
            step.sends = send_offers(pa.concat_tables(offers).sort_by("key"), self._surroundings)
        return step

    def _witnesses(self, pairs: Paired) -> list[np.ndarray]:
        """By side, whether each pair has a witness there."""
        return [
            witnesses.is_witness(side, rows.keys)[rows.picks] if other.late_keys else np.zeros(len(pairs), bool)
            for side, (rows, other) in enumerate(zip(pairs.sides, reversed(self._programs.sides), strict=True))
        ]

    def _without_witnesses(self, pairs: Paired) -> Paired:
        """Reports each row that has met one, once."""
        by_side = self._witnesses(pairs)
        for rows, has_met in zip(reversed(pairs.sides), by_side, strict=True):
            if has_met.any():
                met = np.flatnonzero(has_met & pairs.adds & (binary.sizes(rows.entries) > 0)[rows.picks])
                picks, firsts = np.unique(rows.picks[met], return_index=True)
                reasons = (witnesses.reason_in(entry[ROW_START:]) for entry in rows.entries.take(picks).to_pylist())
                self._report(pairs, dict(zip(met[firsts].tolist(), reasons, strict=True)))
        has_witness = np.logical_or(*by_side)
        return pairs[~has_witness] if has_witness.any() else pairs

    def _run(self, program: Program, pairs: Paired) -> tuple[Rows, np.ndarray]:
        """The rows, and each pair's timestamp, which is the later of its two."""
        columns: dict[Slot, pa.Array] = {}
        timestamps, widest = np.zeros(len(pairs), np.int64), 1
        for side, rows in zip(self._programs.sides, (each.only_picked() for each in pairs.sides), strict=True):
            sizes = binary.sizes(rows.entries)
            entries = rows.entries if sizes.all() else pc.if_else(sizes > 0, rows.entries, bytes(ROW_START) + b"{}")
            decoded = side.decode(pc.binary_replace_slice(entries, 0, ROW_START, b""))
            columns |= {slot: array.take(rows.picks) for slot, array in decoded.items()}
            timestamps = np.maximum(timestamps, binary.read_fixed(entries, 0, ">i8")[rows.picks])
            widest += int(sizes.max())
        now = pa.array(timestamps * 1000, pa.timestamp("us"))
        return program.run([columns.get(slot) for slot in self._programs.join.slots], now, widest=widest), timestamps

    def _origins(self, pairs: Paired) -> list[pa.Array]:
        """The left rows' ages and ids, then the right's."""
        return [
            part.take(rows.picks)
            for rows in (each.only_picked() for each in pairs.sides)
            for part in (
                pc.binary_slice(rows.entries, 0, AGE.size),
                row_ids_of(rows.keys, bool(self._programs.join.window)),
            )
        ]

    def _report(self, pairs: Paired, reasons: Reasons) -> None:
        if not (failed := [index for index in sorted(reasons) if pairs.adds[index]]):
            return
        own = pairs[np.array(failed)]
        columns = (*(rows.entries.take(rows.picks) for rows in own.sides), *self._origins(own))
        for index, left, right, *places in zip(failed, *(column.to_pylist() for column in columns), strict=True):
            origin: Origin = (*places, 0)  # type: ignore[assignment]
            reason = f"{reasons[index]}, joining {origins.describe(origin, self._sources)}"
            sides = zip(self._programs.sides, (left, right), strict=True)
            value = b'{"left":%b,"right":%b}' % tuple(side.named(e[ROW_START:]) if e else b"null" for side, e in sides)
            self._step.problems.append(origins.problem_at(origin, reason, value, self._sources))
