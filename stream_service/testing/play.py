"""Plays a case's steps on a rig, and gathers what isn't as expected."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

import msgspec

from batch.runs.load import LoadMode
from stream_service.deploy.project import Project
from stream_service.ingest.inputs import read_data
from stream_service.testing.batches import Batches
from stream_service.testing.cases import Case
from stream_service.testing.diff import diff_rows
from stream_service.testing.rigs import Rig
from transform_core import types
from transform_core.errors import BadInput, nearest
from transform_core.formats.encode import to_json
from transform_core.formats.keys import deleted_key
from transform_core.formats.scalars import EPOCH, read_scalar
from transform_core.objects import DataObject, Stream, Table
from transform_core.syntax.durations import duration_ms

_SHOWN_REASONS = 5


class Player:
    def __init__(self, case: Case, project: Project, rig: Rig) -> None:
        self._case = case
        self._objects = project.objects
        self._targets = {compiled.transform.target.id for compiled in project.transforms.values()}
        self._targets.update(table for plan in project.batches.values() for table in plan.footprint.replaces)
        self._batches = Batches(case, project.batches, rig)
        self._rig = rig
        self._faults: list[str] = []
        # By stream, its rows at the last `changes` step that named it.
        self._seen: dict[str, list[bytes]] = {}

    async def play(self) -> list[str]:
        for number, (name, value) in enumerate(self._case.given, 1):
            when = f"at step {number}, "
            match None if name.lower() in self._objects else name:
                case "expect":
                    await self._expect(value, when)
                case "changes":
                    await self._changes(value, when)
                case "advance":
                    await self._advance(value)
                case "run":
                    await self._batches.run(value)
                case "replace" if isinstance(value, Mapping):
                    for table, rows in value.items():
                        await self._give(table, rows, "replace")
                case _:
                    await self._give(name, value, None)
        await self._rig.finish()
        await self._expect(self._case.expect, "")
        if self._case.fails and not self._batches.failed_as_expected:
            self._faults.append(f"no run failed, and one should have, mentioning {self._case.fails}.")
        reasons = [*await self._rig.problem_reasons(), *self._batches.rejections]
        if len(reasons) != self._case.problems:
            self._faults.append(
                f"expected {self._case.problems} problem record(s), got {len(reasons)}{':' if reasons else '.'}"
            )
            self._faults += [f"  {reason}" for reason in reasons[:_SHOWN_REASONS]]
        return self._faults

    async def _give(self, name: str, rows: object, mode: LoadMode | None) -> None:
        if name.lower() in self._targets:
            raise BadInput(f"{name} is written by a transform, so it can't be given rows.", "Leave that transform out.")
        into, self._batches.due = self._object(name), True
        if isinstance(into, Table):
            await self._rig.load(into, self._case.data(rows), mode)
        elif mode or not isinstance(into, Stream):
            raise BadInput(f"`replace` is for tables, and {name} is a stream.")
        else:
            await self._rig.publish(into, self._case.data(rows))

    async def _expect(self, by_stream: Any, when: str) -> None:
        await self._batches.catch_up()
        for stream, expected in self._rows(by_stream):
            lines = diff_rows(stream.columns, expected, (await self._rig.rows(stream)).json_lines())
            self._note(f"{when}{stream.name} has other rows than expected:", lines)

    async def _changes(self, by_stream: Any, when: str) -> None:
        """Only the net effect is compared: what passes on the way to it depends on timing."""
        await self._batches.catch_up()
        for stream, expected in self._rows(by_stream):
            before, after = self._seen.get(stream.id, []), list((await self._rig.rows(stream)).json_lines())
            self._seen[stream.id] = after
            written = (Counter(after) - Counter(before)).elements()
            lines = diff_rows(stream.columns, [row for row in expected if not deleted_key(row)], written)
            self._note(f"{when}other rows were written to {stream.name} than expected:", lines)
            gone = _keys(stream, before) - _keys(stream, after)
            lines = diff_rows(stream.key_columns, filter(None, map(deleted_key, expected)), sorted(gone))
            self._note(f"{when}{stream.name} got other tombstones than expected:", lines)

    async def _advance(self, value: object) -> None:
        try:
            instant = read_scalar(to_json([value])[1:-1], types.TIMESTAMP, None)
        except ValueError:
            instant = None
        if isinstance(instant, datetime):
            return await self._rig.advance(to_ms=(instant - EPOCH) // timedelta(milliseconds=1))
        try:
            return await self._rig.advance(by_ms=duration_ms(str(value)))
        except ValueError as error:
            raise BadInput(
                "`advance` takes a duration or a timestamp.", f"Use {error}, or 2031-03-05T01:30:00Z."
            ) from None

    def _rows(self, by_stream: Any) -> list[tuple[DataObject, list[bytes]]]:
        if not isinstance(by_stream, Mapping) or (not by_stream and by_stream is not self._case.expect):
            raise BadInput("`expect` and `changes` map a stream's name to rows.")
        streams = [(self._object(name), self._case.data(value)) for name, value in by_stream.items()]
        return [(s, [line for chunk in read_data(data, s)[1] for line in chunk.values]) for s, data in streams]

    def _note(self, heading: str, lines: list[str]) -> None:
        if lines:
            self._faults += [heading, *(f"  {line}" for line in lines)]

    def _object(self, name: str) -> DataObject:
        if name.lower() not in self._objects:
            names = [stream.name for stream in self._objects.values()]
            hint = nearest(
                name, [*names, "expect", "changes", "advance", "run", "replace"], f"It has {', '.join(names)}."
            )
            raise BadInput(f"the case's SQL defines no stream or table {name}.", hint)
        return self._objects[name.lower()]


def _keys(stream: DataObject, rows: list[bytes]) -> set[bytes]:
    fields = (msgspec.json.decode(row, type=dict[str, msgspec.Raw]) for row in rows if stream.is_keyed)
    return {msgspec.json.encode({name: row[name] for name in stream.key}) for row in fields}
