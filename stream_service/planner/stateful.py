"""The operator for each kind of step that keeps state: its id, exchange and schema, and how its rows are packed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from operator import attrgetter

from stream_service.operators.change_log import ChangeLog
from stream_service.operators.constant import Constant
from stream_service.operators.groups.aggregate import Aggregate, aggregate_rows
from stream_service.operators.groups.batch import GroupOperator, groups_of
from stream_service.operators.groups.first_row import FirstRow
from stream_service.operators.groups.over import Over
from stream_service.operators.groups.top_n import TopN, top_n_rows
from stream_service.operators.join.join import Join
from stream_service.operators.join.keyed_rows import KeyedRows
from stream_service.operators.join.layout import routes_of
from stream_service.operators.join.pairs import SideLayout
from stream_service.operators.protocol import Operator, OperatorContext, Pack
from stream_service.operators.time.closing import Closing
from stream_service.operators.time.merged_slices import MergedSlices
from stream_service.operators.time.ordered import Ordered
from stream_service.operators.time.sessions import Sessions
from stream_service.operators.watermarks import Senders
from stream_service.planner.channels import exchange_channel
from stream_service.planner.plan import ExchangeNode, Node, OperatorNode, Shown, ShownPair, ShownRow
from transform_core.expressions.expression import Expr, Slot
from transform_core.objects import Stream
from transform_core.plan import relations
from transform_core.plan.derive_changes import is_updating
from transform_core.plan.relations import Relation, follows_time
from transform_core.sql.group_programs import GroupPrograms
from transform_core.sql.join_programs import JoinPrograms
from transform_core.sql.stages import ConstantPrograms, Feeder, Stage, feeders_of
from transform_core.types import Column

_JOIN_KINDS = {(False, False): "inner", (True, False): "left", (False, True): "right", (True, True): "full"}
# A subclass comes before its base.
_NAMES = {
    relations.Join: "join",
    relations.MergedSlices: "windows",
    relations.Aggregate: "aggregate",
    relations.TopN: "top_n",
    relations.FirstRow: "first_row",
    relations.OrderedWindow: "ordered",
    relations.Sessions: "sessions",
    relations.ChangeLog: "changes",
    relations.OverWindow: "over",
    relations.Materialized: "values",
}


@dataclass(frozen=True)
class Stateful:
    id: str
    # By input.
    packs: Sequence[Pack]
    # Its operator, after an exchange of the rows that these nodes give.
    node: Callable[[tuple[Node, ...]], OperatorNode]
    # Whether a keyed source's record matters to it even if its rows are the same as the last one's.
    needs_positions: bool = False
    # Whether it takes watermarks, and whether it passes them on.
    is_timed: bool = False
    is_sender: bool = False


def stateful_steps(stages: Mapping[Feeder, Stage], sources: Sequence[Stream]) -> dict[Relation, Stateful]:
    """Of each kind, the first to be evaluated has no number in its id."""
    steps, seen, senders = {}, Counter[str](), _senders(stages, sources)
    for step, stage in reversed(list(stages.items())):
        if isinstance(step, Stream):
            continue
        name = next(name for kind, name in _NAMES.items() if isinstance(step, kind))
        seen[name] += 1
        own_id = f"{name}.{seen[name]}" if seen[name] > 1 else name
        match stage.programs:
            case JoinPrograms() as programs:
                steps[step] = _join(own_id, programs, senders.get(step))
            case GroupPrograms(step=relations.ChangeLog()) as programs:
                steps[step] = _change_log(own_id, programs)
            case GroupPrograms() as programs:
                steps[step] = _grouped(own_id, programs, senders.get(step))
            case ConstantPrograms() as programs:
                steps[step] = _constant(own_id, programs)
    for step, own in senders.items():
        steps[step] = replace(steps[step], is_timed=True, is_sender=own.own is not None)
    return steps


def _senders(stages: Mapping[Feeder, Stage], sources: Sequence[Stream]) -> dict[Relation, Senders]:
    """For each step that follows time, or that feeds one. The steps are numbered after the sources, as evaluated."""
    timed: list[Relation] = []
    passing: list[Feeder] = []
    for step, stage in stages.items():
        is_awaited = any(reader.step in timed for reader in stage.readers)
        if not isinstance(step, Stream) and (is_awaited or follows_time(step)):
            timed.append(step)
            passing += [step] * is_awaited
    numbers = {sender: number for number, sender in enumerate([*sources, *reversed(passing)])}
    return {
        step: Senders(
            [[numbers[each] for each in feeders_of(own)] for own in stages[step].programs.inputs], numbers.get(step)
        )
        for step in timed
    }


def _join(own_id: str, programs: JoinPrograms, senders: Senders | None) -> Stateful:
    join, keyed = programs.join, [KeyedRows(programs, side) for side in range(len(programs.sides))]
    shown = ShownPair(tuple(_shown(programs.slots, side.slots) for side in programs.sides))
    layouts = [
        SideLayout(rows.format, list(own), bool(join.window)) for rows, own in zip(keyed, shown.sides, strict=True)
    ]
    is_single = not any(value.reads for pair in join.keys for value in pair)
    keys = "nothing" if is_single else ", ".join(" = ".join(map(_named, pair)) for pair in join.keys)
    left, right = (_typed(side.slots) for side in programs.sides)
    schema = f"key ({', '.join(map(str, programs.sides[0].key_types))}), left ({left}), right ({right})"

    def node(inputs: tuple[Node, ...]) -> OperatorNode:
        exchange = ExchangeNode(exchange_channel(own_id), f"by {keys}", inputs, routes_of, is_single)
        summary = f"{_kind(join)} join on {keys}, {_retention(join)}"
        return OperatorNode(own_id, summary, (exchange,), partial(Join, programs, layouts, senders), schema, shown)

    return Stateful(own_id, [rows.pack for rows in keyed], node, any(each.reads_now for each in programs.programs))


def _grouped(own_id: str, programs: GroupPrograms, senders: Senders | None) -> Stateful:
    step, retracts = programs.step, is_updating(programs.step.inputs[0])
    group = step.slots[: len(step.keys)] if isinstance(step, relations.Aggregate) else ()
    keys = ", ".join([slot.name or "a slice" for slot in group] or map(_named, programs.keys)) or "nothing"
    rows = top_n_rows(programs) if isinstance(step, relations.TopN) else aggregate_rows(programs)
    build, summary = _group_operator(programs, retracts, senders, keys)
    columns = _shown(step.slots, [*group, *programs.passed, *programs.calls])
    shown = ShownRow(columns, _shown(step.slots, group) if isinstance(step, relations.Aggregate) else None)
    # It says all that decides the bytes in the state.
    templates = "; ".join(_written(call, programs.columns) for call in programs.calls.values())
    schema = (
        f"key ({', '.join(str(key.type) for key in programs.keys)}), columns ({_typed(programs.columns)}), "
        f"calls ({templates}), of {'changes' if retracts else 'additions'}"
    )
    schema += (
        f", closing by key {programs.closing_key}" * (programs.closing_key is not None) + ", final" * step.is_final
    )

    def node(inputs: tuple[Node, ...]) -> OperatorNode:
        is_total = isinstance(step, relations.Aggregate) and not step.keys
        exchange = ExchangeNode(exchange_channel(own_id), f"by {keys}", inputs, groups_of, not programs.keys, is_total)
        return OperatorNode(own_id, summary, (exchange,), build, schema, shown)

    return Stateful(own_id, [rows.pack], node)


def _group_operator(
    programs: GroupPrograms, retracts: bool, senders: Senders | None, keys: str
) -> tuple[Callable[[OperatorContext], Operator], str]:
    """What builds it, and what it does in words."""
    step = programs.step
    functions = ", ".join(
        dict.fromkeys(f"{c.function.upper()}{' DISTINCT' * c.distinct}" for c in programs.calls.values())
    )
    operator: Callable[[GroupPrograms, bool, OperatorContext], GroupOperator]
    match step:
        case relations.OrderedWindow() if senders:
            return partial(Ordered, programs, senders), f"{functions} in order of time, by {keys}"
        case relations.MergedSlices() if senders:
            summary = f"each window of {_span(step.size)} from its slices, by {keys}, given when it closes"
            return partial(MergedSlices, programs, senders), summary
        case relations.Sessions() if senders:
            return partial(Sessions, programs, senders), f"the sessions with a gap of {_span(step.gap)}, by {keys}"
        case relations.TopN():
            operator, summary = TopN, f"the rows with a {functions} up to {step.count:,}, by {keys}"
        case relations.FirstRow():
            operator, summary = FirstRow, f"the first row to come, by {keys}"
        case relations.OverWindow():
            operator, summary = Over, f"{functions} over each partition by {keys}"
        case _:
            operator, summary = Aggregate, f"{functions or 'one row'} for each group by {keys}"
    build = partial(operator, programs, retracts)
    summary += ", given when it closes" if step.is_final else ", until it closes" if step.closes_by else ""
    return partial(Closing, programs, build, senders) if senders else build, summary


def _change_log(own_id: str, programs: GroupPrograms) -> Stateful:
    def node(inputs: tuple[Node, ...]) -> OperatorNode:
        shown = ShownRow(_shown(programs.step.slots, [*programs.passed, *programs.calls]))
        return OperatorNode(own_id, "make an event of each change", inputs, partial(ChangeLog, programs), shown=shown)

    return Stateful(own_id, [aggregate_rows(programs).pack], node, needs_positions=True)


def _constant(own_id: str, programs: ConstantPrograms) -> Stateful:
    def node(inputs: tuple[Node, ...]) -> OperatorNode:
        # Nothing passes this. It gives the operator a partition, which one shard has.
        exchange = ExchangeNode(
            exchange_channel(own_id), "one partition", inputs, attrgetter("keys"), is_single=True, is_self_starting=True
        )
        shown, build = ShownRow(_shown(programs.step.slots, programs.step.slots)), partial(Constant, programs)
        return OperatorNode(own_id, "give the listed rows", (exchange,), build, "whether they were given", shown)

    return Stateful(own_id, [], node)


def _shown(slots: Sequence[Slot], wanted: Iterable[Slot]) -> Shown:
    return {slots.index(slot): Column(name=slot.name, type=slot.type) for slot in wanted}


def _named(value: Expr) -> str:
    return "+".join(slot.name for slot in value.reads)


def _typed(slots: Iterable[Slot]) -> str:
    return ", ".join(f"{slot.name} {slot.type}" for slot in slots)


def _written(call: relations.Call, columns: Sequence[Slot]) -> str:
    """With its columns' numbers."""
    operands = " ".join(str(columns.index(slot)) for value in call.operands for slot in value.reads)
    return f"{call.function}{' distinct' * call.distinct} {operands}"


def _kind(join: relations.Join) -> str:
    if isinstance(join, relations.SemiJoin):
        return "anti" if join.anti else "semi"
    return "as-of " * isinstance(join, relations.AsOfJoin) + _JOIN_KINDS[join.keeps_unmatched]


def _retention(join: relations.Join) -> str:
    if join.window is None:
        return "keeping rows for good"
    return f"keeping rows until their window of {_span(join.window.most - join.window.least)} closes"


def _span(microseconds: int) -> timedelta:
    return timedelta(microseconds=min(max(microseconds, 0), 10**18))
