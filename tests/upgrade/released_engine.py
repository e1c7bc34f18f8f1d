"""Run by the released interpreter. It reads a function's name and arguments, and answers, both pickled."""

import pickle
import sys
from collections import defaultdict
from random import Random

from stream_service.streaming.intake import Intake
from stream_service.streaming.join import chunk
from stream_service.streaming.plan import plan_transform
from stream_service.streaming.records import TARGET, Records, Surroundings, entries
from stream_service.streaming.state.state import State
from stream_service.streaming.state.stores import MemoryStore
from transform_core.join_programs import JoinPrograms

from stream_service.deploy.project import Context, read_project
from transform_core.syntax.source import Source

# Some time in 2023, in milliseconds, and before the clock of the run that follows.
START = 1_690_000_000_000


def project_of(statements):
    return read_project([Source(f"s{number}.sql", text) for number, text in enumerate(statements)], Context()).checked()


class Task:
    """It commits each step at once, and can be cut short between any two."""

    def __init__(self, stage, partition, counts, logs):
        self.stage, self.partition, self.counts, self.logs = stage, partition, counts, logs
        self.input, self.store = logs[stage.channel][partition], MemoryStore()
        self.offset, self.watermark, self.state_rows, self.reasons = 0, None, 0, []

    def run(self, random, crashes):
        """From its position, until a crash or the end of its input."""
        state = State(self.store)
        operator, read = self.stage.build(Surroundings(self.partition, self.counts, state)), self.offset
        while read < len(self.input):
            records = Records.of("", self.partition, self.input[read : read + random.randint(1, 12)], read)
            read = records.end
            for step in operator.process(records):
                state.seal()
                state.settle()
                self.offset, self.state_rows = step.position, self.state_rows + step.state_rows
                self.watermark = self.watermark if step.watermark is None else step.watermark
                self.reasons += [problem.reason for problem in step.problems]
                for send in step.sends:
                    self.logs[send.channel][send.partition] += entries(send)
                if random.random() < crashes:
                    return


def run(statements, materializes, partitions, chunk_bytes, rounds, seed):
    """Publishes each round's lines. It runs all but the last to the end, and gives all that is stored."""
    random, project, chunk.CHUNK_BYTES = Random(seed), project_of(statements), chunk_bytes
    (plan,) = (plan_transform(compiled, materializes) for compiled in project.transforms.values())
    topics, counts, clock = {name: defaultdict(list) for name in project.streams}, plan.partitions(partitions), START
    intakes = {name: Intake(stream, partitions[name]) for name, stream in project.streams.items()}
    logs = {stage.channel: topics[stage.source.id] if stage.source else defaultdict(list) for stage in plan.stages}
    logs[TARGET] = topics[plan.compiled.transform.target.id]
    tasks = [Task(stage, number, counts, logs) for stage in plan.stages for number in range(counts[stage.channel])]
    for lines in rounds:
        for name, line in lines:
            keys, values, _ = intakes[name].prepare([line], check=False)
            for send in intakes[name].route(keys, values, clock := clock + 10):
                topics[name][send.partition] += entries(send)
        for task in tasks:
            while lines is not rounds[-1] and task.offset < len(task.input):
                task.run(random, crashes=0.02)
            task.run(random, crashes=0.05 if task.stage.source else 0.25)
    return {
        "target": logs[TARGET],
        "reasons": [reason for task in tasks for reason in task.reasons],
        "tasks": [
            {
                "channel": task.stage.channel,
                "partition": task.partition,
                "input": task.input,
                "offset": task.offset,
                "watermark": task.watermark,
                "state_rows": task.state_rows,
                "state": dict(task.store.scanner()(b"\0", b"\xff")),
            }
            for task in tasks
        ],
    }


def kept_columns(statements):
    """By side, the names of the columns that the join stores."""
    (compiled,) = project_of(statements).transforms.values()
    return [[slot.name for slot in side.slots] for side in JoinPrograms(compiled.plan, compiled.join).sides]


if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):
        name, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump({"run": run, "kept_columns": kept_columns}[name](*arguments), sys.stdout.buffer)
        sys.stdout.flush()
