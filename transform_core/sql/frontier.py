"""Evaluates a frontier: from a watermark, the value below which a column gets no more changes. In microseconds."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import pyarrow as pa

from transform_core.expressions.expression import Expr, tried
from transform_core.plan.relations import WATERMARK
from transform_core.sql.engine import Engine

# Before and after every time that a record can have.
NEVER, FOR_EVER = -(2**62), 2**62
# The year 10000.
_END_OF_TIME = 253_402_300_800_000_000


class FrontierProgram:
    def __init__(self, frontier: Expr) -> None:
        self._sql = None if frontier.slot else f"SELECT epoch_us({tried(frontier).sql}) FROM batch"
        self._engine = Engine(prepares=True)
        # Most of a shard's partitions have the same watermark, and it is asked about until it moves.
        self.at = lru_cache(maxsize=256)(self._at)

    def over(self, watermarks: Sequence[int]) -> list[int]:
        if self._sql is None:
            return list(watermarks)
        batch = pa.table({WATERMARK.id: pa.array(watermarks, pa.timestamp("us"))})
        frontiers: list[int] = self._engine.run(self._sql, batch).column(0).fill_null(NEVER).to_pylist()
        return frontiers

    def _at(self, watermark: int) -> int:
        return NEVER if watermark <= NEVER else FOR_EVER if watermark >= _END_OF_TIME else self.over([watermark])[0]


def fineness(frontier: Expr) -> int:
    """Greater for one that moves in smaller steps."""
    return len(set(FrontierProgram(frontier).over([int(1.2**power) for power in range(180)])))
