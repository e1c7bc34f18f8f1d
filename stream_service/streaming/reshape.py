"""The operators that read a source when there is no join. They differ in where a record's rows go."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.streaming import columns, origins
from stream_service.operators.materialize import OFFERS, send_offers
from stream_service.operators.calc import Batch, Kept, bounds_of, in_batches
from stream_service.streaming.packing import packed_bytes, packed_groups, packed_tuples
from stream_service.kafka.partitioning import by_key
from stream_service.kafka.records import TARGET, Records, Send, Step, Steps, Surroundings
from stream_service.operators.normalize import remember
from transform_core.formats import binary
from transform_core.formats.stream import StreamCodec
from transform_core.objects import Stream
from transform_core.plan.compile import Compiled
from transform_core.sql.program import Program


class _Reshape(ABC):
    def __init__(self, compiled: Compiled, source: Stream, surroundings: Surroundings) -> None:
        self._source_number = compiled.transform.sources.index(source)
        self._target = StreamCodec(compiled.transform.target)
        self._program = Program.over_stream(compiled.plan, source)
        self._source = StreamCodec(source, np.flatnonzero(self._program.reads).tolist())
        self._surroundings = surroundings

    def process(self, records: Records) -> Steps:
        def attempt(batch: Batch) -> Step:
            output = batch.evaluate(self._program, self._target.encode, self._surroundings.target)
            return self._deliver(batch, output.without(batch.reasons))

        return in_batches(records, self._source, attempt)

    @abstractmethod
    def _deliver(self, batch: Batch, rows: Kept) -> Step: ...


class AppendRows(_Reshape):
    """Into a log of events. One source partition writes one target partition, which keeps its records in order."""

    def _deliver(self, batch: Batch, rows: Kept) -> Step:
        partition = self._surroundings.partition % self._surroundings.partitions[TARGET]
        return batch.step([Send(TARGET, partition, rows.keys, rows.values, batch.timestamps[rows.records])])


class DiffRows(_Reshape):
    """Into a target whose keys can't collide. It keeps digests of each source key's rows, and writes what differs."""

    _DIGESTS = msgspec.msgpack.Decoder(dict[bytes, bytes])

    def _deliver(self, batch: Batch, rows: Kept) -> Step:
        bounds, digests = bounds_of(rows.records, len(batch.records)), columns.digests(rows.values)
        entries = binary.joined(*packed_groups(bounds, packed_bytes(rows.keys), packed_bytes(digests)))
        remembered = remember(self._surroundings.state, batch.decoded.keys, entries, bounds)
        kept, deletes = remembered.changed[rows.records], []
        if remembered.earlier:
            own, starts = list(zip(rows.keys.to_pylist(), digests.to_pylist(), strict=True)), bounds.tolist()
            for record, entry in remembered.earlier.items():
                old = self._DIGESTS.decode(entry)
                for row in range(starts[record], starts[record + 1]):
                    kept[row] = old.pop(own[row][0], None) != own[row][1]
                deletes += [(record, key, None, record) for key in old]
        written = pa.table({"key": rows.keys, "value": rows.values, "record": rows.records})
        keys, values, records = columns.arrays_of(columns.amended(written, rows.records, kept, deletes))
        send = Send(TARGET, 0, keys, values, batch.timestamps[records.to_numpy()])
        return batch.step(by_key(send, self._surroundings.partitions[TARGET]), remembered.gained)


class OfferRows(_Reshape):
    """To the election of each target key's row. A keyed source also retracts what the key's last record offered."""

    _OFFERED = msgspec.msgpack.Decoder(tuple[bytes, list[bytes]])

    def _deliver(self, batch: Batch, rows: Kept) -> Step:
        source_keys, count = batch.decoded.keys, len(batch.records)
        ages = origins.ages_of(batch.records, batch.timestamps, self._source_number)
        row_ids = origins.row_ids(np.zeros(count), ages, source_keys, self._source_number)
        own = [ages.take(rows.records), row_ids.take(rows.records)]
        offered = [rows.keys, own[0], origins.packed(own, rows.numbers), rows.values, batch.timestamps[rows.records]]
        offers, gained = pa.table(offered, schema=OFFERS), 0
        if source_keys is not None:
            bounds = bounds_of(rows.records, count)
            fields = (packed_bytes(ages), packed_groups(bounds, packed_bytes(rows.keys)))
            entries = binary.joined(*packed_tuples(*fields))
            remembered = remember(self._surroundings.state, source_keys, entries, bounds)
            retracted = list(self._retractions(remembered.earlier, ages, row_ids))
            offers, gained = (
                columns.amended(offers, rows.records, np.ones(len(offers), bool), retracted),
                remembered.gained,
            )
        # A record's offers for one key go together.
        offsets = binary.read_fixed(columns.arrays_of(offers)[1], origins.OFFSET_AT, ">i8").astype(np.int64)
        order = pc.sort_indices(
            pa.table({"offset": offsets, "key": offers["key"]}), [("offset", "ascending"), ("key", "ascending")]
        )
        return batch.step(send_offers(offers.take(order), self._surroundings), gained)

    def _retractions(
        self, earlier: dict[int, bytes], ages: pa.Array, row_ids: pa.Array
    ) -> Iterator[tuple[object, ...]]:
        records = np.fromiter(earlier, np.int64)
        for record, age, row_id in zip(
            earlier, ages.take(records).to_pylist(), row_ids.take(records).to_pylist(), strict=True
        ):
            old_age, keys = self._OFFERED.decode(earlier[record])
            for number, key in enumerate(keys):
                yield record, key, age, msgspec.msgpack.encode((old_age, row_id, b"", b"", number)), None, 0
