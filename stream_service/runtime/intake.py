"""Rows that a user supplies, as the records that a producer would write."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stream_service.kafka.partitioning import partitions_for
from stream_service.kafka.records import Send
from transform_core.formats import binary
from transform_core.formats.fields import Reasons
from transform_core.formats.keys import deleted_key
from transform_core.formats.stream import StreamCodec, without_not_null
from transform_core.objects import Stream


class Intake:
    """One stream's rows. Their order is also the order of their (timestamp, partition, offset)."""

    def __init__(self, stream: Stream, partitions: int, first_partition: int = 0) -> None:
        self.stream = stream
        self._partitions = partitions
        self._next = first_partition
        self._deletes = False
        self._codec = StreamCodec(stream)
        # A producer knows a row's key, whatever is wrong with its other columns.
        self._key_codec = StreamCodec(without_not_null(stream), read=())

    @property
    def matched_nothing(self) -> bool:
        """Whether the checked rows had fields, and none was a column's: they must be meant for something else."""
        return self._codec.saw_only_strangers and not self._deletes

    def prepare(self, lines: Sequence[bytes], check: bool) -> tuple[list[bytes | None], list[bytes | None], Reasons]:
        """Each line's key and value, and why any would be a problem record. Unchecked, only keys are judged."""
        deleted = {
            index: key for index, line in enumerate(lines) if b'"$delete"' in line and (key := deleted_key(line))
        }
        values: list[bytes | None] = [None if index in deleted else line for index, line in enumerate(lines)]
        self._deletes = self._deletes or bool(deleted)
        keys: list[bytes | None] = [None] * len(lines)
        reasons = dict.fromkeys(deleted, f"{self.stream.name} has no key to delete by")
        if self._codec.keys:
            objects, _, unwrapped, changes = self._key_codec.unwrap(binary.column(values))
            if deleted:
                objects = [deleted.get(index, row) for index, row in enumerate(objects.to_pylist())]
            own, reasons = self._codec.keys.of_objects(objects)
            keys = [None if index in reasons else key for index, key in enumerate(own.to_pylist())]
            reasons |= unwrapped
            for index in changes.truncates:
                del reasons[index]
        if check:
            reasons = self._codec.decode(binary.column(keys), binary.column(values)).reasons | reasons
        return keys, values, reasons

    def route(self, keys: Sequence[bytes | None], values: Sequence[bytes | None], timestamp: int) -> Send:
        """For a channel named after the stream, with timestamps from the given one onwards."""
        if self.stream.is_keyed:
            return Send.of(
                self.stream.id, partitions_for(binary.column(keys), self._partitions), keys, values, timestamp
            )
        # Event time must advance in every partition, so those rows take turns. Others keep their order in runs.
        rows, count = np.arange(len(values)), max(min(self._partitions, len(values)), 1)
        is_timed = self.stream.time_column is not None
        turns = rows % count if is_timed else rows // max(-(-len(values) // count), 1)
        send = Send.of(self.stream.id, (self._next + turns) % self._partitions, None, values, timestamp + turns)
        self._next += len(values) if is_timed else min(count, len(values))
        return send
