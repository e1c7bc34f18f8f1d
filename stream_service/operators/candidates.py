"""The live rows that have one target key, and the rule that picks the one to publish.

Each has a numbered place in the state. The winner has the first, and there says how many places are taken.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from stream_service.operators.provenance import NUMBER_BYTES, POSITION, SourceRecord, is_derived, source_records
from stream_service.state.state import KIND_AT, PREFIX_BYTES, State
from transform_core.formats import binary

FIRST, OTHER = b"f", b"o"

# A row's positions, and its id.
Origin = tuple[bytes, bytes]

# The number of places, `stale`, `reported`, the number of positions, and the id's length. Those and the value follow.
_HEADER = struct.Struct("<I??BI")
_HEADERS = np.dtype([("places", "<u4"), ("flags", "<u2"), ("width", "u1"), ("id_bytes", "<u4")])


@dataclass(eq=False)
class Candidate:
    origin: Origin
    value: bytes
    places: int = 1
    # A later version of one of its source rows has been seen, so its retraction is on the way.
    stale: bool = False
    reported: bool = False

    @classmethod
    def decode(cls, entry: bytes) -> Candidate:
        places, stale, reported, width, id_bytes = _HEADER.unpack_from(entry)
        middle = _HEADER.size + width * POSITION.size
        origin = entry[_HEADER.size : middle], entry[middle : middle + id_bytes]
        return cls(origin, entry[middle + id_bytes :], places, stale, reported)

    def encode(self) -> bytes:
        positions, row_id = self.origin
        header = _HEADER.pack(self.places, self.stale, self.reported, len(positions) // POSITION.size, len(row_id))
        return b"".join((header, positions, row_id, self.value))

    @cached_property
    def records(self) -> list[SourceRecord]:
        return source_records(*self.origin)

    @property
    def identity(self) -> Origin:
        return identity_of(self.origin)

    @property
    def age(self) -> tuple[SourceRecord, Origin]:
        """The oldest has the least."""
        return max(self.records), self.origin

    @property
    def timestamp(self) -> int:
        return max(int(timestamp) for timestamp, *_ in POSITION.iter_unpack(self.origin[0]))


def identity_of(origin: Origin) -> Origin:
    """What a row and its retraction agree in. A derived row's id is enough, and its position may differ."""
    return (b"", origin[1]) if is_derived(origin[1][NUMBER_BYTES:]) else origin


def sole_candidates(positions: pa.Array, ids: pa.Array, values: pa.Array) -> pa.Array:
    """What `Candidate.encode` gives for rows that have no rival."""
    headers = np.zeros(len(ids), _HEADERS)
    headers["places"], headers["id_bytes"] = 1, binary.sizes(ids)
    headers["width"] = binary.sizes(positions) // POSITION.size
    return binary.joined(binary.fixed(headers), positions, ids, values)


def other_key(first_key: bytes, place: int) -> bytes:
    return first_key[:KIND_AT] + OTHER + place.to_bytes(4) + first_key[PREFIX_BYTES:]


class Candidates:
    """`first_key` is the first place's key in the state, and `first` its entry."""

    def __init__(self, first_key: bytes, first: bytes | None, state: State) -> None:
        self._first_key = first_key
        self._stored = [first] if first else []
        placed = list(map(Candidate.decode, self._stored))
        if placed and placed[0].places > 1:
            self._stored += filter(None, state.get_many([self._key(place) for place in range(1, placed[0].places)]))
            placed += map(Candidate.decode, self._stored[1:])
        self._placed = [candidate.identity for candidate in placed]
        self.live = {candidate.identity: candidate for candidate in placed}
        self.winner = placed[0] if placed and not placed[0].stale else None

    def apply(self, origin: Origin, value: bytes | None) -> None:
        if value is None:
            self.live.pop(identity_of(origin), None)
        else:
            self.live[identity_of(origin)] = Candidate(origin, value)

    def keep_latest(self) -> None:
        self.winner = max(self.live.values(), key=lambda candidate: candidate.origin)
        self.live = {self.winner.origin: self.winner}

    def pick_oldest(self) -> list[Candidate]:
        """Gives the candidates that have newly lost to a different row."""
        if len(self.live) <= 1:
            self.winner = next((candidate for candidate in self.live.values() if not candidate.stale), None)
            return []
        _mark_stale(list(self.live.values()))
        running = [candidate for candidate in self.live.values() if not candidate.stale]
        self.winner = winner = min(running, key=lambda candidate: candidate.age, default=None)
        losers = [loser for loser in running if winner and loser.value != winner.value and not loser.reported]
        for loser in losers:
            loser.reported = True
        return losers

    def save(self, state: State) -> None:
        """Few change places, so that a crowded key costs few writes."""
        count = len(self.live)
        places = [origin if origin in self.live else None for origin in self._placed[:count]]
        places += [None] * (count - len(places))
        unplaced = iter(self.live.keys() - set(places))
        order = [self.live[origin or next(unplaced)] for origin in places]
        if self.winner:
            place = order.index(self.winner)
            order[0], order[place] = order[place], order[0]
        for place in range(max(count, len(self._stored))):
            if place < count:
                order[place].places = 1 if place else count
            entry = order[place].encode() if place < count else None
            if entry != (self._stored[place] if place < len(self._stored) else None):
                state.writes[self._key(place)] = entry
        state.gained += count - len(self._stored)

    def _key(self, place: int) -> bytes:
        return other_key(self._first_key, place) if place else self._first_key


def _mark_stale(candidates: Sequence[Candidate]) -> None:
    """When a row's join key changes, its new rows can overtake the retraction of its old ones."""
    newest: dict[bytes, int] = {}
    for record in (record for candidate in candidates for record in candidate.records):
        newest[record.id] = max(record.offset, newest.get(record.id, 0))
    for candidate in candidates:
        candidate.stale |= any(r.offset < newest[r.id] and not is_derived(r.id) for r in candidate.records)
