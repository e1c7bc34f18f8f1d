"""Has DuckDB compute the calls that need all of a group's rows, for some groups at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_service.state.row_format import RowFormat
from transform_core.formats import binary
from transform_core.limits import MIB
from transform_core.sql.engine import EngineFailure, EvaluationError
from transform_core.sql.group_programs import Recomputation

_BYTES_AT_ONCE = 8 * MIB


class Group(NamedTuple):
    number: int
    rows: list[bytes]


# The columns that the groups' rows are given beside their own.
Give = Callable[[Sequence[Group]], Sequence[pa.Array]]


class Recomputed(NamedTuple):
    group: Group
    # Encoded: one for an aggregate, and one for each row for a window. None if there is a reason.
    results: list[bytes] | None
    reason: str = ""


class Recomputer:
    def __init__(self, recomputation: Recomputation, is_window: bool) -> None:
        self._recomputation, self._is_window = recomputation, is_window
        self.rows = RowFormat([slot.type.arrow for slot in recomputation.columns])
        self.results = RowFormat([slot.type.arrow for slot in recomputation.results])

    def compute(self, groups: Iterable[Group], give: Give = lambda _: ()) -> Iterator[Recomputed]:
        """A group without rows has no results."""
        waiting, size = [], 0
        for group in groups:
            waiting.append(group)
            size += sum(map(len, group.rows))
            if size >= _BYTES_AT_ONCE:
                yield from self._together(waiting, give)
                waiting, size = [], 0
        yield from self._together(waiting, give) if waiting else ()

    def _together(self, groups: Sequence[Group], give: Give) -> list[Recomputed]:
        """Halves the groups if they fail as a whole, until the one to blame is alone."""
        counts = np.array([len(group.rows) for group in groups])
        numbers = np.arange(counts.sum()) if self._is_window else np.repeat(np.arange(len(groups)), counts)
        try:
            own = self.rows.decode(binary.column([row for group in groups for row in group.rows]))
            found, columns = self._recomputation.run(numbers, [*own, *give(groups)])
        except (EvaluationError, EngineFailure) as error:
            if len(groups) > 1:
                halves = groups[: len(groups) // 2], groups[len(groups) // 2 :]
                return [each for half in halves for each in self._together(half, give)]
            if isinstance(error, EngineFailure):
                raise
            return [Recomputed(groups[0], None, f"the statement failed: {error}")]
        results = self.results.encode(columns, len(found)).take(np.argsort(found)).to_pylist()
        ends = np.cumsum(counts if self._is_window else counts > 0).tolist()
        return [
            Recomputed(group, results[start:end]) for group, start, end in zip(groups, [0, *ends], ends, strict=False)
        ]
