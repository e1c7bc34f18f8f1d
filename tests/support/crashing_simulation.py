"""Runs transforms as Simulation does, but loses everything uncommitted between any two steps, as a crash would."""

from collections import defaultdict, deque
from dataclasses import replace

from stream_service.streaming.intake import Intake
from stream_service.streaming.join.layout import FOR_EVER
from stream_service.streaming.records import TARGET, Records, Surroundings, entries
from stream_service.streaming.state.state import State

# Some time in 2023, in milliseconds.
START = 1_700_000_000_000


class Task:
    def __init__(self, stage, partition, counts, store, logs):
        self.stage, self.partition, self.counts, self.store, self.logs = stage, partition, counts, store, logs
        self.input = logs[stage.channel][partition]
        self.committed = self.state_rows = 0
        self.restart()

    def restart(self):
        self.state = State(self.store)
        self.operator = self.stage.build(Surroundings(self.partition, self.counts, self.state))
        self.read = self.committed
        self.unsettled = deque()

    def records(self, count, clock=None):
        records = Records.of(self.stage.channel, self.partition, self.input[self.read : self.read + count], self.read)
        self.read = records.end
        return replace(records, clock=clock)

    def commit(self):
        step = self.unsettled.popleft()
        self.state.settle()
        self.committed = step.position
        self.state_rows += step.state_rows
        for send in step.sends:
            self.logs[send.channel][send.partition] += entries(send)
        return step.problems


class Crashing:
    def __init__(self, streams, plans, partitions, random, new_store, crashes=0.15):
        self._random, self._crashes = random, crashes
        self._intakes = {name: Intake(stream, partitions[name]) for name, stream in streams.items()}
        self._topics = {name: defaultdict(list) for name in streams}
        self._clock = START
        self.problems, self.tasks = [], []
        for plan in plans:
            counts = plan.partitions(partitions)
            logs = {s.channel: self._topics[s.source.id] if s.source else defaultdict(list) for s in plan.stages}
            logs[TARGET] = self._topics[plan.compiled.transform.target.id]
            for stage in plan.stages:
                self.tasks += [Task(stage, p, counts, new_store(), logs) for p in range(counts[stage.channel])]

    def publish(self, name, lines):
        keys, values, _ = self._intakes[name].prepare(lines, check=False)
        for send in self._intakes[name].route(keys, values, self._clock):
            self._topics[name][send.partition] += entries(send)
        self._clock += 10

    def settle(self):
        while busy := [task for task in self.tasks if task.read < len(task.input) or task.unsettled]:
            task = self._random.choice(busy)
            if task.read < len(task.input):
                self._process(task, task.records(self._random.randint(1, 12)), self._crashes)
            else:
                self.problems += task.commit()

    def finish(self):
        for task in self.tasks:
            if task.stage.timed:
                self.settle()
                self._process(task, task.records(0, clock=FOR_EVER // 1000), crashes=0)
        self.settle()

    def records(self, name):
        return (Records.of(name, partition, log, 0) for partition, log in self._topics[name].items() if log)

    def _process(self, task, records, crashes):
        for step in task.operator.process(records):
            task.state.seal()
            task.unsettled.append(step)
            # A live task computes its next step while the last one commits.
            while len(task.unsettled) > self._random.randint(0, 1):
                self.problems += task.commit()
            if self._random.random() < crashes:
                task.restart()
                return
