"""The operator for each kind of step that keeps state: its id, exchange and schema, and how its rows are packed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from operator import attrgetter

from stream_service.operators.constant import Constant
from stream_service.operators.groups.aggregate import Aggregate, aggregate_rows
from stream_service.operators.groups.batch import groups_of
from stream_service.operators.groups.over import Over
from stream_service.operators.groups.top_n import TopN, top_n_rows
from stream_service.operators.join.join import Join
from stream_service.operators.join.keyed_rows import KeyedRows
from stream_service.operators.join.layout import routes_of
from stream_service.operators.join.pairs import SideLayout
from stream_service.operators.protocol import Pack
from stream_service.planner.channels import exchange_channel
from stream_service.planner.plan import ExchangeNode, Node, OperatorNode, Shown, ShownPair, ShownRow
from transform_core.expressions.expression import Expr, Slot
from transform_core.objects import Stream
from transform_core.plan import relations
from transform_core.plan.derive_changes import is_updating
from transform_core.plan.relations import Relation, Scan
from transform_core.sql.group_programs import GroupPrograms
from transform_core.sql.join_programs import JoinPrograms
from transform_core.sql.stages import ConstantPrograms, Feeder, Stage
from transform_core.types import Column

_JOIN_KINDS = {(False, False): "inner", (True, False): "left", (False, True): "right", (True, True): "full"}
# A subclass comes before its base.
_NAMES = {
    relations.Join: "join",
    relations.Aggregate: "aggregate",
    relations.TopN: "top_n",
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


def stateful_steps(stages: Mapping[Feeder, Stage], sources: Sequence[Stream]) -> dict[Relation, Stateful]:
    """Of each kind, the first to be evaluated has no number in its id."""
    steps, seen = {}, Counter[str]()
    for step, stage in reversed(list(stages.items())):
        if isinstance(step, Stream):
            continue
        name = next(name for kind, name in _NAMES.items() if isinstance(step, kind))
        seen[name] += 1
        own_id = f"{name}.{seen[name]}" if seen[name] > 1 else name
        match stage.programs:
            case JoinPrograms() as programs:
                steps[step] = _join(own_id, programs, sources)
            case GroupPrograms() as programs:
                steps[step] = _grouped(own_id, programs)
            case ConstantPrograms() as programs:
                steps[step] = _constant(own_id, programs)
    return steps


def _join(own_id: str, programs: JoinPrograms, sources: Sequence[Stream]) -> Stateful:
    join, keyed = programs.join, [KeyedRows(programs, side) for side in range(len(programs.sides))]
    shown = ShownPair(tuple(_shown(programs.slots, side.slots) for side in programs.sides))
    layouts = [
        SideLayout(rows.format, list(own), bool(join.window)) for rows, own in zip(keyed, shown.sides, strict=True)
    ]
    scans = ([step for step in side.walk() if isinstance(step, Scan)] for side in programs.inputs)
    numbers = [sorted({sources.index(scan.stream) for scan in own}) for own in scans]
    is_single = not any(value.reads for pair in join.keys for value in pair)
    keys = "nothing" if is_single else ", ".join(" = ".join(map(_named, pair)) for pair in join.keys)
    left, right = (_typed(side.slots) for side in programs.sides)
    schema = f"key ({', '.join(map(str, programs.sides[0].key_types))}), left ({left}), right ({right})"

    def node(inputs: tuple[Node, ...]) -> OperatorNode:
        exchange = ExchangeNode(exchange_channel(own_id), f"by {keys}", inputs, routes_of, is_single)
        summary = f"{_kind(join)} join on {keys}, {_retention(join)}"
        return OperatorNode(own_id, summary, (exchange,), partial(Join, programs, layouts, numbers), schema, shown)

    return Stateful(own_id, [rows.pack for rows in keyed], node, any(each.reads_now for each in programs.programs))


def _grouped(own_id: str, programs: GroupPrograms) -> Stateful:
    step, retracts = programs.step, is_updating(programs.step.inputs[0])
    group = step.slots[: len(programs.keys)] if isinstance(step, relations.Aggregate) else ()
    keys = ", ".join([slot.name for slot in group] or map(_named, programs.keys)) or "nothing"
    functions = ", ".join(f"{call.function.upper()}{' DISTINCT' * call.distinct}" for call in programs.calls.values())
    operator: type[Aggregate | TopN | Over]
    if isinstance(step, relations.TopN):
        operator, rows, summary = (
            TopN,
            top_n_rows(programs),
            f"the rows with a {functions} up to {step.count:,}, by {keys}",
        )
    elif isinstance(step, relations.OverWindow):
        operator, rows, summary = Over, aggregate_rows(programs), f"{functions} over each partition by {keys}"
    else:
        operator, rows, summary = (
            Aggregate,
            aggregate_rows(programs),
            f"{functions or 'one row'} for each group by {keys}",
        )
    columns = _shown(step.slots, [*group, *programs.passed, *programs.calls])
    shown = ShownRow(columns, _shown(step.slots, group) if isinstance(step, relations.Aggregate) else None)
    # It says all that decides the bytes in the state.
    templates = "; ".join(_written(call, programs.columns) for call in programs.calls.values())
    schema = (
        f"key ({', '.join(str(key.type) for key in programs.keys)}), columns ({_typed(programs.columns)}), "
        f"calls ({templates}), of {'changes' if retracts else 'additions'}"
    )

    def node(inputs: tuple[Node, ...]) -> OperatorNode:
        is_total = operator is Aggregate and not programs.keys
        exchange = ExchangeNode(exchange_channel(own_id), f"by {keys}", inputs, groups_of, not programs.keys, is_total)
        return OperatorNode(own_id, summary, (exchange,), partial(operator, programs, retracts), schema, shown)

    return Stateful(own_id, [rows.pack], node)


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
    width = timedelta(microseconds=min(max(join.window.most - join.window.least, 0), 10**18))
    return f"keeping rows until their window of {width} closes"
