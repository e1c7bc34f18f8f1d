"""Runs transforms on lists in memory, with the operators of a live transform. Previews and tests use it."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

from batch.sink import Sink
from batch.stores.stores import Stores
from stream_service.runtime.contents import Contents
from stream_service.runtime.intake import Intake
from stream_service.operators.join.layout import FOR_EVER
from stream_service.runtime.lookup_rows import StreamRows, TableRows
from stream_service.planner.plan import Plan
from stream_service.runtime.problems import Problem
from stream_service.kafka.records import TARGET, Entry, Operator, Records, Send, Surroundings, entries
from stream_service.state.state import State
from stream_service.state.stores import MemoryStore, Store
from transform_core.objects import Stream, Table
from transform_core.plan.relations import LookupTable
from transform_core.result import Result

# A stream's id, or a transform's id and one of its own channels.
Log = tuple[str, ...]


@dataclass
class _Task:
    plan: Plan
    log: Log
    partition: int
    operator: Operator
    state: State
    timed: bool
    position: int = 0


class Simulation:
    """With `shuffle`, tasks take random turns at batches of random size, as they might on a cluster."""

    def __init__(
        self,
        streams: Mapping[str, Stream],
        plans: Sequence[Plan],
        partitions: Mapping[str, int] | None = None,
        batch_size: int = 20_000,
        shuffle: Random | None = None,
        stores: Stores | None = None,
        new_store: Callable[[], Store] = MemoryStore,
    ) -> None:
        """With `stores`, tables are looked up and written there."""
        transforms = [plan.compiled.transform for plan in plans]
        self._streams = streams = {**streams, **{t.target.id: t.target for t in transforms if t.table}}
        self._stores = stores
        self._new_store = new_store
        self._sinks = {t.target.id: Sink(stores, t, t.id) for t in transforms if t.table and stores}
        self._copied = dict.fromkeys(self._sinks, 0)
        self._lookups: dict[LookupTable, TableRows | StreamRows] = {}
        self._looked_up: defaultdict[tuple[LookupTable, int], int] = defaultdict(int)
        self._batch_size = batch_size
        self._shuffle = shuffle
        self._partitions = {name: (partitions or {}).get(name, 1) for name in streams}
        self._intakes = {name: Intake(stream, self._partitions[name]) for name, stream in streams.items()}
        self._logs: defaultdict[tuple[Log, int], list[Entry]] = defaultdict(list)
        self._tasks = [task for plan in plans for task in self._tasks_of(plan)]
        self._clock = time.time_ns() // 1_000_000
        self.problems: list[Problem] = []
        self._event_time: int | None = None

    @property
    def time(self) -> int:
        """In milliseconds: the latest event time that a join with a window has seen, or else the clock."""
        return self._clock if self._event_time is None else self._event_time

    def publish(self, name: str, lines: Sequence[bytes]) -> None:
        """Appends rows unchecked, so that a bad one becomes a problem record."""
        intake = self._intakes[name]
        keys, values, _ = intake.prepare(lines, check=False)
        for send in intake.route(keys, values, self._clock):
            self._append((name,), send)
        self._clock += self._partitions[name]

    def feed(self, name: str, records: Records) -> None:
        """Processes records read elsewhere, under their own positions."""
        for task in self._tasks:
            if task.log == (name,) and task.partition == records.partition:
                self._process(task, records)

    def settle(self) -> None:
        """Runs until every task has read all of its input."""
        while behind := [task for task in self._tasks if task.position < len(self._logs[task.log, task.partition])]:
            task = self._shuffle.choice(behind) if self._shuffle else behind[0]
            count = self._shuffle.randint(1, self._batch_size) if self._shuffle else self._batch_size
            records = self._records(task.log, task.partition, task.position, count)
            self._process(task, records)
            task.position = records.end

    def advance(self, time_ms: int) -> None:
        """Lets it be this time: later records get it as their timestamp, and every partition's event time follows."""
        # In order, so that a transform has all the rows that the windows before it give.
        for task in self._tasks:
            if task.timed:
                self.settle()
                self._process(task, replace(self._records(task.log, task.partition, 0, 0), clock=time_ms))
        self.settle()
        self._clock = max(self._clock, time_ms)

    def finish(self) -> None:
        """Closes all windows."""
        self.advance(FOR_EVER // 1000)

    def rows(self, name: str) -> Result:
        contents = Contents(self._streams[name])
        for records in self.records(name):
            contents.add(records)
        return contents.result()

    def records(self, name: str) -> Iterator[Records]:
        for partition in range(self._partitions[name]):
            for start in range(0, len(self._logs[(name,), partition]), self._batch_size):
                yield self._records((name,), partition, start, self._batch_size)

    def take_records(self, name: str) -> list[Records]:
        """A target's records since the last call. All that has been processed is forgotten, problem records too."""
        self.settle()
        taken, self.problems = list(self.records(name)), []
        for partition in range(self._partitions[name]):
            self._logs[(name,), partition].clear()
        for task in self._tasks:
            self._logs[task.log, task.partition].clear()
            task.position = 0
        return taken

    def _tasks_of(self, plan: Plan) -> Iterator[_Task]:
        counts = plan.partitions(self._partitions)
        for stage in plan.stages:
            log = (stage.source.id,) if stage.source else self._log(plan, stage.channel)
            for partition in range(counts[stage.channel]):
                state = State(self._new_store() if stage.stateful else MemoryStore())
                yield _Task(
                    plan, log, partition, stage.build(Surroundings(partition, counts, state)), state, stage.timed
                )

    def _process(self, task: _Task, records: Records) -> None:
        for related in task.plan.compiled.related:
            self._refresh(related)
        for step in task.operator.process(records):
            task.state.seal()
            task.state.settle()
            self.problems += step.problems
            if step.watermark is not None:
                lateness = self._streams[task.log[0]].max_lateness_ms or 0
                reached = step.watermark // 1000 + lateness
                self._event_time = reached if self._event_time is None else max(self._event_time, reached)
            for send in step.sends:
                self._append(self._log(task.plan, send.channel), send)
        if (name := task.plan.compiled.transform.target.id) in self._sinks:
            start = self._copied[name]
            if len(new := self._records((name,), 0, start, len(self._logs[(name,), 0]))):
                self._sinks[name].copy(new.keys.to_pylist(), new.values.to_pylist(), start, new.end)
                self._copied[name] = new.end

    def _refresh(self, related: LookupTable) -> None:
        if related not in self._lookups:
            is_table = self._stores and isinstance(related.of, Table)
            self._lookups[related] = (
                TableRows(related, self._stores) if self._stores and is_table else StreamRows(related)
            )
        if isinstance(rows := self._lookups[related], TableRows):
            rows.refresh()
            return
        for partition in range(self._partitions[related.of.id]):
            log, start = (related.of.id,), self._looked_up[related, partition]
            rows.add(records := self._records(log, partition, start, len(self._logs[log, partition])))
            self._looked_up[related, partition] = records.end
        rows.merge()

    def look_up(self, name: str, records: Records) -> None:
        """Adds records that were read elsewhere to a stream that is only looked up."""
        self._append((name,), Send(name, 0, records.keys, records.values, records.timestamps))

    @staticmethod
    def _log(plan: Plan, channel: str) -> Log:
        transform = plan.compiled.transform
        return (transform.target.id,) if channel == TARGET else (transform.id, channel)

    def _append(self, log: Log, send: Send) -> None:
        self._logs[log, send.partition] += entries(send)

    def _records(self, log: Log, partition: int, start: int, count: int) -> Records:
        topic = self._streams[log[0]].topic if len(log) == 1 else ".".join(log)
        return Records.of(topic, partition, self._logs[log, partition][start : start + count], start)
