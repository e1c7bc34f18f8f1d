"""Sums and variances. They are kept exactly, as whole numbers of any size, so a retracted row leaves no trace."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from stream_service.operators.groups.accumulators import Accumulator, Folded, Taken
from transform_core.formats import binary
from transform_core.plan.relations import Call
from transform_core.types import MAX_PRECISION

# Every finite DOUBLE is a whole number of 2 to the power of minus this.
_FRACTION_BITS = 1126
_MANTISSA_BITS = 53
_TOO_LARGE = 10**MAX_PRECISION


class ExactSum(Accumulator):
    """Of integers or decimals."""

    types = (pa.int64(), pa.binary())

    def __init__(self, call: Call) -> None:
        self._column, self._type = call.operands[0].reads[0], call.type.arrow

    def fold(self, old: Sequence[pa.Array], taken: Taken) -> Folded:
        counts, picks = taken.counts(old[0]), np.flatnonzero(taken.weights)
        sums = _added(old[1], taken, picks, _unscaled(taken.columns[self._column].take(picks)))
        overflows = np.flatnonzero(abs(sums) >= _TOO_LARGE)
        kept = _stored(sums)
        sums[overflows] = 0
        digits = pa.py_buffer(b"".join(total.to_bytes(16, "little", signed=True) for total in sums))
        result = pa.Array.from_buffers(self._type, len(sums), [pa.array(counts > 0).buffers()[1], digits])
        return Folded([counts, kept], result, dict.fromkeys(overflows.tolist(), f"SUM is over {MAX_PRECISION} digits"))


class DoubleSum(Accumulator):
    """NaN and the infinities are counted apart."""

    types = (*[pa.int64()] * 4, pa.binary())

    def __init__(self, call: Call) -> None:
        self._column = call.operands[0].reads[0]

    def fold(self, old: Sequence[pa.Array], taken: Taken) -> Folded:
        values = taken.columns[self._column].fill_null(0).to_numpy()
        kinds = (None, np.isnan(values), np.isposinf(values), np.isneginf(values))
        counts, nans, highs, lows = map(taken.counts, old, kinds)
        picks = np.flatnonzero(taken.weights * np.isfinite(values))
        sums = _added(old[-1], taken, picks, _whole(values[picks]))
        result = np.array([_quotient(total, 1 << _FRACTION_BITS) for total in sums], np.float64)
        result[highs > 0], result[lows > 0] = np.inf, -np.inf
        result[(nans > 0) | (highs * lows > 0)] = np.nan
        return Folded([counts, nans, highs, lows, _stored(sums)], pa.array(result, mask=counts == 0))


class Variance(Accumulator):
    """Or its root, of a sample or of a whole population."""

    types = (pa.int64(), pa.int64(), pa.binary(), pa.binary())

    def __init__(self, call: Call) -> None:
        self._column, self._name = call.operands[0].reads[0], call.function

    def fold(self, old: Sequence[pa.Array], taken: Taken) -> Folded:
        values = taken.columns[self._column].fill_null(0).to_numpy()
        counts, not_finite = taken.counts(old[0]), taken.counts(old[1], ~np.isfinite(values))
        picks = np.flatnonzero(taken.weights * np.isfinite(values))
        whole = _whole(values[picks])
        sums, squares = _added(old[2], taken, picks, whole), _added(old[3], taken, picks, whole * whole)
        freedoms = counts - self._name.endswith("samp")
        result = np.zeros(len(counts))
        for group in np.flatnonzero(counts > 1).tolist():
            count = int(counts[group])
            spread = count * squares[group] - sums[group] ** 2
            result[group] = _quotient(spread, count * int(freedoms[group]) << 2 * _FRACTION_BITS)
        failed = np.flatnonzero(((not_finite > 0) & (counts > 1)) | ~np.isfinite(result)).tolist()
        result = np.sqrt(result) if self._name.startswith("stddev") else result
        kept = [counts, not_finite, _stored(sums), _stored(squares)]
        return Folded(
            kept, pa.array(result, mask=freedoms < 1), dict.fromkeys(failed, f"{self._name.upper()} is out of range")
        )


def _added(old: pa.Array, taken: Taken, picks: np.ndarray, values: np.ndarray) -> np.ndarray:
    """By group, the stored sum and the picked rows' values, as Python's integers."""
    sums = np.zeros(len(old), object)
    for group, stored in enumerate(old.to_pylist()):
        if stored:
            sums[group] = int.from_bytes(stored[2:], "little", signed=True) << 8 * int.from_bytes(stored[:2])
    retracted = taken.weights[picks] < 0
    values = values.copy()
    values[retracted] = -values[retracted]
    np.add.at(sums, taken.batch.numbers[picks], values)
    return sums


def _stored(sums: np.ndarray) -> pa.Array:
    """Each is how many zero bytes it has at its low end, and its other bytes."""
    entries = []
    for total in sums:
        whole = total.to_bytes(total.bit_length() // 8 + 1, "little", signed=True)
        digits = whole.lstrip(b"\0")
        entries.append((len(whole) - len(digits)).to_bytes(2) + digits)
    return binary.column(entries)


def _unscaled(values: pa.Array) -> np.ndarray:
    whole: np.ndarray
    if pa.types.is_decimal(values.type):
        halves = np.frombuffer(values.buffers()[1] or b"", np.int64, 2 * len(values), 16 * values.offset)
        whole, highs = halves[::2], halves[1::2]
        if (highs != whole >> 63).any():
            whole = (highs.astype(object) << 64) + whole.astype(np.uint64).astype(object)
    else:
        whole = values.to_numpy()
    return whole.astype(object)


def _whole(values: np.ndarray) -> np.ndarray:
    fractions, exponents = np.frexp(values)
    mantissas = np.ldexp(fractions, _MANTISSA_BITS).astype(np.int64).astype(object)
    whole: np.ndarray = mantissas << (exponents + (_FRACTION_BITS - _MANTISSA_BITS)).astype(object)
    return whole


def _quotient(dividend: int, divisor: int) -> float:
    try:
        return dividend / divisor
    except OverflowError:
        return math.inf if dividend > 0 else -math.inf
