"""A streaming transform's plan: stages, each of which reads one channel, with a task for each partition."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from stream_service.operators.materialize import Elect
from stream_service.operators.join.keyed_rows import FeedJoin
from stream_service.operators.join.join import Match
from stream_service.kafka.records import CANDIDATES, JOIN, SINK, TARGET, Operator, Surroundings, source_channel
from stream_service.streaming.reshape import AppendRows, DiffRows, OfferRows
from transform_core.objects import Stream
from transform_core.plan.audit import secrets_in
from transform_core.plan.check_keys import keys_cannot_collide
from transform_core.plan.compile import Compiled
from transform_core.plan.relations import Join
from transform_core.secrets import require_secrets

_KINDS = {(False, False): "inner", (True, False): "left", (False, True): "right", (True, True): "full"}


@dataclass(frozen=True)
class Stage:
    """Named after the channel that it reads."""

    channel: str
    summary: str
    build: Callable[[Surroundings], Operator]
    source: Stream | None = None
    stateful: bool = False
    # Whether it follows its source's event time.
    timed: bool = False


@dataclass(frozen=True)
class Plan:
    """A stage writes only to channels that later stages read, and to the target."""

    compiled: Compiled
    stages: tuple[Stage, ...]

    @property
    def stateful(self) -> tuple[str, ...]:
        return tuple(stage.channel for stage in self.stages if stage.stateful)

    def partitions(self, of_streams: Mapping[str, int]) -> dict[str, int]:
        """Each channel's partition count, given each stream's by id."""
        counts = {stage.channel: of_streams[stage.source.id] for stage in self.stages if stage.source}
        transform = self.compiled.transform
        target = 1 if transform.table else of_streams[transform.target.id]
        internal = {JOIN: max(counts.values()), CANDIDATES: target}
        return (
            counts
            | {stage.channel: internal[stage.channel] for stage in self.stages if not stage.source}
            | ({SINK: 1} if transform.table else {})
            | {TARGET: target}
        )


def plan_transform(compiled: Compiled, elects: bool | None = None) -> Plan:
    """`elects` says whether a keyed target's rows go through an election; by default, unless they can't collide."""
    transform, join = compiled.transform, compiled.join
    target = transform.target
    if elects is None:
        elects = bool(target.key) and not keys_cannot_collide(transform, compiled.plan)
    timed = bool(join and join.window)
    operator, action = (
        (FeedJoin, "send its rows to their join key's partition")
        if join
        else (OfferRows, "offer its rows for their keys")
        if elects
        else (DiffRows, f"write what changed for its key to {target.name}")
        if target.key
        else (AppendRows, f"write its rows to {target.name}")
    )
    stages = [
        Stage(
            source_channel(source),
            f"evaluate each record of {source.name}, and {action}",
            partial(_build, compiled, partial(operator, compiled, source)),
            source,
            stateful=bool(source.key) or timed,
            timed=timed,
        )
        for source in transform.sources
    ]
    if join:
        stages.append(Stage(JOIN, _describe(join), partial(_build, compiled, partial(Match, compiled)), stateful=True))
    if elects:
        rule = "oldest live" if join or any(source.key for source in transform.sources) else "latest"
        summary = f"publish the {rule} row for each key to {target.name}"
        stages.append(Stage(CANDIDATES, summary, partial(Elect, compiled), stateful=True))
    return Plan(compiled, tuple(stages))


def _build(compiled: Compiled, operator: Callable[[Surroundings], Operator], surroundings: Surroundings) -> Operator:
    """An operator that evaluates the statement. Without its secrets there is none, so no record is blamed for that."""
    require_secrets(secrets_in([compiled.plan]))
    return operator(surroundings)


def _describe(join: Join) -> str:
    keys = ", ".join(" = ".join("+".join(slot.name for slot in side.reads) for side in pair) for pair in join.keys)
    kept = "keeping rows for good"
    if join.window:
        width = timedelta(microseconds=min(max(join.window.most - join.window.least, 0), 10**18))
        kept = f"keeping rows until their window of {width} closes"
    return f"{_KINDS[join.keeps_unmatched]} join on {keys}, {kept}"
