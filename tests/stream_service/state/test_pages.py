import pytest

from stream_service.state import pages
from stream_service.state.state import State
from stream_service.state.stores import MemoryStore


@pytest.mark.parametrize("old", [1, 4, 9])
@pytest.mark.parametrize("new", [0, 3, 4, 8, 13])
def test_a_value_of_any_size_replaces_another_and_leaves_no_page(monkeypatch, old, new):
    monkeypatch.setattr(pages, "PAGE_BYTES", 4)
    state, first, second = State(MemoryStore(), 1), b"a" * old, bytes(range(new)) or None
    pages.write_paged(state, b"key", None, first)
    assert pages.read_paged(state, [b"key"]) == [first]
    pages.write_paged(state, b"key", first, second)
    assert pages.read_paged(state, [b"key"]) == [second]
    assert sum(len(page or b"") for page in state.writes.values()) == new
