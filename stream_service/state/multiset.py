"""Members that are counted. Each is a key in the state, so changing one costs the same however many there are."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream_service.state.state import State, after
from stream_service.state.stores import Scan
from transform_core.formats import binary

_COUNT = np.dtype("<i8")


class Counted(NamedTuple):
    """For each distinct member among some changes: one of those changes, and its counts before and after them all."""

    changes: np.ndarray
    before: np.ndarray
    after: np.ndarray


def count_in(state: State, members: pa.Array, weights: np.ndarray, only_grows: bool = False) -> Counted:
    """`weights` has a row for each change, with a column for each count that a member has.

    With `only_grows`, a count stops at 1, so that a member that comes again is no write.
    """
    encoded, width = members.dictionary_encode(), weights.shape[1]
    codes, keys = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
    changes = np.empty(len(keys), np.int64)
    changes[codes] = np.arange(len(codes))
    absent = bytes(width * _COUNT.itemsize)
    before = np.frombuffer(b"".join(entry or absent for entry in state.get_many(keys)), _COUNT).reshape(-1, width)
    gains = np.stack([np.bincount(codes, own, len(keys)) for own in weights.T], axis=1).astype(_COUNT)
    now = np.minimum(before + gains, 1) if only_grows else before + gains
    changed = np.flatnonzero((now != before).any(axis=1))
    entries = binary.only(binary.fixed(now[changed].view(f"V{len(absent)}").ravel()), now[changed].any(axis=1))
    state.writes.update(zip(map(keys.__getitem__, changed.tolist()), entries.to_pylist(), strict=True))
    state.gained += int(now.any(axis=1).sum() - before.any(axis=1).sum())
    return Counted(changes, before, now)


def members_of(scan: Scan, prefix: bytes, start: bytes = b"") -> Iterator[bytes]:
    """Those with one count that start with the prefix, without that. They come in order, each as often as it counts."""
    for key, count in scan(prefix + start, after(prefix)):
        member = key[len(prefix) :]
        for _ in range(int.from_bytes(count, "little")):
            yield member


def clear(state: State, prefixes: pa.Array, kind: bytes) -> None:
    """Deletes all members that start with one of the prefixes."""
    scan = state.scanner(kind)
    gone = [key for prefix in sorted(prefixes.to_pylist()) for key, _ in scan(prefix, after(prefix))]
    state.writes.update(dict.fromkeys(gone))
    state.gained -= len(gone)
