"""When a task mustn't go on: it would skip or repeat records, or it pauses on a problem."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from stream_service.catalog.models import RULES_VERSION, Deployment, Halt
from stream_service.kafka.cluster import Cluster
from stream_service.runtime.positions import Position, commit_position, read_positions
from stream_service.runtime.tasks import Task, start_of
from stream_service.runtime.topic_checks import TopicFault
from stream_service.runtime.ways_out import REPEATS, can_skip, start_again
from stream_service.kafka.writer import Writer
from stream_service.runtime.problems import Problem
from stream_service.kafka.records import Operator, Records, Steps
from stream_service.state.state import FORMAT_VERSION, State
from transform_core.errors import Stopped
from transform_core.formats.debezium import asks_for_a_setting

_SKIP = "Run `weir resume --skip {}` to go on from the earliest record left."


class Paused(Exception):
    """A problem record, in a transform that pauses on one."""

    def __init__(self, halt: Halt) -> None:
        self.halt = halt


async def find_position(cluster: Cluster, deployment: Deployment, task: Task, has_started: bool) -> Position:
    topic, partition = task.input
    if deployment.state_format != FORMAT_VERSION:
        raise Stopped("a newer Weir deployed this transform.", "Upgrade Weir.")
    if task.channel in deployment.stateful and partition >= deployment.partitions[task.channel]:
        cause = (
            f"the topic {topic} has gained partitions, so a key's records, or its event time, are no longer in order."
        )
        raise Stopped(
            cause, f"Copy its rows to a new topic, and have the statement read that. {start_again(deployment)}"
        )
    position = (await read_positions(cluster, deployment, [task.input], stable=True)).get(task.input)
    if position is None and has_started:
        cause = f"Kafka has lost the position in topic {topic}, partition {partition}."
        way_out = f"{_SKIP.format(deployment.name)} {REPEATS}"
        raise Stopped(cause, start_again(deployment) if deployment.stateful else way_out)
    return position or start_of(deployment, task)


@asynccontextmanager
async def only_as_owner(
    writer: Writer, deployment: Deployment, task: Task, position: Callable[[], Position]
) -> AsyncIterator[None]:
    """What a fenced task misses, its successor may have read and purged. So a stop counts only if it can commit."""
    try:
        yield
    except TopicFault:
        raise
    except Stopped:
        await commit_position(writer, deployment, task.input, position())
        raise


async def out_of_range(cluster: Cluster, deployment: Deployment, task: Task, offset: int) -> Stopped:
    topic, partition = task.input
    earliest = (await cluster.earliest([task.input]))[task.input]
    if offset < earliest:
        what, way_out = "unread records have expired", f"{_SKIP.format(deployment.name)} Those before it are lost."
    else:
        what, way_out = "records that were read are gone", f"{_SKIP.format(deployment.name)} {REPEATS}"
    offsets = f"the next to read is offset {offset}, and the earliest left is {earliest}"
    way_out = way_out if await can_skip(cluster, deployment, task, offset, earliest) else start_again(deployment)
    return Stopped(f"{what} in topic {topic}, partition {partition}: {offsets}.", way_out)


def until_problem(operator: Operator, state: State, records: Records, deployment: Deployment, task: Task) -> Steps:
    """The operator's steps, up to a problem that the transform pauses on."""
    reads_source = task.input.topic in deployment.transform.source_topics
    for step in operator.process(records):
        halting = (problem for problem in step.problems if _pauses_on(problem, deployment))
        first = next((problem for problem in halting if problem.offset != deployment.passes.get(task.name)), None)
        if first and reads_source:
            state.discard()
            yield from operator.process(records.split_at(first.offset)[0])
            way_out = f"Run `weir resume --skip {deployment.name}` to set that record aside and go on."
            if asks_for_a_setting(first.reason):
                way_out = f"Deploy the stream with that, and run `weir resume {deployment.name}`."
            raise Paused(Halt(reason=_explain(first, way_out), at=(task.name, first.offset)))
        yield step
        if first:
            # A collision or a failing pair shows only after its records have been consumed.
            raise Paused(Halt(reason=_explain(first, f"It was set aside. Run `weir resume {deployment.name}`.")))
        records = records.split_at(step.position)[1]


def may_pause(deployment: Deployment) -> bool:
    return deployment.transform.options.on_problem == "pause" or deployment.rules_version < RULES_VERSION


def _pauses_on(problem: Problem, deployment: Deployment) -> bool:
    """An earlier Weir read such a record, and setting it aside now would withdraw its key's row."""
    return deployment.transform.options.on_problem == "pause" or asks_for_a_setting(problem.reason)


def _explain(problem: Problem, way_out: str) -> str:
    return f"topic {problem.topic}, partition {problem.partition}, offset {problem.offset}: {problem.reason}. {way_out}"
