"""Traces a plan's columns back to its streams', separately for each way through its UNIONs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import product

from transform_core.expressions.expression import Expr, Slot
from transform_core.objects import Stream
from transform_core.plan.relations import Join, Lookup, Project, Relation, Scan, Union, Unnest

# A side of the join (0 without one), and the name of a column of the stream on that side.
Origin = tuple[int, str]


@dataclass(frozen=True)
class Escaped:
    parts: tuple[Form, ...]


# How a value's text is put together: fixed text, a stream's column, parts kept apart, or None for anything else.
Form = tuple["str | Origin | Escaped | None", ...]

_LONGEST_FORM = 50


@dataclass(frozen=True)
class Trace:
    origins: frozenset[Origin]
    form: Form = (None,)


@dataclass(frozen=True)
class Branch:
    streams: dict[int, Stream]
    traces: dict[Slot, Trace]
    # The origins of each side of each of the join's equalities.
    equalities: tuple[tuple[frozenset[Origin], frozenset[Origin]], ...] = ()
    # Whether one record can give several rows on this branch.
    fans_out: bool = False

    def trace(self, value: Expr) -> Trace:
        return Trace(frozenset().union(*(self.traces[slot].origins for slot in value.reads)), self._form(value))

    def _form(self, value: Expr) -> Form:
        if value.slot:
            return self.traces[value.slot].form
        if value.literal is not None:
            return (str(value.literal),)
        forms = tuple(map(self._form, value.facts.parts))
        joined = tuple(piece for form in forms for piece in form)
        if not forms or len(joined) > _LONGEST_FORM:
            return (None,)
        return (Escaped(forms),) if value.facts.escaped else joined


def branches(relation: Relation, side: int = 0) -> list[Branch]:
    match relation:
        case Scan(stream=stream):
            own = [Trace(frozenset({(side, column.name)}), ((side, column.name),)) for column in stream.columns]
            metadata = [Trace(frozenset((side, name) for name in stream.key)), *[Trace(frozenset())] * 3]
            return [Branch({side: stream}, dict(zip(relation.slots, [*own, *metadata], strict=True)))]
        case Union():
            return [
                replace(
                    branch,
                    traces={new: branch.traces[old] for new, old in zip(relation.slots, part.slots, strict=True)},
                )
                for part in relation.inputs
                for branch in branches(part, side)
            ]
        case Join():
            pairs = product(branches(relation.inputs[0], 0), branches(relation.inputs[1], 1))
            return [_joined(relation, left, right) for left, right in pairs]
    return [_through(relation, branch) for branch in branches(relation.inputs[0], side)]


def _joined(join: Join, left: Branch, right: Branch) -> Branch:
    equalities = tuple((left.trace(a).origins, right.trace(b).origins) for a, b in join.keys)
    return Branch(left.streams | right.streams, left.traces | right.traces, equalities, fans_out=True)


def _through(relation: Relation, branch: Branch) -> Branch:
    if isinstance(relation, Project):
        return replace(branch, traces=dict(zip(relation.slots, map(branch.trace, relation.values), strict=True)))
    if isinstance(relation, Unnest):
        added = relation.slots[len(relation.inputs[0].slots) :]
        traces = [*(Trace(branch.trace(array).origins) for array in relation.arrays), Trace(frozenset())]
        return replace(branch, traces=branch.traces | dict(zip(added, traces, strict=True)), fans_out=True)
    if isinstance(relation, Lookup):
        of, matched = relation.scan.related.of, {theirs.slot for _, theirs in relation.keys}
        key = [slot for slot, column in zip(relation.scan.slots, of.columns, strict=True) if column.name in of.key]
        found = dict.fromkeys(relation.scan.slots, Trace(frozenset()))
        return replace(
            branch, traces=branch.traces | found, fans_out=branch.fans_out or not (key and matched >= set(key))
        )
    return branch
