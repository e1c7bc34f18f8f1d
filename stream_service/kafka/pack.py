"""Columns, written as Kafka's record batches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise

import numpy as np
import pyarrow as pa
from aiokafka.structs import TopicPartition

from stream_service.kafka.unpack import CHECKSUM_END, HEADER, LENGTH_END, MAGIC, TRANSACTIONAL, checksum
from stream_service.kafka.records import FRAMING_BYTES, Send
from transform_core.formats import binary
from transform_core.limits import MIB

_BATCH_BYTES = 1 * MIB

# Each byte of a varint, and which of the numbers have that byte.
_Digits = list[tuple[np.ndarray, np.ndarray]]


@dataclass
class RecordBatch:
    """It stands in for aiokafka's BatchBuilder, whose methods these are."""

    partition: TopicPartition
    count: int
    first_time: int
    latest_time: int
    records: np.ndarray
    _built: bytearray = field(default_factory=bytearray)

    def record_count(self) -> int:
        return self.count

    def closed(self) -> bool:
        return True

    def close(self) -> None:
        pass

    def _set_producer_state(self, producer: int, epoch: int, sequence: int) -> None:
        length = HEADER.size - LENGTH_END + len(self.records)
        own = (self.count - 1, self.first_time, self.latest_time, producer, epoch, sequence, self.count)
        built = self._built = bytearray(HEADER.pack(0, length, -1, MAGIC, 0, TRANSACTIONAL, *own))
        built += self.records.data
        built[CHECKSUM_END - 4 : CHECKSUM_END] = checksum(built).to_bytes(4)

    def _build(self) -> bytearray:
        return self._built


def pack(topic: str, send: Send, most_bytes: int) -> Iterator[RecordBatch]:
    """Batches that the topic accepts. A batch takes its first record whatever that one's size."""
    if not len(send):
        return
    key_sizes, value_sizes = binary.sizes(send.keys), binary.sizes(send.values)
    sizes = key_sizes + value_sizes
    cuts = _cuts(sizes + (FRAMING_BYTES - HEADER.size), min(most_bytes, _BATCH_BYTES) - HEADER.size)
    firsts = np.repeat(cuts[:-1], np.diff(cuts))
    # The unused byte, the time and the offset within the batch, and the key's length.
    numbers = (np.zeros_like(firsts), send.timestamps - send.timestamps[firsts], np.arange(len(send)) - firsts)
    head = [digit for own in (*numbers, _lengths(send.keys, key_sizes)) for digit in _digits(own)]
    middle = _digits(_lengths(send.values, value_sizes))
    head = _digits(sizes + _size(head + middle) + 1) + head
    before = (
        [_written(head), send.keys.fill_null(b""), _written(middle)] if key_sizes.any() else [_written(head + middle)]
    )
    # The last byte says that there are no headers.
    records = binary.joined(*before, send.values.fill_null(b""), b"\0")
    data, bounds = binary.buffer(records), binary.offsets(records)
    for start, end in pairwise(cuts):
        times, own = send.timestamps[start:end], data[bounds[start] : bounds[end]]
        yield RecordBatch(TopicPartition(topic, send.partition), end - start, int(times[0]), int(times.max()), own)


def _cuts(sizes: np.ndarray, most: int) -> list[int]:
    cuts, reached = [0], np.concatenate([[0], np.cumsum(sizes)])
    while cuts[-1] < len(sizes):
        cuts.append(max(int(np.searchsorted(reached, reached[cuts[-1]] + most, "right")) - 1, cuts[-1] + 1))
    return cuts


def _lengths(values: pa.Array, sizes: np.ndarray) -> np.ndarray:
    return np.where(binary.is_present(values), sizes, -1) if values.null_count else sizes


def _digits(numbers: np.ndarray) -> _Digits:
    rest = ((numbers << 1) ^ (numbers >> 8 * numbers.itemsize - 1)).view(f"u{numbers.itemsize}")
    digits, used = [], np.ones(len(numbers), bool)
    while used.any():
        more = rest > 127
        digits.append((rest.astype(np.uint8) | more.view(np.uint8) * np.uint8(128), used))
        rest, used = rest >> 7, more
    return digits


def _size(digits: _Digits) -> np.ndarray:
    return reduce(np.add, (used.view(np.uint8) for _, used in digits))


def _written(digits: _Digits) -> pa.Array:
    cells, used = (np.stack(columns, axis=1).ravel() for columns in zip(*digits, strict=True))
    return binary.between(cells[used], np.concatenate([[0], np.cumsum(_size(digits), dtype=np.int32)]))
