"""The live candidates for one target key, and the rule that picks the one to publish."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import msgspec

from stream_service.streaming.origins import NUMBER, Origin, offset_of
from stream_service.state.state import State

FIRST_SEAT = b"f"

_OTHER_SEAT = b"o"


class Candidate(msgspec.Struct, array_like=True, gc=False):
    """Each has a numbered seat in the state. The winner has the first, and there says how many seats are taken."""

    origin: Origin
    value: bytes
    seats: int = 1
    # A later version of one of its source rows has been seen, so its retraction is on the way.
    stale: bool = False
    reported: bool = False

    @property
    def age(self) -> tuple[bytes, Origin]:
        return max(self.origin[0], self.origin[2]), self.origin


encode_candidate = msgspec.msgpack.Encoder().encode
decode_candidate = msgspec.msgpack.Decoder(Candidate).decode


class Contest:
    def __init__(self, key: bytes, first_seat: bytes | None, state: State) -> None:
        self._key = key
        self._stored = [first_seat] if first_seat else []
        seated = [decode_candidate(value) for value in self._stored]
        if seated and seated[0].seats > 1:
            self._stored += filter(None, state.get_many([self._seat(number) for number in range(1, seated[0].seats)]))
            seated += map(decode_candidate, self._stored[1:])
        self._seated = [candidate.origin for candidate in seated]
        self.candidates = {candidate.origin: candidate for candidate in seated}
        self.winner = seated[0] if seated and not seated[0].stale else None

    def offer(self, origin: Origin, value: bytes | None) -> None:
        if value is None:
            self.candidates.pop(origin, None)
        else:
            self.candidates[origin] = Candidate(origin, value)

    def keep_latest(self) -> None:
        self.winner = max(self.candidates.values(), key=lambda candidate: candidate.age)
        self.candidates = {self.winner.origin: self.winner}

    def elect_oldest(self) -> list[Candidate]:
        """Gives the candidates that have newly lost to a different row."""
        if len(self.candidates) > 1:
            _mark_stale(list(self.candidates.values()))
        running = [candidate for candidate in self.candidates.values() if not candidate.stale]
        self.winner = winner = min(running, key=lambda candidate: candidate.age, default=None)
        losers = [loser for loser in running if winner and loser.value != winner.value and not loser.reported]
        for loser in losers:
            loser.reported = True
        return losers

    def save(self, state: State) -> int:
        """Gives how many more candidates there are. Few change seats, so that a crowded key costs few writes."""
        count = len(self.candidates)
        seats = [origin if origin in self.candidates else None for origin in self._seated[:count]]
        seats += [None] * (count - len(seats))
        standing = iter(self.candidates.keys() - set(seats))
        order = [self.candidates[origin or next(standing)] for origin in seats]
        if self.winner:
            place = order.index(self.winner)
            order[0], order[place] = order[place], order[0]
        for number in range(max(count, len(self._stored))):
            if number < count:
                order[number].seats = 1 if number else count
            value = encode_candidate(order[number]) if number < count else None
            if value != (self._stored[number] if number < len(self._stored) else None):
                state.writes[self._seat(number)] = value
        return count - len(self._stored)

    def _seat(self, number: int) -> bytes:
        return _OTHER_SEAT + NUMBER.pack(number) + self._key if number else FIRST_SEAT + self._key


def _mark_stale(candidates: Sequence[Candidate]) -> None:
    """When a row's join key changes, its new rows can overtake the retraction of its old ones."""
    newest: dict[bytes, bytes] = {}
    for identity, offset in (version for candidate in candidates for version in _versions(candidate.origin)):
        newest[identity] = max(offset, newest.get(identity, offset))
    for candidate in candidates:
        candidate.stale |= any(offset < newest[identity] for identity, offset in _versions(candidate.origin))


def _versions(origin: Origin) -> Iterator[tuple[bytes, bytes]]:
    return ((row_id[NUMBER.size :], offset_of(age)) for age, row_id in (origin[:2], origin[2:4]) if age)
