"""What an operator reads and writes. Only committed writes reach the store, so an abort needs no undoing."""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from heapq import merge

from stream_service.state.stores import Scan, Store, Writes

FORMAT_VERSION = 1


class State:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._sealed: deque[dict[bytes, bytes | None]] = deque()
        # The step under way. An operator assigns to it, and None deletes.
        self.writes: dict[bytes, bytes | None] = {}

    def get(self, key: bytes) -> bytes | None:
        return self.get_many([key])[0]

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        values = self._store.get_many(keys)
        for layer in (*self._sealed, self.writes):
            if layer:
                values = list(map(layer.get, keys, values))
        return values

    def scanner(self, prefix: bytes) -> Scan:
        """For ascending ranges of keys with a prefix, as they are now."""
        stored = self._store.scanner()
        layers = (*self._sealed, self.writes)
        newer = {key: value for layer in layers for key, value in layer.items() if key.startswith(prefix)}
        keys = sorted(newer)

        def scan(start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]:
            first, last = bisect_left(keys, start), bisect_left(keys, stop)
            if first == last:
                return stored(start, stop)
            own = ((key, value) for key in keys[first:last] if (value := newer[key]) is not None)
            return merge(own, (entry for entry in stored(start, stop) if entry[0] not in newer))

        return scan if keys else stored

    def seal(self) -> Writes:
        """Ends a step. Its writes stay visible, and wait for `settle`."""
        self._sealed.append(self.writes)
        self.writes = {}
        return self._sealed[-1]

    def discard(self) -> None:
        self.writes = {}

    def settle(self, also: Writes | None = None) -> None:
        """The oldest sealed step has committed."""
        self._store.write({**self._sealed.popleft(), **(also or {})})
