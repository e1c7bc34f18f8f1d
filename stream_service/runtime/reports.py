"""Makes problem records of what operators report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from stream_service.kafka.records import Records
from stream_service.operators import provenance
from stream_service.operators.protocol import Changes
from stream_service.planner.plan import PairSide
from stream_service.runtime.problems import Problem
from transform_core.formats.encode import encode_rows
from transform_core.objects import Stream


def record_problems(records: Records, reasons: Mapping[int, str]) -> list[Problem]:
    """With the records' own bytes. None of their rows has gone on."""
    rows = np.array(sorted(reasons), np.int64)
    numbers = (own[rows] for own in (records.partitions, records.offsets, records.timestamps))
    columns = (rows, records.keys.take(rows), records.values.take(rows), *numbers)
    return [
        Problem(reasons[row], key, value, records.topic, partition, offset, timestamp, retryable=True)
        for row, key, value, partition, offset, timestamp in zip(*(column.tolist() for column in columns), strict=True)
    ]


def row_problems(
    changes: Changes, reasons: Mapping[int, str], sides: Sequence[PairSide], sources: Sequence[Stream]
) -> Iterator[Problem]:
    """For pairs with these sides, or else keyed rows. Each has the position of its latest record."""
    failed = changes.take(np.array(sorted(reasons), np.int64))
    _, positions, ids = (column.to_pylist() for column in failed.origins)
    values = _as_json(failed, positions, sides) if sides else failed.values.to_pylist()
    for row, value, *origin in zip(sorted(reasons), values, positions, ids, strict=True):
        records, reason = provenance.source_records(*origin), reasons[row]
        if sides:
            reason = f"{reason}, joining {provenance.describe(records, [source.topic for source in sources])}"
        timestamp, partition, offset, number, record_id = max(records)
        key = record_id[provenance.SOURCE_BYTES :] if sources[number].key else None
        yield Problem(reason, key, value, sources[number].topic, partition, offset, timestamp)


def _as_json(pairs: Changes, positions: Sequence[bytes], sides: Sequence[PairSide]) -> list[bytes]:
    texts, start = [], 0
    for side in sides:
        arrays, absent = [pairs.columns[place] for place in side.columns], provenance.NO_POSITION * side.width
        rows = encode_rows(list(side.columns.values()), arrays)[0].to_pylist() if arrays else ["{}"] * len(pairs)
        texts.append(
            ["null" if own.startswith(absent, start) else row for row, own in zip(rows, positions, strict=True)]
        )
        start += len(absent)
    return [f'{{"left":{left},"right":{right}}}'.encode() for left, right in zip(*texts, strict=True)]
