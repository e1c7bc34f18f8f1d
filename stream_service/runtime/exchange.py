"""Internal topics carry changes in bundles, many to a Kafka record, which costs far less than one each."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

import msgspec
import numpy as np
import pyarrow as pa

from stream_service.streaming.columns import arrays_of
from stream_service.kafka.partitioning import shares
from stream_service.kafka.records import Records, Send
from transform_core.errors import StateLost
from transform_core.formats import binary
from transform_core.limits import MIB

FORMAT_VERSION = 1
# What an internal topic takes, and the most that a row, or one record's keys, may add to a message there.
MESSAGE_BYTES = 8 * MIB
ROW_BYTES = 2 * MIB

_BUNDLE_BYTES = 900_000
# More than a change's offsets, flags and numbers take.
_CHANGE_BYTES = 32

# A source, one of its partitions, and the event time in microseconds below which it will send no more.
Watermark = tuple[int, int, int]


class _Bundle(msgspec.Struct, array_like=True, gc=False):
    version: int
    # An Arrow record batch, whose schema the topic's reader knows. A change's first column is its key.
    changes: bytes
    watermark: Watermark | None = None


def send_changes(
    channel: str,
    partitions: int,
    changes: pa.Table,
    route: Callable[[pa.Array], pa.Array],
    watermark: Watermark | None = None,
) -> list[Send]:
    """Each change goes to the partition of its key's route, and a watermark follows them to every partition."""
    parts = [changes] if partitions == 1 else map(changes.take, shares(route(arrays_of(changes)[0]), partitions))
    mark, now = [_Bundle(FORMAT_VERSION, b"", watermark)] if watermark else [], time.time_ns() // 1_000_000
    encoded = (list(map(msgspec.msgpack.encode, [*_bundles(part), *mark])) for part in parts)
    return [Send.of(channel, partition, None, values, now) for partition, values in enumerate(encoded) if values]


def read_changes(records: Records, schema: pa.Schema) -> tuple[pa.Table, list[Watermark]]:
    batches, watermarks = [], []
    for value, offset in zip(records.values.to_pylist(), records.offsets.tolist(), strict=True):
        try:
            bundle = msgspec.msgpack.decode(value or b"", type=_Bundle)
            if bundle.version != FORMAT_VERSION:
                raise ValueError
            if bundle.changes:
                batches.append(pa.ipc.read_record_batch(pa.py_buffer(bundle.changes), schema))
                batches[-1].validate(full=True)
        except (ValueError, OSError, EOFError, msgspec.DecodeError):
            cause = f"offset {offset} of the internal topic {records.topic} wasn't written by this version of Weir."
            raise StateLost(cause, "If a newer Weir wrote it, upgrade and resume. If not:") from None
        watermarks += [bundle.watermark] if bundle.watermark else []
    return pa.Table.from_batches(batches, schema).combine_chunks(), watermarks


def _bundles(changes: pa.Table) -> Iterator[_Bundle]:
    if not len(changes):
        return
    arrays = arrays_of(changes)
    reached = sum(binary.offsets(a).astype(np.int64) for a in arrays if a.type == pa.binary())
    reached = reached + np.arange(len(changes) + 1) * _CHANGE_BYTES
    # One key's changes stay together if they can, so that a row's retraction and return are seen as one.
    runs, whole, start = binary.runs(arrays[0]), pa.record_batch(arrays, schema=changes.schema), 0
    while start < len(changes):
        usual, most = (
            np.searchsorted(reached, reached[start] + np.array([_BUNDLE_BYTES, MESSAGE_BYTES - MIB]), "right") - 1
        )
        first, last = np.searchsorted(runs, [start, usual], "right")
        end = max(int(min(runs[max(first, last - 1)], most)), start + 1)
        yield _Bundle(FORMAT_VERSION, whole[start:end].serialize().to_pybytes())
        start = end
