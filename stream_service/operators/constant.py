"""Gives the rows of VALUES or RANGE, once."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from stream_service.operators import provenance
from stream_service.operators.protocol import Changes, Operator, OperatorContext, Provenance
from transform_core.formats import binary
from transform_core.sql.stages import ConstantPrograms

_GIVEN = b"c"


class Constant(Operator):
    """It has one partition, whose state says whether they have been given."""

    def __init__(self, programs: ConstantPrograms, context: OperatorContext) -> None:
        self._programs, self._state, self._key = programs, context.state, context.state.prefix(0, _GIVEN)
        self._unfinished = set() if self._state.get(self._key) else set(context.partitions)

    @property
    def unfinished(self) -> set[int]:
        return self._unfinished

    def resume(self) -> Changes:
        self._state.writes[self._key], self._unfinished = _GIVEN, set()
        count, columns = self._programs.rows()
        positions = pa.repeat(pa.scalar(provenance.BEFORE_ALL, pa.binary()), count)
        ids = provenance.derived_ids(binary.joined(self._key, binary.fixed(np.arange(count))))
        numbers = np.ones(count, np.int8), np.zeros(count, np.int64), np.zeros(count, np.int32)
        return Changes(columns, *numbers, Provenance(positions, positions, ids))
