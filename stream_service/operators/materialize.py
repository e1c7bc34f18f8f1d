"""The last operator of a keyed target: it keeps every live candidate for each key, and publishes one."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from heapq import merge
from itertools import compress, groupby, pairwise

import msgspec
import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_digest

from stream_service.streaming import columns, origins
from stream_service.runtime.exchange import read_changes, send_changes
from stream_service.operators.candidates import FIRST_SEAT, Contest, decode_candidate
from stream_service.streaming.origins import Origin, timestamp_of
from stream_service.streaming.packing import packed_bytes, packed_tuples
from stream_service.runtime.problems import Problem
from stream_service.kafka.records import CANDIDATES, TARGET, Records, Send, Step, Steps, Surroundings
from stream_service.state.stores import Store
from transform_core.formats import binary
from transform_core.limits import MIB
from transform_core.plan.compile import Compiled

# A target key, the age of the change that caused this, a candidate's origin, its row or NULL to retract it, and
# that row's timestamp. A key's consecutive offers from one change take effect together.
OFFERS = pa.schema([*((name, pa.binary()) for name in ("key", "cause", "origin", "value")), ("time", pa.int64())])

_ORIGIN = msgspec.msgpack.Decoder(Origin)
# A key with more candidates than this holds one election for each batch, not for each change.
_CROWDED = 16
_STEP_ROWS = 20_000
_STEP_BYTES = 8 * MIB
# No UTF-8 text starts with this.
_AFTER_ALL = b"\xff" * 8


def send_offers(offers: pa.Table, surroundings: Surroundings) -> list[Send]:
    return send_changes(CANDIDATES, surroundings.partitions[CANDIDATES], offers, lambda keys: keys)


class Elect:
    """While `quiet`, as during a rebuild, it publishes nothing. `reconcile` ends that."""

    def __init__(self, compiled: Compiled, surroundings: Surroundings) -> None:
        self._sources = compiled.transform.sources
        self._latest_wins = compiled.join is None and not any(source.key for source in self._sources)
        self._together = compiled.join is not None
        self._state = surroundings.state
        self._partition = surroundings.partition
        self.quiet = False

    def process(self, records: Records) -> Steps:
        offers, step = read_changes(records, OFFERS)[0], Step(records.end)
        keys, _, own_origins, values, _ = columns.arrays_of(offers)
        seat_keys = binary.joined(FIRST_SEAT, keys).to_pylist()
        seats = self._state.get_many(seat_keys)
        # Most rows are new, and alone.
        codes = keys.dictionary_encode().indices.to_numpy()
        is_alone = (np.bincount(codes)[codes] == 1) & binary.is_present(values)
        is_alone &= ~np.frombuffer(bytes(map(bool, seats)), bool)
        seated = binary.joined(*packed_tuples([own_origins], packed_bytes(values)))
        self._state.writes.update(compress(zip(seat_keys, seated.to_pylist(), strict=True), is_alone.tolist()))
        step.state_rows = int(is_alone.sum())
        published = list(self._contest(offers, np.flatnonzero(~is_alone), seats, step))
        if not self.quiet:
            rows = columns.amended(offers.select(["key", "value", "time"]), np.arange(len(offers)), is_alone, published)
            step.sends = [Send.of(TARGET, self._partition, *columns.arrays_of(rows))] if len(rows) else []
        yield step

    def _contest(
        self, offers: pa.Table, places: np.ndarray, seats: Sequence[bytes | None], step: Step
    ) -> Iterator[tuple[int, bytes, bytes | None, int]]:
        """Gives what the offers at these places publish, each after the place that caused it."""
        contests: dict[bytes, Contest] = {}
        crowded: dict[bytes, bytes] = {}
        own = zip(places.tolist(), *(column.to_pylist() for column in offers.take(places).columns[:4]), strict=True)
        for (place, key, cause, origin, value), following in pairwise([*own, (None, None, None)]):
            if key not in contests:
                contests[key] = Contest(key, seats[place], self._state)
            contest = contests[key]
            contest.offer(_ORIGIN.decode(origin), value)
            if len(contest.candidates) > _CROWDED:
                crowded[key] = cause
            elif following[:2] != (place + 1, key) or not (self._together or following[2] == cause):
                yield from ((place, *row) for row in self._elect(key, contest, cause, step.problems))
        for key, cause in crowded.items():
            yield from ((len(offers), *row) for row in self._elect(key, contests[key], cause, step.problems))
        step.state_rows += sum(contest.save(self._state) for contest in contests.values())

    def reconcile(self, target: Store, position: int) -> Steps:
        """Writes the differences between the winners and the target's rows, given as `digests_of` stores them."""
        elected = self._state.scanner(FIRST_SEAT)(FIRST_SEAT, FIRST_SEAT + _AFTER_ALL)
        present = self.digests_in(target)
        both = merge(((key, 0, value) for key, value in elected), ((key, 1, digest) for key, digest in present))
        published: list[tuple[bytes, bytes | None, int]] = []
        size = 0
        for key, entries in groupby(both, lambda entry: entry[0]):
            found = {side: value for _, side, value in entries}
            winner = decode_candidate(found[0]) if 0 in found else None
            if winner and not winner.stale:
                if xxh3_128_digest(winner.value) != found.get(1):
                    published.append((key[1:], winner.value, timestamp_of(winner.age[0])))
                    size += len(winner.value)
            elif 1 in found:
                published.append((key[1:], None, time.time_ns() // 1_000_000))
            if len(published) >= _STEP_ROWS or size >= _STEP_BYTES:
                yield Step(position, self._sends(published))
                published, size = [], 0
        self.quiet = False
        yield Step(position, self._sends(published), rebuilt=True)

    @staticmethod
    def digests_of(keys: Sequence[bytes | None], values: Sequence[bytes | None]) -> dict[bytes, bytes | None]:
        """The target's records, as writes to a store."""
        keyed = ((key, value) for key, value in zip(keys, values, strict=True) if key is not None)
        return {FIRST_SEAT + key: None if value is None else xxh3_128_digest(value) for key, value in keyed}

    @staticmethod
    def digests_in(store: Store) -> Iterator[tuple[bytes, bytes]]:
        return store.scanner()(FIRST_SEAT, FIRST_SEAT + _AFTER_ALL)

    def _elect(
        self, key: bytes, contest: Contest, cause: bytes, problems: list[Problem]
    ) -> Iterator[tuple[bytes, bytes | None, int]]:
        before, losers = contest.winner, []
        if self._latest_wins:
            contest.keep_latest()
        else:
            losers = contest.elect_oldest()
        winner = contest.winner
        if winner is None:
            yield from [(key, None, timestamp_of(cause))] if before else []
            return
        if before is None or before.value != winner.value:
            yield key, winner.value, timestamp_of(winner.age[0])
        for loser in losers:
            reason = (
                f"key collision: the row from {origins.describe(loser.origin, self._sources)} has the key "
                f"{key[:100].decode(errors='replace')}, and so has an older, different row from "
                f"{origins.describe(winner.origin, self._sources)}. It takes over if that one goes"
            )
            problems.append(origins.problem_at(loser.origin, reason, loser.value, self._sources))

    def _sends(self, published: list[tuple[bytes, bytes | None, int]]) -> list[Send]:
        # This stage has the target's partitioning.
        return [Send.of(TARGET, self._partition, *zip(*published, strict=True))] if published else []
