"""Values of any size. One that is too large for a record of the changelog goes on in further pages."""

from __future__ import annotations

from collections.abc import Sequence

from stream_service.state.state import State
from transform_core.limits import MIB

PAGE_BYTES = 2 * MIB


def read_paged(state: State, keys: Sequence[bytes]) -> list[bytes | None]:
    """No key may start with another. A full page is never the last."""
    values = state.get_many(keys)
    for place, page in enumerate(values):
        if page and len(page) == PAGE_BYTES:
            pages = [page]
            while len(pages[-1]) == PAGE_BYTES:
                pages.append(state.get(_page_key(keys[place], len(pages))) or b"")
            values[place] = b"".join(pages)
    return values


def write_paged(state: State, key: bytes, old: bytes | None, new: bytes | None) -> None:
    if old is None and key not in state.writes:
        state.created.add(key)
    state.writes[key] = new and new[:PAGE_BYTES]
    for number in range(1, max(len(old or b""), len(new or b"")) // PAGE_BYTES + 1):
        page = (new or b"")[number * PAGE_BYTES : (number + 1) * PAGE_BYTES]
        state.writes[_page_key(key, number)] = page or None


def _page_key(key: bytes, number: int) -> bytes:
    return key + number.to_bytes(4)
