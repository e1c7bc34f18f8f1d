"""Cuts a streaming plan at the steps that keep state. What lies between two cuts is one program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from transform_core import limits
from transform_core.objects import Stream
from transform_core.plan.relations import Aggregate, Join, Materialized, OverWindow, Relation, Scan, in_order, is_calc
from transform_core.sql.engine import Engine, EvaluationError
from transform_core.sql.group_programs import GroupPrograms
from transform_core.sql.join_programs import JoinPrograms
from transform_core.sql.program import Program

Feeder = Stream | Relation


@dataclass(frozen=True)
class Reader:
    """What takes a feeder's rows: one input of a step with state or, without a step, the target."""

    step: Relation | None
    side: int
    plan: Relation


class SourcePrograms:
    def __init__(self, stream: Stream, consumers: Sequence[Relation]) -> None:
        self.outputs = [Program.over_stream(consumer, stream) for consumer in consumers]
        self.inputs: list[Relation] = []

    def try_out(self) -> None:
        for program in self.outputs:
            program.try_out()


class ConstantPrograms:
    def __init__(self, step: Materialized, consumers: Sequence[Relation]) -> None:
        self.step = step
        self.outputs = [Program.over_step(consumer, step) for consumer in consumers]
        self.inputs: list[Relation] = []

    def rows(self) -> tuple[int, list[pa.Array]]:
        """Their number, and their columns."""
        table = Engine().run(f"FROM ({self.step.sql}) LIMIT {limits.BUILT_ELEMENTS + 1}")
        if len(table) > limits.BUILT_ELEMENTS:
            raise EvaluationError(f"on streams, VALUES and RANGE give at most {limits.BUILT_ELEMENTS:,} rows")
        return len(table), [table[slot.id].combine_chunks().cast(slot.type.arrow) for slot in self.step.slots]

    def try_out(self) -> None:
        self.rows()
        for program in self.outputs:
            program.try_out()


@dataclass(frozen=True)
class Stage:
    """A feeder's readers, for each of which its programs have an output."""

    readers: Sequence[Reader]
    programs: SourcePrograms | ConstantPrograms | JoinPrograms | GroupPrograms


def feeders_of(plan: Relation) -> list[Feeder]:
    """The streams and the steps with state whose rows reach it without passing another such step."""
    leaves = (step for step in in_order([plan], lambda step: not is_calc(step)) if not is_calc(step))
    return list(dict.fromkeys(leaf.stream if isinstance(leaf, Scan) else leaf for leaf in leaves))


def stages_of(plan: Relation) -> dict[Feeder, Stage]:
    """From the target down, because a step keeps only the columns that its readers need."""
    readers: defaultdict[Feeder, list[Reader]] = defaultdict(list)
    for feeder in feeders_of(plan):
        readers[feeder].append(Reader(None, 0, plan))
    steps = [step for step in reversed(in_order([plan])) if not (is_calc(step) or isinstance(step, Scan))]
    if len(steps) > limits.STATEFUL_STEPS:
        raise EvaluationError(f"it has over {limits.STATEFUL_STEPS} joins, aggregates and windows, which is the limit")
    stages: dict[Feeder, Stage] = {}
    for step in steps:
        stages[step] = Stage(readers[step], _programs(step, [reader.plan for reader in readers[step]]))
        for side, own in enumerate(stages[step].programs.inputs):
            for feeder in feeders_of(own):
                readers[feeder].append(Reader(step, side, own))
    for stream in (feeder for feeder in readers if isinstance(feeder, Stream)):
        stages[stream] = Stage(readers[stream], SourcePrograms(stream, [reader.plan for reader in readers[stream]]))
    return stages


def try_out(plan: Relation) -> None:
    """Has DuckDB check all its queries. Raises EvaluationError."""
    for stage in stages_of(plan).values():
        stage.programs.try_out()


def _programs(step: Relation, consumers: Sequence[Relation]) -> ConstantPrograms | JoinPrograms | GroupPrograms:
    if isinstance(step, Join):
        return JoinPrograms(step, consumers)
    if isinstance(step, Materialized):
        return ConstantPrograms(step, consumers)
    assert isinstance(step, Aggregate | OverWindow)
    return GroupPrograms(step, consumers)
