"""Follows changed rows up through a plan, to the values that some columns have in any row that came or went.

It may find more than did, as it ignores filters, but never fewer.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from batch.engine.session import Session
from batch.incremental.feed import Unfit
from batch.incremental.push_down_keys import KeyPushdown
from transform_core.expressions.expression import Expr, Slot, read
from transform_core.plan.relations import (
    Aggregate,
    Filter,
    Hierarchy,
    Join,
    OverWindow,
    Project,
    Recursive,
    Relation,
    SemiJoin,
    SetOperation,
    TableScan,
    Union,
    Unnest,
    in_order,
)
from transform_core.sql.clauses import safe, select, typed
from transform_core.sql.render_step import render_leaf
from transform_core.types import Kind


@dataclass(frozen=True)
class AffectedKeys:
    """A query. Beside the slots that were asked for, it has those that they were computed from, row by row."""

    rows: str
    slots: frozenset[Slot]


class Tracer:
    """`changes` has a query for each changed table, by id."""

    def __init__(self, session: Session, changes: Mapping[str, str], new: KeyPushdown, old: KeyPushdown) -> None:
        self._session = session
        self._changes = changes
        self._new, self._old = new, old
        self._found: dict[Relation, AffectedKeys] = {}

    def trace(self, root: Relation, slots: Iterable[Slot]) -> AffectedKeys | None:
        changed: dict[Relation, set[Slot]] = {}
        for step in in_order([root]):
            if (isinstance(step, TableScan) and step.table.id in self._changes) or changed.keys() & step.inputs:
                changed[step] = set()
        changed.get(root, set()).update(slots)
        for step, wanted in reversed(changed.items()):
            for inner in changed.keys() & step.inputs:
                changed[inner].update(_asked(step, wanted, inner, self._new))
        for step, wanted in changed.items():
            self._found[step] = self._trace(step, [slot for slot in step.slots if slot in wanted])
        return self._found.get(root)

    def _trace(self, step: Relation, wanted: list[Slot]) -> AffectedKeys:
        if isinstance(step, TableScan):
            return self._keep([render_leaf(step, wanted, f"({self._changes[step.table.id]})", "v")], wanted)
        inner = self._found.get(step.inputs[0])
        match step:
            case Join():
                return self._keep([q for side in (0, 1) for q in self._join(step, side, wanted)], wanted)
            case Union() | SetOperation():
                stacked = (
                    select(
                        (
                            f"{old.id} AS {new.id}"
                            for new, old in zip(step.slots, i.slots, strict=True)
                            if new in wanted
                        ),
                        f"({self._found[i].rows})",
                    )
                    for i in step.inputs
                    if i in self._found
                )
                return self._keep(stacked, wanted)
            case Filter() if inner:
                return inner
            case Project() if inner:
                return self._extend(
                    inner, {s: safe(v) for s, v in zip(step.slots, step.values, strict=True) if s in wanted}
                )
            case Unnest() if inner:
                return self._unnest(step, inner, wanted)
            case Aggregate() if inner and set(wanted) <= set(step.slots[: len(step.keys)]):
                return self._extend(
                    inner, {s: safe(k) for s, k in zip(step.slots, step.keys, strict=False) if s in wanted}
                )
            case Aggregate() if inner:
                return self._both_versions(
                    step, inner, step.keys, [read(s) for s in step.slots[: len(step.keys)]], wanted
                )
            case OverWindow() if inner and (keys := self._new.partition_of(step)) != []:
                if keys is None or set(wanted) <= {key.slot for key in keys}:
                    return inner
                return self._both_versions(step, inner, keys, keys, wanted)
        what = {OverWindow: "a window over all rows", Hierarchy: "a hierarchy", Recursive: "a recursive CTE"}.get(
            type(step), "LIMIT"
        )
        raise Unfit(f"any change can move any row of {what}")

    def _extend(self, inner: AffectedKeys, values: Mapping[Slot, str]) -> AffectedKeys:
        added = [typed(sql, slot) for slot, sql in values.items() if slot not in inner.slots]
        return self._keep([select(["*", *added], f"({inner.rows})")], inner.slots.union(values)) if added else inner

    def _unnest(self, step: Unnest, inner: AffectedKeys, wanted: list[Slot]) -> AffectedKeys:
        *elements, position = step.slots[len(step.inputs[0].slots) :]
        if not {*elements, position}.intersection(wanted):
            return inner
        columns = [f"unnest({safe(array)}) AS {slot.id}" for array, slot in zip(step.arrays, elements, strict=True)]
        columns += [f"unnest(range(1, len({safe(step.arrays[0])}) + 1)) AS {position.id}", "unnest([0])"]
        return self._keep([select((s.id for s in wanted), f"({select(['*', *columns], f'({inner.rows})')})")], wanted)

    def _both_versions(
        self,
        step: Aggregate | OverWindow,
        inner: AffectedKeys,
        values: Sequence[Expr],
        at: Sequence[Expr],
        wanted: list[Slot],
    ) -> AffectedKeys:
        """What the touched groups gave before, and what they give now."""
        if any(
            slot.type.holds(Kind.DOUBLE) for slot in step.slots[len(step.slots) - len(step.calls) :] if slot in wanted
        ):
            raise Unfit("rows are told apart by an aggregate of type DOUBLE, whose last digits can vary")
        probe = self._new.probe_of(inner.rows, values, at)
        versions = (version.fetch(step, probe) for version in (self._old, self._new))
        return self._keep([select((slot.id for slot in wanted), f"({rows})") for rows in versions], wanted)

    def _join(self, step: Join, side: int, wanted: list[Slot]) -> list[str]:
        """Queries for the rows that one side's changes touch."""
        if (touched := self._found.get(step.inputs[side])) is None:
            return []
        other = 1 - side
        ours, theirs = ([slot for slot in wanted if slot in step.inputs[n].slots] for n in (side, other))
        keys, their_keys = ([pair[n] for pair in step.keys] for n in (side, other))
        names = [f"p{number}" for number in range(len(keys))]

        def keyed(rows: str, slots: list[Slot], values: list[Expr]) -> str:
            columns = [*(slot.id for slot in slots), *(f"{safe(v)} AS {n}" for v, n in zip(values, names, strict=True))]
            return f"({select(columns, f'({rows})')})"

        def result(source: str, null: Sequence[Slot] = (), known: Mapping[Slot, str] = {}) -> str:
            return select(
                (typed("NULL" if slot in null else known.get(slot, slot.id), slot) for slot in wanted), source
            )

        own, on = keyed(touched.rows, ours, keys), f"USING ({', '.join(names)})"
        # A change can also give one of the other side's rows its first match, or take its last.
        flips = [ours] if step.keeps_unmatched[other] else []
        equated = {key.slot: name for key, name in zip(their_keys, names, strict=True) if key.slot}
        if not theirs:
            return [result(own, null) for null in ([], *flips)]
        if equated.keys() >= set(theirs) and not step.keeps_unmatched[side]:
            matchable = f"{own} WHERE {' AND '.join(f'{name} IS NOT NULL' for name in names)}"
            return [result(matchable, null, equated) for null in ([], *flips)]
        if not keys:
            raise Unfit("a join without an equality pairs a changed row with all others")
        current = self._new.fetch(step.inputs[other], self._new.probe_of(touched.rows, keys, their_keys, nulls=False))
        matches = keyed(current, theirs, their_keys)
        changed = (
            [keyed(self._found[step.inputs[other]].rows, theirs, their_keys)]
            if step.inputs[other] in self._found
            else []
        )
        pairs = f"{own} JOIN ({' UNION '.join([matches, *changed])}) {on}"
        queries = [result(pairs, null) for null in ([], *flips)]
        if step.keeps_unmatched[side] and not isinstance(step, SemiJoin):
            # A row that has a match which didn't change was never unmatched.
            steady = " EXCEPT ".join(f"(SELECT {', '.join(names)} FROM {rows})" for rows in (matches, *changed))
            queries.append(result(own if step.condition else f"{own} ANTI JOIN ({steady}) {on}", theirs))
        return queries

    def _keep(self, queries: Iterable[str], slots: Iterable[Slot]) -> AffectedKeys:
        stacked = " UNION ALL ".join(f"({query})" for query in queries)
        return AffectedKeys(f"FROM {self._session.keep(f'SELECT DISTINCT * FROM ({stacked})')[0]}", frozenset(slots))


def _asked(step: Relation, wanted: set[Slot], inner: Relation, pushdown: KeyPushdown) -> set[Slot]:
    """What must be known of an input's changed rows."""
    values: Iterable[Expr] = ()
    match step:
        case Union() | SetOperation():
            return {old for new, old in zip(step.slots, inner.slots, strict=True) if new in wanted}
        case Project():
            values = (value for slot, value in zip(step.slots, step.values, strict=True) if slot in wanted)
        case Unnest() if wanted.difference(inner.slots):
            values = step.arrays
        case Aggregate():
            by_keys = wanted <= set(step.slots[: len(step.keys)])
            values = (key for slot, key in zip(step.slots, step.keys, strict=False) if slot in wanted or not by_keys)
        case OverWindow() if (keys := pushdown.partition_of(step)) is not None:
            return {slot for key in keys for slot in key.reads}
        case Join():
            values = (key for pair in step.keys for key in pair)
    return wanted.union(*(value.reads for value in values)).intersection(inner.slots)
