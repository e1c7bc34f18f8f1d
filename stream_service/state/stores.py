"""Where committed state lives: RocksDB on a worker, and memory in a preview."""

from __future__ import annotations

import gc
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Protocol

import rocksdict
from sortedcontainers import SortedDict

from transform_core.limits import MIB

# None deletes.
Writes = Mapping[bytes, bytes | None]
# The entries from one key up to, but without, another. Each call's range must lie after the last one's.
Scan = Callable[[bytes, bytes], Iterator[tuple[bytes, bytes]]]

_MEMORY_BYTES = 192 * MIB
_WRITE_BUFFER_BYTES = 32 * MIB
# However large a store grows.
_OPEN_FILES = 128


class Store(Protocol):
    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]: ...

    def scanner(self) -> Scan:
        """Sees the store as it is now, as long as the ranges still to be scanned aren't written."""

    def write(self, writes: Writes) -> None: ...

    def delete_range(self, start: bytes, stop: bytes) -> None: ...


class MemoryStore:
    def __init__(self) -> None:
        self._entries: SortedDict[bytes, bytes] = SortedDict()

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        return list(map(self._entries.get, keys))

    def scanner(self) -> Scan:
        entries = self._entries
        return lambda start, stop: ((key, entries[key]) for key in entries.irange(start, stop, (True, False)))

    def write(self, writes: Writes) -> None:
        for key, value in writes.items():
            if value is None:
                self._entries.pop(key, None)
            else:
                self._entries[key] = value

    def delete_range(self, start: bytes, stop: bytes) -> None:
        self.write(dict.fromkeys(self._entries.irange(start, stop, (True, False))))


class PrefixedStore:
    """The part of a store whose keys start with a prefix, without that."""

    def __init__(self, store: Store, prefix: bytes) -> None:
        self._store, self._prefix = store, prefix

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        return self._store.get_many([self._prefix + key for key in keys])

    def scanner(self) -> Scan:
        scan, prefix = self._store.scanner(), self._prefix
        return lambda start, stop: ((key[len(prefix) :], value) for key, value in scan(prefix + start, prefix + stop))

    def write(self, writes: Writes) -> None:
        self._store.write({self._prefix + key: value for key, value in writes.items()})

    def delete_range(self, start: bytes, stop: bytes) -> None:
        self._store.delete_range(self._prefix + start, self._prefix + stop)


class RocksStore:
    """A local copy of state. It has no write-ahead log: after a crash it is as it was after some earlier `write`.

    One that is found to be corrupt is deleted: at once if it was being opened, and otherwise when it is closed.
    The stores that are given the same `memory_bytes` share that much, so that it doesn't grow with their number.
    """

    def __init__(self, folder: Path, memory_bytes: int = _MEMORY_BYTES) -> None:
        self._folder = folder
        self._memory_bytes = memory_bytes
        self._without_log = rocksdict.WriteOptions()
        self._without_log.disable_wal = True  # type: ignore[method-assign,assignment]
        self._is_corrupt = False
        try:
            self._db = self._open()
        except OSError:
            if not self._is_corrupt:
                # A cursor keeps its store locked, and an exception's traceback may keep a cursor.
                gc.collect()
                raise
            self._delete()
            self._db = self._open()

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        with self._noting_corruption():
            values: list[bytes | None] = self._db.get(list(keys)) if keys else []  # type: ignore[assignment]
        return values

    def scanner(self) -> Scan:
        cursor = self._db.iter()
        seek, step, valid, key_at, value_at = cursor.seek, cursor.next, cursor.valid, cursor.key, cursor.value
        at: bytes | None = b""

        def ended() -> bytes | None:
            # This raises if the cursor stopped on an error.
            with self._noting_corruption():
                cursor.status()
            return None

        def scan(start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]:
            nonlocal at
            # Seeking only when behind means that a run of deleted entries is crossed once, not once for each range.
            if at is not None and at < start:
                seek(start)
                at = key_at() if valid() else ended()
            while at is not None and at < stop:
                yield at, value_at()
                step()
                at = key_at() if valid() else ended()

        return scan

    def write(self, writes: Writes) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        put = batch.put
        # RocksDB inserts sorted keys faster.
        for key in sorted(writes):
            if (value := writes[key]) is None:
                batch.delete(key)
            else:
                put(key, value)
        with self._noting_corruption():
            self._db.write(batch, self._without_log)

    def size(self) -> int:
        parts = ("rocksdb.live-sst-files-size", "rocksdb.cur-size-all-mem-tables")
        return sum(self._db.property_int_value(name) or 0 for name in parts)

    def delete_range(self, start: bytes, stop: bytes) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        batch.delete_range(start, stop)
        with self._noting_corruption():
            self._db.write(batch, self._without_log)

    def clear(self) -> None:
        self.close()
        self._delete()
        self._db = self._open()

    def close(self) -> None:
        # Only the last writes are lost if they can't be flushed, and the changelog has those.
        with suppress(OSError), self._noting_corruption():
            self._db.close()
        if self._is_corrupt:
            self._delete()

    def _delete(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._folder)
        self._is_corrupt = False

    @contextmanager
    def _noting_corruption(self) -> Iterator[None]:
        """RocksDB's errors have no types, so its words decide."""
        try:
            yield
        except Exception as error:
            self._is_corrupt |= str(error).startswith("Corruption") or "No such file or directory" in str(error)
            raise OSError(f"the state in {self._folder} can't be used: {error}") from None

    def _open(self) -> rocksdict.Rdict:
        self._folder.mkdir(parents=True, exist_ok=True)
        cache, write_buffers = _shared_memory(self._memory_bytes)
        table = rocksdict.BlockBasedOptions()
        table.set_block_cache(cache)
        table.set_bloom_filter(10, False)
        options = rocksdict.Options(raw_mode=True)
        options.set_block_based_table_factory(table)
        options.set_write_buffer_manager(write_buffers)
        options.set_write_buffer_size(_WRITE_BUFFER_BYTES)
        options.set_memtable_whole_key_filtering(True)
        options.set_memtable_prefix_bloom_ratio(0.02)
        options.set_compression_type(rocksdict.DBCompressionType.lz4())
        options.set_max_open_files(_OPEN_FILES)
        options.set_keep_log_file_num(2)
        # Naming the column family keeps rocksdict from reloading its old options, without the shared cache.
        with self._noting_corruption():
            return rocksdict.Rdict(str(self._folder), options, {"default": options})


@cache
def _shared_memory(size: int) -> tuple[rocksdict.Cache, rocksdict.WriteBufferManager]:
    return rocksdict.Cache(size // 2), rocksdict.WriteBufferManager(size // 2, False)
