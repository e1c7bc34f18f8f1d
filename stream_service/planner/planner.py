"""Cuts a logical plan at its joins. What lies between two cuts becomes one calc."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from operator import attrgetter

from stream_service.operators.calc import Calc
from stream_service.operators.join.join import Join
from stream_service.operators.join.keyed_rows import KeyedRows
from stream_service.operators.join.layout import routes_of
from stream_service.operators.join.pairs import SideLayout
from stream_service.operators.materialize import Materialize
from stream_service.operators.normalize import Normalize
from stream_service.operators.protocol import OperatorContext, Pack
from stream_service.planner.channels import MATERIALIZE, exchange_channel, source_channel
from stream_service.planner.plan import ExchangeNode, Node, OperatorNode, PairSide, Plan, SourceNode, normalize_id
from transform_core.formats.placeholders import large_columns
from transform_core.objects import Stream
from transform_core.plan import relations
from transform_core.plan.check_keys import keys_cannot_collide
from transform_core.plan.compile import Compiled
from transform_core.plan.relations import Relation, Scan
from transform_core.sql.join_programs import JoinPrograms, feeders_of
from transform_core.sql.program import Program
from transform_core.types import Column

_KINDS = {(False, False): "inner", (True, False): "left", (False, True): "right", (True, True): "full"}


@dataclass(frozen=True)
class _Consumer:
    """What takes the keyed rows that some calcs give: a join, or the target."""

    name: str
    # Each branch's plan, and how its rows are packed. None packs the target's records.
    branches: Sequence[tuple[Relation, Pack | None]]
    is_timed: bool = False
    # Whether a keyed source's record matters even if its rows are the same as the last one's.
    needs_positions: bool = False
    takes_upserts: bool = False


def plan_transform(compiled: Compiled, materializes: bool | None = None) -> Plan:
    """`materializes` says whether a keyed target's rows are all kept; by default, unless their keys can't collide."""
    transform = compiled.transform
    if materializes is None:
        materializes = bool(transform.target.key) and not keys_cannot_collide(transform, compiled.plan)
    branches = [(compiled.plan, None)]
    target = _Consumer(transform.target.name, branches, needs_positions=materializes, takes_upserts=not materializes)
    inputs = tuple(_Planner(compiled).feeders(target))
    if materializes:
        latest_wins = compiled.join is None and not any(source.key for source in transform.sources)
        exchange = ExchangeNode(MATERIALIZE, f"by {', '.join(transform.target.key)}", inputs, attrgetter("keys"))
        summary = f"publish the {'latest' if latest_wins else 'oldest live'} row for each key"
        build = partial(Materialize, latest_wins, compiled.join is not None)
        inputs = (OperatorNode("materialize", summary, (exchange,), build, "the target's records"),)
    written = f"the table {transform.table.name}" if transform.table else transform.target.name
    return Plan(compiled, Node(f"write.{transform.target.id}", f"write the rows to {written}", inputs))


class _Planner:
    def __init__(self, compiled: Compiled) -> None:
        self._sources = compiled.transform.sources
        # The first to be evaluated is the first.
        joins = reversed(relations.joins_in(compiled.plan))
        self._join_ids = {join: f"join.{number}" if number > 1 else "join" for number, join in enumerate(joins, 1)}

    def feeders(self, consumer: _Consumer) -> Iterator[Node]:
        for feeder in dict.fromkeys(feeder for plan, _ in consumer.branches for feeder in feeders_of(plan)):
            branches = [(plan, pack) for plan, pack in consumer.branches if feeder in feeders_of(plan)]
            yield (
                self._source(feeder, branches, consumer)
                if isinstance(feeder, Stream)
                else self._join(feeder, branches, consumer)
            )

    def _source(self, stream: Stream, branches: Sequence[tuple[Relation, Pack | None]], consumer: _Consumer) -> Node:
        programs = [(Program.over_stream(plan, stream), pack) for plan, pack in branches]
        summary = f"evaluate each record of {stream.name}, for {consumer.name}"
        calc, timed = partial(_calc, programs), consumer.is_timed
        schema = _source_schema(stream, [program for program, _ in programs], timed)
        source = SourceNode(source_channel(stream), summary, (), stream, calc, timed, schema)
        if not stream.key:
            return source
        build = partial(Normalize, consumer.needs_positions, consumer.takes_upserts)
        summary = f"take back the rows that a key of {stream.name} gave before"
        return OperatorNode(normalize_id(stream), summary, (source,), build, "each row's key and digest")

    def _join(
        self, join: relations.Join, branches: Sequence[tuple[Relation, Pack | None]], consumer: _Consumer
    ) -> Node:
        own_id, programs = self._join_ids[join], JoinPrograms(join, [plan for plan, _ in branches])
        keyed = [KeyedRows(programs, side) for side in range(len(programs.sides))]
        sides = tuple(
            PairSide({join.slots.index(s): Column(name=s.name, type=s.type) for s in side.slots}, _width(side.plan))
            for side in programs.sides
        )
        is_timed = join.window is not None
        layouts = [SideLayout(k.format, list(s.columns), s.width, is_timed) for k, s in zip(keyed, sides, strict=True)]
        numbers = [self._source_numbers(side.plan) for side in programs.sides]
        own_branches = [(side.plan, rows.pack) for side, rows in zip(programs.sides, keyed, strict=True)]
        # NOW() is a record's timestamp.
        reads_now = consumer.needs_positions and consumer.branches[0][1] is not None
        reads_now |= any(program.reads_now for program in programs.programs)
        inputs = tuple(self.feeders(_Consumer(f"the {own_id}", own_branches, is_timed, reads_now)))

        keys = ", ".join(" = ".join("+".join(slot.name for slot in side.reads) for side in pair) for pair in join.keys)
        exchange = ExchangeNode(exchange_channel(own_id), f"by {keys}", inputs, routes_of)
        summary = f"{_KINDS[join.keeps_unmatched]} join on {keys}, {_retention(join)}"
        joined = OperatorNode(
            own_id, summary, (exchange,), partial(Join, programs, layouts, numbers), _schema(programs), sides
        )
        outputs = [(program, pack) for program, (_, pack) in zip(programs.outputs, branches, strict=True)]
        summary = f"evaluate each pair, for {consumer.name}"
        return OperatorNode(f"calc.{own_id}", summary, (joined,), partial(_calc, outputs), sides=sides)

    def _source_numbers(self, plan: Relation) -> list[int]:
        return sorted({self._sources.index(scan.stream) for scan in plan.walk() if isinstance(scan, Scan)})


def _calc(branches: Sequence[tuple[Program, Pack | None]], context: OperatorContext) -> Calc:
    return Calc([(program, pack or context.pack_target) for program, pack in branches], context)


def _width(plan: Relation) -> int:
    """How many record positions each of its rows has."""
    feeder = feeders_of(plan)[0]
    return 1 if isinstance(feeder, Stream) else sum(map(_width, feeder.inputs))


def _retention(join: relations.Join) -> str:
    if join.window is None:
        return "keeping rows for good"
    width = timedelta(microseconds=min(max(join.window.most - join.window.least, 0), 10**18))
    return f"keeping rows until their window of {width} closes"


def _source_schema(stream: Stream, programs: Sequence[Program], is_timed: bool) -> str | None:
    if stream.format != "debezium":
        return f"event time of {stream.time_column}" if is_timed else None
    read = {position for program in programs for position, reads in enumerate(program.reads) if reads}
    kept = (stream.columns[position] for position in large_columns(stream, read))
    return f"each key's source position, and last values ({', '.join(f'{each.name} {each.type}' for each in kept)})"


def _schema(programs: JoinPrograms) -> str:
    left, right = (", ".join(f"{slot.name} {slot.type}" for slot in side.slots) for side in programs.sides)
    return f"key ({', '.join(map(str, programs.sides[0].key_types))}), left ({left}), right ({right})"
