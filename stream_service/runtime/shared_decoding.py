"""Decodes a batch once for all of a worker's readers that would decode it alike."""

from __future__ import annotations

from collections.abc import Sequence

from stream_service.kafka.records import Records
from transform_core.formats.stream import Decoded, StreamCodec
from transform_core.objects import Stream


class SharedDecoding:
    """`read` has the positions of the columns that are read. Others get the same result, so nobody may change it."""

    def __init__(self, stream: Stream, read: Sequence[int]) -> None:
        self._codec = StreamCodec(stream, read)
        self.identity = (stream.model_dump_json(), tuple(read))

    def decode(self, records: Records) -> Decoded:
        return records.derive(self.identity, lambda: self._codec.decode(records.keys, records.values))
