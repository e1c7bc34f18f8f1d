"""Turns a keyed source's upserts into retractions and additions, by remembering the rows that each key last gave.

It takes each record's keyed rows, one after another. A record that gives none comes as one retraction with no key.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from operator import ne

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators import provenance
from stream_service.operators.protocol import Changes, Operator, OperatorContext, Provenance, interleaved
from stream_service.state.row_format import RowFormat
from stream_service.state.state import PREFIX_BYTES, State, after
from transform_core.formats import binary

SOURCE_KEY = b"k"
DIGEST = pa.binary(16)
# What is remembered of a row. A retraction needs only its number and key, so a digest stands for the rest.
ROW = pa.struct([("number", pa.int32()), ("digest", DIGEST), ("key", pa.binary())])
# By source key: its record's position, if that is kept, and its rows.
ENTRY = RowFormat([pa.binary(), pa.list_(ROW)])


class Normalize(Operator):
    """A record whose rows are those of its key's last record changes nothing, unless `by_position`.

    Otherwise all the old rows are retracted. With `upserts`, for a target whose keys can't collide, only the rows
    that differ are added, and only the keys that are gone are retracted.
    """

    def __init__(self, by_position: bool, upserts: bool, context: OperatorContext) -> None:
        self._by_position, self._upserts = by_position, upserts
        self._state = context.state

    def process(self, changes: Changes) -> Changes:
        if not len(changes):
            return changes
        starts = binary.runs(self._inputs_of(changes))
        records = replace(changes, columns=[]).take(starts[:-1])
        record_ids = provenance.input_ids(records.origins.ids)
        owners = np.repeat(np.arange(len(records)), np.diff(starts))[changes.adds]
        rows = changes.where(changes.adds)
        digests = provenance.digests_of(rows.values)

        changed, old_entries = self._remember(records, record_ids, self._entries(records, rows, owners, digests))
        is_new = changed[owners]
        if old_entries.null_count == len(records):
            return rows.where(is_new)
        old_positions, lists = ENTRY.decode(old_entries)
        old_owners = np.repeat(np.arange(len(records)), lists.value_lengths().fill_null(0))
        numbers, old_digests, old_keys = lists.flatten().flatten()
        retractions = records.take(old_owners)
        causes, positions, _ = retractions.origins
        retractions = replace(
            retractions,
            columns=[old_keys, pa.nulls(len(old_keys), pa.binary())],
            weights=np.full(len(old_keys), -1, np.int8),
            provenance=Provenance(
                causes,
                old_positions.take(old_owners) if self._by_position else positions,
                provenance.row_ids(numbers.to_numpy(), record_ids.take(old_owners)),
            ),
        )
        is_gone = np.ones(len(old_keys), bool)
        if self._upserts:
            old, new = _tagged(old_owners, old_keys), _tagged(owners, rows.keys)
            is_gone = ~binary.flags(pc.is_in(old, new))
            old, new = binary.joined(old_digests.cast(pa.binary()), old), binary.joined(digests, new)
            is_new &= ~binary.flags(pc.is_in(new, old))
        return interleaved((retractions.where(is_gone), old_owners[is_gone]), (rows.where(is_new), owners[is_new]))

    def source_keys(self, partition: int) -> Iterator[bytes]:
        """Those that have rows, as they are now."""
        stored = self._state.entries(self._state.prefix(partition, SOURCE_KEY))
        return (key[PREFIX_BYTES + provenance.SOURCE_BYTES :] for key, _ in stored)

    def _inputs_of(self, changes: Changes) -> pa.Array:
        """What is the same for the rows of one record, and differs from the next one's."""
        return changes.origins.causes

    def _entries(self, records: Changes, rows: Changes, owners: np.ndarray, digests: pa.Array) -> pa.Array:
        """By record. NULL for one with no rows."""
        counts = np.bincount(owners, minlength=len(records))
        fields = [pa.array(provenance.numbers_of(rows.origins.ids)), digests.cast(DIGEST), rows.keys]
        bounds = pa.array(np.concatenate([[0], np.cumsum(counts)]), pa.int32())
        lists = pa.ListArray.from_arrays(bounds, pa.StructArray.from_arrays(fields, fields=list(ROW)))
        positions = records.origins.positions if self._by_position else pa.nulls(len(records), pa.binary())
        return binary.only(ENTRY.encode([positions, lists], len(records)), counts > 0)

    def _remember(self, records: Changes, record_ids: pa.Array, entries: pa.Array) -> tuple[np.ndarray, pa.Array]:
        """Stores the entries. Gives whether each differs from its key's last one and, where it does, that one."""
        state = self._state
        keys = binary.joined(state.prefixes(records.partitions, SOURCE_KEY), record_ids).to_pylist()
        old, new = state.get_many(keys), entries.to_pylist()
        latest = dict(zip(keys, new, strict=True))
        if len(latest) < len(keys):
            seen: dict[bytes, bytes | None] = {}
            for index, key in enumerate(keys):
                old[index], seen[key] = seen.get(key, old[index]), new[index]
        differs = list(map(ne, old, new))
        state.writes.update(latest if all(differs) else compress(zip(keys, new, strict=True), differs))
        state.gained += old.count(None) - entries.null_count
        changed = np.frombuffer(bytes(differs), bool)
        if not any(old):
            return changed, pa.nulls(len(old), pa.binary())
        return changed, pc.if_else(changed, binary.column(old), None)


class NormalizeDerived(Normalize):
    """The same for a calc that may give other rows if it is asked again, as one with a lookup does.

    Each derived row takes a record's place. Its retraction comes as one with no key.
    """

    def __init__(self, context: OperatorContext) -> None:
        super().__init__(False, False, context)

    def _inputs_of(self, changes: Changes) -> pa.Array:
        return provenance.input_ids(changes.origins.ids)


def source_keys(state: State, partition: int, start: bytes) -> Iterator[bytes]:
    """Those that have rows in a normalize's state, in order, from this one."""
    prefix = state.prefix(partition, SOURCE_KEY)
    if first := next(state.entries(prefix), None):
        # All have the same source.
        prefix = first[0][: len(prefix) + provenance.SOURCE_BYTES]
        yield from (key[len(prefix) :] for key, _ in state.scanner(SOURCE_KEY)(prefix + start, after(prefix)))


def _tagged(owners: np.ndarray, keys: pa.Array) -> pa.Array:
    return binary.joined(binary.fixed(owners), keys)
