"""What the conversions of all kinds of old task have in common."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
import pyarrow as pa

from stream_service.kafka.records import Records, Send
from stream_service.operators.protocol import Changes
from stream_service.runtime.exchange import to_records
from stream_service.runtime.positions import Position
from stream_service.state.state import State, after
from stream_service.state.stores import MemoryStore, Store, Writes
from transform_core.errors import StateLost
from transform_core.formats import binary
from transform_core.limits import MIB

_BATCH_ENTRIES, _BATCH_BYTES = 50_000, 8 * MIB
_BUNDLE_VERSION = 1

# Entries of the new state, and how many rows the operator counts them as.
Converted = tuple[Writes, int]


class Converter:
    """For the tasks of one old channel. The same old state always gives the same entries, so it can be repeated."""

    def __init__(self, channel: str, operator: str, number: int) -> None:
        """Of the channel and the operator that take the old one's place."""
        self.channel, self.operator = channel, operator
        self._state = State(MemoryStore(), number)

    def convert_state(self, old: Store, partition: int, position: Position) -> Iterator[Converted]:
        """One task's, a batch at a time."""
        raise NotImplementedError

    def _taken(self) -> Converted:
        converted = self._state.seal()
        self._state.forget()
        return converted


class _Bundle(msgspec.Struct, array_like=True, gc=False):
    """A record of an old internal topic. A watermark may follow these fields."""

    version: int
    # An Arrow record batch.
    changes: bytes


class ExchangeConverter(Converter):
    """For the tasks that read an internal topic."""

    schema: pa.Schema

    def convert_records(self, records: Records) -> Send:
        """Unread ones, for the exchange's topic."""
        changes = self._read(records)
        own = self._as_changes(changes, records.partitions[0]) if len(changes) else Changes.no_keyed_rows()
        return to_records(self.channel, own, ())

    def _as_changes(self, changes: pa.RecordBatch, partition: int) -> Changes:
        raise NotImplementedError

    def _read(self, *parts: Records) -> pa.RecordBatch:
        batches = [pa.RecordBatch.from_pylist([], self.schema)]
        for records in parts:
            for value, offset in zip(records.values.to_pylist(), records.offsets.tolist(), strict=True):
                try:
                    bundle = msgspec.msgpack.decode(value or b"", type=_Bundle)
                    if bundle.version != _BUNDLE_VERSION:
                        raise ValueError
                    if bundle.changes:
                        batches.append(pa.ipc.read_record_batch(pa.py_buffer(bundle.changes), self.schema))
                        batches[-1].validate(full=True)
                except (ValueError, OSError, EOFError, msgspec.DecodeError):
                    place = f"offset {offset} of the internal topic {records.topic}"
                    raise StateLost(f"{place} wasn't written by Weir 0.1.") from None
        return pa.concat_batches(batches)


def batches_of(store: Store, kind: bytes) -> Iterator[tuple[pa.Array, pa.Array]]:
    """The keys and values of the old entries of one kind. It holds no cursor between batches."""
    start = kind
    while entries := _next_batch(store, start, after(kind)):
        yield binary.column(list(entries)), binary.column(list(entries.values()))
        start = next(reversed(entries)) + b"\0"


def _next_batch(store: Store, start: bytes, stop: bytes) -> dict[bytes, bytes]:
    entries, size = {}, 0
    for key, value in store.scanner()(start, stop):
        entries[key] = value
        size += len(key) + len(value)
        if len(entries) >= _BATCH_ENTRIES or size >= _BATCH_BYTES:
            break
    return entries
