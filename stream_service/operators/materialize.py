"""For a keyed target whose keys can collide: it keeps every live row of each key, and publishes one."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from heapq import merge
from itertools import compress, groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_digest

from stream_service.operators import provenance
from stream_service.operators.candidates import FIRST, Candidate, Candidates, sole_candidates
from stream_service.operators.protocol import Changes, Operator, OperatorContext, Provenance, interleaved
from stream_service.state.state import PREFIX_BYTES
from transform_core.formats import binary
from transform_core.limits import MIB

# A key with more candidates than this picks a winner once for each batch, not for each change.
_CROWDED = 16
_STEP_ROWS = 20_000
_STEP_BYTES = 8 * MIB


class _Upsert(NamedTuple):
    # In the input, of the change that caused it.
    place: int
    key: bytes
    # None deletes.
    value: bytes | None
    timestamp: int


class Materialize(Operator):
    """The oldest row wins or, with `latest_wins`, the latest. With `net`, a batch gives only each key's net change.

    With `is_unique`, two rows share a key only while one's retraction is on its way, which is no collision.
    """

    def __init__(self, latest_wins: bool, net: bool, is_unique: bool, context: OperatorContext) -> None:
        self._latest_wins, self._net, self._is_unique = latest_wins, net, is_unique
        self._context, self._state = context, context.state
        # The partitions in which it publishes nothing, as during a rebuild.
        self.quiet: set[int] = set()

    def process(self, changes: Changes) -> Changes:
        keys = binary.joined(self._state.prefixes(changes.partitions, FIRST), changes.keys).to_pylist()
        firsts = self._state.get_many(keys)
        # Most rows are new, and alone.
        codes = changes.keys.dictionary_encode().indices.to_numpy()
        is_alone = (np.bincount(codes)[codes] == 1) & changes.adds & ~np.frombuffer(bytes(map(bool, firsts)), bool)
        entries = sole_candidates(changes.origins.positions, changes.origins.ids, changes.values)
        self._state.writes.update(compress(zip(keys, entries.to_pylist(), strict=True), is_alone.tolist()))
        self._state.gained += int(is_alone.sum())

        output = replace(changes, provenance=None)
        if len(places := np.flatnonzero(~is_alone)):
            places = places[np.argsort(codes[places], kind="stable")]
            upserts = list(self._apply(changes.take(places), places.tolist(), keys, firsts))
            causing = np.array([upsert.place for upsert in upserts], np.int64)
            others = _as_changes(upserts, changes.partitions[causing])
            output = interleaved((output.where(is_alone), np.flatnonzero(is_alone)), (others, causing))
        return output.where(~np.isin(output.partitions, list(self.quiet))) if self.quiet else output

    def differences(self, partition: int, present: Iterable[tuple[bytes, bytes]]) -> Iterator[Changes]:
        """What makes a target equal to the winners, given its keys in order, each with its value's digest."""
        winners = (
            (key[PREFIX_BYTES:], 0, entry) for key, entry in self._state.entries(self._state.prefix(partition, FIRST))
        )
        upserts: list[_Upsert] = []
        size = 0
        for key, entries in groupby(merge(winners, ((key, 1, digest) for key, digest in present)), itemgetter(0)):
            found = {side: value for _, side, value in entries}
            winner = Candidate.decode(found[0]) if 0 in found else None
            if winner and not winner.stale:
                if xxh3_128_digest(winner.value) != found.get(1):
                    upserts.append(_Upsert(0, key, winner.value, winner.timestamp))
                    size += len(winner.value)
            elif 1 in found:
                upserts.append(_Upsert(0, key, None, time.time_ns() // 1_000_000))
            if len(upserts) >= _STEP_ROWS or size >= _STEP_BYTES:
                yield _as_changes(upserts, np.full(len(upserts), partition))
                upserts, size = [], 0
        yield _as_changes(upserts, np.full(len(upserts), partition))

    def _apply(
        self, changes: Changes, places: Sequence[int], keys: Sequence[bytes], firsts: Sequence[bytes | None]
    ) -> Iterator[_Upsert]:
        """One by one, the changes at these places, which are in the order of their keys."""
        causes, positions, ids = (column.to_pylist() for column in changes.origins)
        values, collisions = changes.values.to_pylist(), list[tuple[Candidate, str]]()
        for state_key, run in groupby(range(len(places)), lambda row: keys[places[row]]):
            rows, key = list(run), state_key[PREFIX_BYTES:]
            candidates = Candidates(state_key, firsts[places[rows[0]]], self._state)
            for row in rows:
                candidates.apply((positions[row], ids[row]), values[row])
                # One record's changes to a key take effect together.
                if row != rows[-1] and (self._net or causes[row + 1] == causes[row] or len(candidates.live) > _CROWDED):
                    continue
                before = candidates.winner
                collisions += self._pick(key, candidates)
                if (winner := candidates.winner) and (before is None or before.value != winner.value):
                    yield _Upsert(places[row], key, winner.value, winner.timestamp)
                elif before and not winner:
                    yield _Upsert(places[row], key, None, provenance.POSITION.unpack(causes[row])[0])
            candidates.save(self._state)
        if collisions and not self._is_unique:
            self._report(collisions)

    def _pick(self, key: bytes, candidates: Candidates) -> Iterator[tuple[Candidate, str]]:
        """Picks the winner. Gives the rows that have newly lost, each with the reason."""
        if self._latest_wins:
            candidates.keep_latest()
            return
        for loser in candidates.pick_oldest():
            assert candidates.winner
            own, older = (
                provenance.describe(c.records, self._context.source_topics) for c in (loser, candidates.winner)
            )
            reason = (
                f"key collision: the row from {own} has the key {key[:100].decode(errors='replace')}, and so has an "
                f"older, different row from {older}. It takes over if that one goes"
            )
            yield loser, reason

    def _report(self, collisions: Sequence[tuple[Candidate, str]]) -> None:
        losers = [loser for loser, _ in collisions]
        positions, ids = map(binary.column, zip(*(loser.origin for loser in losers), strict=True))
        rows = _as_changes([_Upsert(0, b"", loser.value, 0) for loser in losers], np.zeros(len(losers)))
        reasons = dict(enumerate(reason for _, reason in collisions))
        self._context.report(replace(rows, provenance=Provenance(positions, positions, ids)), reasons)


def _as_changes(upserts: Sequence[_Upsert], partitions: np.ndarray) -> Changes:
    keys, values = (pa.array(map(itemgetter(field), upserts), pa.binary()) for field in (1, 2))
    weights = np.where(binary.is_present(values), 1, -1).astype(np.int8)
    timestamps = np.array([upsert.timestamp for upsert in upserts], np.int64)
    return Changes([keys, values], weights, timestamps, partitions.astype(np.int32))
