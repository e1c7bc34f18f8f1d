"""A local copy of state is deleted when it is corrupt, and only then."""

import resource
from random import Random

import pytest

from stream_service.streaming.state.stores import RocksStore

KEYS = [b"%06d" % n for n in range(5_000)]


@pytest.fixture
def folder(tmp_path):
    store = RocksStore(tmp_path / "state")
    store.write({key: Random(key).randbytes(40) for key in KEYS})
    store.close()
    return tmp_path / "state"


def flip_middle(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("read", [lambda s: s.get_many(KEYS), lambda s: list(s.scanner()(b"0", b"9"))])
def test_corruption_that_a_read_finds_discards_the_copy(folder, read):
    flip_middle(next(folder.glob("*.sst")))
    store = RocksStore(folder)
    with pytest.raises(OSError, match="Corruption"):
        read(store)
    store.close()
    assert not folder.exists()


@pytest.mark.parametrize("pattern", ["*.sst", "MANIFEST-*"])
def test_a_copy_that_lacks_a_file_starts_empty(folder, pattern):
    next(folder.glob(pattern)).unlink()
    store = RocksStore(folder)
    assert not any(store.get_many(KEYS))
    store.close()


def test_too_many_open_files_cost_no_state(folder):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with (folder / "CURRENT").open() as probe:
        first_free = probe.fileno()
    resource.setrlimit(resource.RLIMIT_NOFILE, (first_free + 2, limits[1]))
    try:
        with pytest.raises(OSError, match="Too many open files"):
            RocksStore(folder)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    store = RocksStore(folder)
    assert all(store.get_many(KEYS))
    store.close()
