"""Which of a join's pairs match, beyond their keys, and which fail."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from stream_service.operators.calc import widest_row
from stream_service.operators.join.keyed_rows import is_witness
from stream_service.operators.join.layout import COLUMNS_AT
from stream_service.operators.join.pairs import Pairs, SideLayout, as_changes
from stream_service.operators.protocol import Changes
from transform_core.formats import binary
from transform_core.sql.engine import EngineFailure, EvaluationError
from transform_core.sql.join_programs import JoinPrograms


class Conditions:
    def __init__(
        self,
        programs: JoinPrograms,
        layouts: Sequence[SideLayout],
        report: Callable[[Changes, Mapping[int, str]], None],
    ) -> None:
        self._programs, self._layouts, self._report = programs, layouts, report

    @property
    def has_condition(self) -> bool:
        return self._programs.condition is not None

    def typed(self, pairs: Pairs) -> Changes:
        return as_changes(pairs, self._layouts, len(self._programs.slots))

    def matching(self, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
        """Whether each pair meets the join's condition, and whether that fails, which is reported."""
        # One with a witness goes on, for `without_witnesses` to report.
        matching, failing = np.logical_or(*self._witnesses(pairs)), np.zeros(len(pairs), bool)
        if self._programs.condition is None or matching.all():
            return ~failing, failing
        others = ~matching
        matching[others], failing[others] = self._meeting_condition(self.typed(pairs[others]))
        return matching, failing

    def without_witnesses(self, pairs: Pairs) -> Pairs:
        """Reports each row that has met one, once."""
        by_side = self._witnesses(pairs)
        for rows, layout, has_met in zip(pairs.sides, self._layouts, reversed(by_side), strict=True):
            if has_met.any():
                met = np.flatnonzero(has_met & pairs.adds & (binary.sizes(rows.entries) > 0)[rows.picks])
                picks, firsts = np.unique(rows.picks[met], return_index=True)
                if len(picks):
                    reasons = layout.format.decode(rows.entries.take(picks), COLUMNS_AT)[-1]
                    self._report(self.typed(pairs[met[firsts]]), dict(enumerate(reasons.to_pylist())))
        has_witness = np.logical_or(*by_side)
        return pairs[~has_witness] if has_witness.any() else pairs

    def _meeting_condition(self, pairs: Changes) -> tuple[np.ndarray, np.ndarray]:
        assert self._programs.condition is not None
        matching, failing = np.zeros(len(pairs), bool), np.zeros(len(pairs), bool)
        try:
            now = pa.array(pairs.timestamps * 1000, pa.timestamp("us"))
            rows = self._programs.condition.run(pairs.columns, now, widest=widest_row(pairs))
            matching[rows.records], reasons = binary.flags(rows.arrays[0]), rows.reasons
        except (EvaluationError, EngineFailure) as error:
            if len(pairs) > 1:
                halves = [
                    self._meeting_condition(pairs.take(half)) for half in np.array_split(np.arange(len(pairs)), 2)
                ]
                matching, failing = map(np.concatenate, zip(*halves, strict=True))
                return matching, failing
            if isinstance(error, EngineFailure):
                raise
            reasons = {0: f"the statement failed: {error}"}
        self._report(pairs, {row: why for row, why in reasons.items() if pairs.weights[row] > 0})
        failing[list(reasons)] = True
        return matching & ~failing, failing

    def _witnesses(self, pairs: Pairs) -> list[np.ndarray]:
        """By side, whether each pair has a witness there."""
        return [
            is_witness(side, rows.keys)[rows.picks] if other.late_keys else np.zeros(len(pairs), bool)
            for side, (rows, other) in enumerate(zip(pairs.sides, reversed(self._programs.sides), strict=True))
        ]
