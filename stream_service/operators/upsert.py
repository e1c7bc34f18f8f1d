"""Does what `materialize` does, with no state, where each target key's one row always comes from one group."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators.protocol import Changes, Operator, OperatorContext
from transform_core.formats import binary


class Upsert(Operator):
    """It takes retractions with their values, and gives each key's net change."""

    def __init__(self, _: OperatorContext) -> None:
        pass

    def process(self, changes: Changes) -> Changes:
        changes, adds = replace(changes, provenance=None), changes.adds
        if adds.all():
            return changes
        codes = changes.keys.dictionary_encode().indices.to_numpy()
        added = np.full(len(codes), -1)
        added[codes[adds]] = np.flatnonzero(adds)
        replaced = np.flatnonzero(~adds & (added[codes] >= 0))
        successors = added[codes[replaced]]
        is_same = binary.flags(pc.equal(changes.values.take(replaced), changes.values.take(successors)))
        wanted = np.ones(len(codes), bool)
        wanted[replaced] = wanted[successors[is_same]] = False
        rows = np.flatnonzero(wanted)
        columns = [changes.keys.take(rows), changes.values.take(pa.array(rows, mask=~adds[rows]))]
        return replace(replace(changes, columns=[]).take(rows), columns=columns)
