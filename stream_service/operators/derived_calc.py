"""The calc after an aggregate, a window or one of several joins, whose rows get ids that don't grow with the plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from stream_service.operators import provenance
from stream_service.operators.calc import Calc
from stream_service.operators.protocol import Changes, OperatorContext, Pack, Provenance, netted
from transform_core.formats import binary
from transform_core.sql.program import Program


class DerivedCalc(Calc):
    """`join` is the id of the join whose pairs it takes, if it does.

    With `is_remembered`, a `NormalizeDerived` follows, so a retraction isn't evaluated.
    """

    def __init__(
        self, branches: Sequence[tuple[Program, Pack]], context: OperatorContext, join: str | None, is_remembered: bool
    ) -> None:
        super().__init__(branches, context)
        self._join, self._is_remembered = join, is_remembered

    def process(self, changes: Changes) -> Changes:
        if self._join:
            # A pair of one side's new row and the other's old one was never in the result, and mustn't be a problem.
            changes = netted(changes, binary.joined(changes.origins.positions, changes.origins.ids))
        if not (self._is_remembered and len(changes)):
            return self._derived(super().process(changes))
        gone = replace(changes, columns=[]).where(~changes.adds)
        origins = gone.origins._replace(ids=provenance.row_ids(np.zeros(len(gone)), gone.origins.ids))
        gone = replace(gone, columns=[pa.nulls(len(gone), pa.binary())] * 2, provenance=origins)
        return self._derived(Changes.concatenated([gone, super().process(changes.where(changes.adds))]))

    def _derived(self, rows: Changes) -> Changes:
        if not (self._join and len(rows)):
            return rows
        causes, positions, ids = rows.origins
        derived = provenance.derived_ids(binary.joined(self._join.encode(), positions, provenance.input_ids(ids)))
        own_ids = provenance.row_ids(provenance.numbers_of(ids), derived)
        return replace(rows, provenance=Provenance(causes, provenance.later_of(positions), own_ids))
