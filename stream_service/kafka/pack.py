"""Columns, written as Kafka's record batches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np
import pyarrow as pa
from aiokafka.structs import TopicPartition

from stream_service.kafka.records import FRAMING_BYTES, Send
from stream_service.kafka.unpack import CHECKSUM_END, HEADER, LENGTH_END, MAGIC, TRANSACTIONAL, checksum
from transform_core.formats import binary
from transform_core.limits import MIB

_BATCH_BYTES = 1 * MIB

# Each byte of a varint, and which of the numbers have that byte.
_Digits = list[tuple[np.ndarray, np.ndarray]]


@dataclass
class RecordBatch:
    partition: TopicPartition
    count: int
    first_time: int
    latest_time: int
    records: np.ndarray

    def build(self, producer: int, epoch: int, sequence: int) -> bytearray:
        """As the transactional batch that starts with this sequence number."""
        length = HEADER.size - LENGTH_END + len(self.records)
        own = (self.count - 1, self.first_time, self.latest_time, producer, epoch, sequence, self.count)
        built = bytearray(HEADER.pack(0, length, -1, MAGIC, 0, TRANSACTIONAL, *own))
        built += self.records.data
        built[CHECKSUM_END - 4 : CHECKSUM_END] = checksum(built).to_bytes(4)
        return built


def pack(topic: str, send: Send, most_bytes: int) -> Iterator[RecordBatch]:
    """Batches that the topic accepts. A batch takes its first record whatever that one's size."""
    if not len(send):
        return
    send = send.by_partition()
    key_sizes, value_sizes = binary.sizes(send.keys), binary.sizes(send.values)
    sizes = key_sizes + value_sizes
    cuts = _cuts(send.partitions, sizes + (FRAMING_BYTES - HEADER.size), min(most_bytes, _BATCH_BYTES) - HEADER.size)
    firsts = np.repeat(cuts[:-1], np.diff(cuts))
    # The unused byte, the time and the offset within the batch, and the key's length.
    numbers = (np.zeros_like(firsts), send.timestamps - send.timestamps[firsts], np.arange(len(send)) - firsts)
    head = [digit for own in (*numbers, _lengths(send.keys, key_sizes)) for digit in _digits(own)]
    middle = _digits(_lengths(send.values, value_sizes))
    head = _digits(sizes + _size(head + middle) + 1) + head
    before = (
        [_written(head), binary.filled(send.keys), _written(middle)] if key_sizes.any() else [_written(head + middle)]
    )
    # The last byte says that there are no headers.
    records = binary.joined(*before, binary.filled(send.values), b"\0")
    data, bounds = binary.buffer(records), binary.offsets(records)
    starts = cuts[:-1]
    per_batch = (send.partitions[starts], send.timestamps[starts], np.maximum.reduceat(send.timestamps, starts))
    spans = zip(pairwise(cuts), pairwise(bounds[cuts].tolist()), *(own.tolist() for own in per_batch), strict=True)
    for (start, end), span, partition, first_time, latest_time in spans:
        yield RecordBatch(TopicPartition(topic, partition), end - start, first_time, latest_time, data[slice(*span)])


def _cuts(partitions: np.ndarray, sizes: np.ndarray, most: int) -> list[int]:
    """Where each batch starts, and then where the last one ends."""
    cuts, reached = [0], np.concatenate([[0], np.cumsum(sizes)])
    for end in (*(np.flatnonzero(np.diff(partitions)) + 1).tolist(), len(sizes)):
        while reached[end] - reached[cuts[-1]] > most and cuts[-1] + 1 < end:
            cuts.append(max(int(np.searchsorted(reached, reached[cuts[-1]] + most, "right")) - 1, cuts[-1] + 1))
        cuts.append(end)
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
