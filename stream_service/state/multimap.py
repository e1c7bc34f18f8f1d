"""Any number of members under each key of a store. A member starts with an id of fixed size.

One member stands under the key itself, with a count of the others, so a key that has only one takes one point read.
The others each have an entry, so changing one costs the same however many there are.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from stream_service.state.state import after
from stream_service.state.stores import Store

ID_BYTES = 16

_FIRST, _OTHER = b"f", b"o"
_COUNT_BYTES = 4
_NO_OTHERS = bytes(_COUNT_BYTES)


class Multimap:
    def __init__(self, store: Store, prefix: bytes) -> None:
        self._store, self._firsts, self._others = store, prefix + _FIRST, prefix + _OTHER

    def members(self, keys: Sequence[bytes], just_one: bool = False) -> Iterator[tuple[int, bytes]]:
        """Of distinct keys, each with its key's place among them."""
        crowded: list[tuple[bytes, int]] = []
        for place, entry in enumerate(self._store.get_many([self._firsts + key for key in keys])):
            if entry is None:
                continue
            if first := entry[_COUNT_BYTES:]:
                yield place, first
            if not entry.startswith(_NO_OTHERS) and not (first and just_one):
                crowded.append((self._others_of(keys[place]), place))
        if crowded:
            scan = self._store.scanner()
            for prefix, place in sorted(crowded):
                for _, member in islice(scan(prefix, after(prefix)), 1 if just_one else None):
                    yield place, member

    def changed(
        self, removed: Sequence[tuple[bytes, bytes]], added: Sequence[tuple[bytes, bytes]]
    ) -> dict[bytes, bytes | None]:
        """The writes that remove ids from their keys, and then add members to theirs."""
        places = list({self._firsts + key for key, _ in (*removed, *added)})
        writes = dict(zip(places, self._store.get_many(places), strict=True))
        for key, member_id in removed:
            others, first = _parts(writes[self._firsts + key])
            if first.startswith(member_id):
                first = b""
            else:
                others, writes[self._others_of(key) + member_id] = others - 1, None
            writes[self._firsts + key] = others.to_bytes(_COUNT_BYTES) + first if others or first else None
        for key, member in added:
            others, first = _parts(writes[self._firsts + key])
            if first:
                others, writes[self._others_of(key) + member[:ID_BYTES]] = others + 1, member
            writes[self._firsts + key] = others.to_bytes(_COUNT_BYTES) + (first or member)
        return writes

    def _others_of(self, key: bytes) -> bytes:
        return self._others + len(key).to_bytes(_COUNT_BYTES) + key


def _parts(entry: bytes | None) -> tuple[int, bytes]:
    return (int.from_bytes(entry[:_COUNT_BYTES]), entry[_COUNT_BYTES:]) if entry else (0, b"")
