"""Lets one calc feed several operators. It marks each row's key with the number of the operator that it is for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators.protocol import Changes, Operator, OperatorContext, Pack, Packed
from transform_core.formats import binary


def marking(number: int, pack: Pack) -> Pack:
    def marked(arrays: Sequence[pa.Array], timestamps: np.ndarray) -> Packed:
        packed = pack(arrays, timestamps)
        return packed._replace(keys=binary.joined(bytes([number]), binary.filled(packed.keys)))

    return marked


class Branch(Operator):
    """Gives the rows with one mark, as they were before it. Only an operator that follows time takes watermarks."""

    def __init__(self, number: int, has_keys: bool, is_timed: bool, _: OperatorContext) -> None:
        self._number, self._has_keys, self._is_timed = number, has_keys, is_timed

    def process(self, changes: Changes) -> Changes:
        own = changes.where(binary.read_fixed(changes.keys, 0, "u1") == self._number)
        keys = pc.binary_replace_slice(own.keys, 0, 1, b"") if self._has_keys else pa.nulls(len(own), pa.binary())
        return replace(own, columns=[keys, own.values], watermarks=own.watermarks if self._is_timed else ())
