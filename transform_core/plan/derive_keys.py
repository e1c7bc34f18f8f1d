"""Derives unique keys, for streams and tables alike, from which columns determine which.

Strictly, that says whether a join can multiply rows. Loosely, where any expression that mentions a column
stands for it, it says whether a key is too narrow.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count, islice

from transform_core import limits
from transform_core.expressions.conditions import NullSafe
from transform_core.expressions.expression import Expr, Slot
from transform_core.plan.derive_changes import never_null
from transform_core.plan.prune_columns import evaluated
from transform_core.plan.relations import (
    Aggregate,
    AsOfJoin,
    ChangeLog,
    Filter,
    FirstRow,
    GroupingSets,
    Hop,
    Join,
    Limit,
    Lookup,
    Materialized,
    OverWindow,
    Project,
    PythonCall,
    Recursive,
    Relation,
    Scan,
    SemiJoin,
    Sessions,
    SetOperation,
    TableScan,
    TopN,
    Union,
    Unnest,
    in_order,
    key_slots,
)
from transform_core.plan.split_unions import split_unions

# A slot or, where rows have no key, the step itself, as if it numbered them.
# With a number, it belongs to one use of its step: in a join of a node to itself, each side has rows of its own.
Fact = Slot | Relation | tuple[int, Slot | Relation]
Rule = tuple[Collection[Fact], Collection[Fact]]

# In a plan that is larger with every use written out, a step's uses count as one, which can only overlook something.
_MOST_STEPS_APART = 400
# Nothing determines this. Without uses of their own, an outer join's sides can't be followed.
_UNKNOWN = Relation((), ())


def is_unique(relation: Relation, values: Sequence[Expr], condition: Expr | None = None) -> bool:
    """Whether no two rows that meet the condition can agree on all the values."""
    rules = [(one.reads, recoverable(other)) for one, other in _both_ways(condition.equates if condition else ())]
    return not _undetermined(relation, [slot for value in values for slot in recoverable(value)], rules, loosely=False)


def missing_from_key(relation: Relation, key: Sequence[Slot]) -> list[Slot]:
    """The GROUP BY and source key columns that the key doesn't mention."""

    def missing_in(rows: Relation) -> list[Slot]:
        return [fact for fact in _undetermined(rows, key, (), loosely=True) if isinstance(fact, Slot)]

    missing = missing_in(relation)
    if missing and _is_on_streams(relation):
        # Each branch of a UNION may lead to the other side of a join through another equality.
        branches = list(islice(split_unions(relation), limits.SQL_STEPS + 1))
        return next(filter(None, map(missing_in, branches)), []) if len(branches) <= limits.SQL_STEPS else missing
    return missing


def _undetermined(relation: Relation, given: Iterable[Fact], extra: Iterable[Rule], loosely: bool) -> list[Fact]:
    keeps_uses_apart, numbers = relation.steps <= _MOST_STEPS_APART, count(1)
    rules: list[Rule] = [(_of(0, needs), _of(0, gives)) for needs, gives in extra]
    found: dict[tuple[int, Relation], dict[Fact, None]] = {}
    incidental = _incidental(relation) if loosely else set()

    def identify(step: Relation, use: int, loosely: bool) -> dict[Fact, None]:
        if (use, step) not in found:
            identities, uses = {}, []
            for inner in () if _starts_afresh(step) else step.inputs:
                uses.append(next(numbers) if keeps_uses_apart and len(step.inputs) > 1 else use)
                identities[inner] = identify(inner, uses[-1], loosely)
            identities[step] = found[use, step] = dict.fromkeys(_of(use, _identity(step, identities)))
            own = [*_rules(step, identities[step], loosely)]
            if isinstance(step, Join) and any(step.keeps_unmatched) and keeps_uses_apart and not loosely:
                own = list(_through_outer_join(step, own, uses))
            else:
                pairs = [
                    (slot, (n, slot)) for n, i in zip(uses, step.inputs, strict=False) if n != use for slot in i.slots
                ]
                own += [rule for outer, inner in pairs for rule in (([outer], [inner]), ([inner], [outer]))]
                if isinstance(step, Join) and any(step.keeps_unmatched) and not loosely:
                    found[use, step][use, _UNKNOWN] = None
            own += _tags(step) if type(step) is Union and keeps_uses_apart else ()
            own += _tells_unmatched_apart(step) if isinstance(step, Join) and _is_full_join(step) else ()
            own += _mentions(step, identities[step], incidental) if loosely else ()
            rules.extend((_of(use, needs), _of(use, gives)) for needs, gives in own)
            if isinstance(step, Aggregate) and loosely and keeps_uses_apart:
                # One GROUP BY column may determine another. Loosely, any would in a table without a key.
                identify(step.inputs[0], inner_use := next(numbers), loosely=False)
                for slot, key in zip(step.slots, step.keys, strict=False):
                    rules.append(([(use, slot)], _of(inner_use, recoverable(key))))
                    rules.append((_of(inner_use, key.reads), [(use, slot)]))
        return found[use, step]

    # Inputs first, so that a long plan needs no deep recursion.
    for step in () if keeps_uses_apart else in_order([relation], stop_at=_starts_afresh):
        identify(step, 0, loosely)
    identity = identify(relation, 0, loosely)
    known = _closure(_of(0, given), rules)
    return [fact[1] for fact in identity if isinstance(fact, tuple) and fact not in known]


def _starts_afresh(step: Relation) -> bool:
    return isinstance(step, Aggregate | ChangeLog | GroupingSets | PythonCall | Recursive | SetOperation)


def _of(use: int, facts: Iterable[Fact]) -> list[Fact]:
    return [fact if isinstance(fact, tuple) else (use, fact) for fact in facts]


def _identity(step: Relation, identities: dict[Relation, dict[Fact, None]]) -> list[Fact]:
    match step:
        case TableScan(table=source) | Scan(stream=source) if source.is_keyed:
            return [*key_slots(source, step.slots)]
        case Aggregate():
            return [slot for slot, key in zip(step.slots, step.keys, strict=False) if key.reads]
        case GroupingSets():
            return list(step.key)
        case Materialized() if not step.slots:
            return []
        case TableScan() | Scan() | Materialized() | PythonCall() | Recursive() | SetOperation() | ChangeLog():
            return [step]
    inputs = step.inputs[:1] if isinstance(step, SemiJoin | AsOfJoin) else step.inputs
    multiplies = isinstance(step, Union | Unnest) or (isinstance(step, Lookup) and not step.finds_one_row)
    return [*(fact for inner in inputs for fact in identities[inner]), *[step] * (multiplies or _is_full_join(step))]


def _is_full_join(step: Relation) -> bool:
    return isinstance(step, Join) and all(step.keeps_unmatched)


def _tells_unmatched_apart(join: Join) -> Iterator[Rule]:
    """A full join's unmatched row whose key is NULL can look like the other side's."""
    yield from (([slot], [join]) for side in join.inputs for slot in never_null(side))
    if join.condition is None and join.keys and all(isinstance(ours, NullSafe) for ours, _ in join.keys):
        yield [slot for pair in join.keys for value in pair for slot in value.reads], [join]


def _through_outer_join(join: Join, equalities: Sequence[Rule], uses: Sequence[int]) -> Iterator[Rule]:
    """What holds within an optional side, even a constant, holds after the join only if that side is there."""
    inner_uses = {slot: use for use, rows in zip(uses, join.inputs, strict=True) for slot in rows.slots}
    # By side, the fact that says whether it is there.
    there: list[list[Fact]] = [[(use, join)] * join.keeps_unmatched[1 - side] for side, use in enumerate(uses)]
    reads = {slot for value in evaluated(join, ()) for slot in value.reads}
    for side, rows in enumerate(join.inputs):
        for slot in rows.slots:
            yield [slot], [(uses[side], slot)]
            yield [(uses[side], slot), *there[side]], [slot]
        yield from (([slot], there[side]) for slot in never_null(rows))
        # Rows that agree in all that ON reads of them have the same matches.
        asked = [(uses[1 - side], slot) for slot in join.inputs[1 - side].slots if slot in reads]
        yield [*asked, *there[1 - side]], there[side]
    for needs, gives in equalities:
        yield (
            needs,
            [(inner_uses[fact], fact) if isinstance(fact, Slot) and fact in inner_uses else fact for fact in gives],
        )


def _tags(union: Union) -> Iterator[Rule]:
    """Columns that have other constants in each branch say which a row came from, and so what its columns are there."""
    columns = zip(union.slots, *(inner.slots for inner in union.inputs), strict=True)
    constants = {slot: tuple(map(_literal, union.inputs, own)) for slot, *own in columns}
    tags = {slot: own for slot, own in constants.items() if None not in own}
    for each in [*([slot] for slot in tags), list(tags)]:
        if len(set(zip(*map(tags.__getitem__, each), strict=True))) == len(union.inputs):
            yield each, [union]
            yield from (([*each, slot], [i.slots[n] for i in union.inputs]) for n, slot in enumerate(union.slots))


def _literal(rows: Relation, slot: Slot) -> str | int | None:
    while isinstance(rows, Project):
        value, rows = rows.values[rows.slots.index(slot)], rows.inputs[0]
        if value.slot is None or value.slot not in rows.slots:
            return value.literal
        slot = value.slot
    return None


def _rules(step: Relation, identity: Collection[Fact], loosely: bool) -> Iterator[Rule]:
    """What really determines what, in a step."""
    if not isinstance(step, Project | Filter | Join):
        yield identity, step.slots
    match step:
        case Project():
            for slot, value in zip(step.slots, step.values, strict=True):
                yield value.reads, [slot]
                yield [slot], [column for each in (value, *value.facts.either) for column in recoverable(each)]
        case Filter() | Join() | Lookup():
            absent = _may_be_absent(step)
            for one, other in _both_ways(_equal_pairs(step)):
                # All unmatched rows have NULL there.
                if absent.isdisjoint(one.reads) and (one.reads or not absent or absent.issuperset(other.reads)):
                    yield one.reads, recoverable(other)
        case Unnest():
            yield step.slots[-1:], [step]
            yield from (([slot], [step]) for slot in step.unique)
            yield from (([slot], step.unique) for slot in step.unique if isinstance(step, Hop))
        case Materialized():
            yield from (([slot], [step]) for slot in step.unique)
        case Sessions():
            keys = [column for key in step.calls[0].partition for column in key.reads]
            yield from (([*keys, bound], step.slots[-2:]) for bound in step.slots[-2:])
        case OverWindow():
            for slot, call in zip(step.slots[-len(step.calls) :], step.calls, strict=True):
                if call.numbers_within is not None:
                    is_alone = isinstance(step, FirstRow) or (isinstance(step, TopN) and step.count <= 1)
                    place = [] if is_alone else [slot]
                    yield [*place, *(column for key in call.numbers_within for column in key.reads)], identity
        case Union() if step.distinct and not loosely:
            yield step.slots, identity
        case Limit() if step.count == 1:
            yield (), identity


def all_differ(values: Sequence[Expr]) -> bool:
    """Whether they are written out, and no two are equal."""
    literals = {value.literal for value in values}
    return bool(values) and None not in literals and len(literals) == len(values)


def _may_be_absent(step: Filter | Join | Lookup) -> set[Slot]:
    """The columns of an outer join's optional sides."""
    if isinstance(step, Join):
        return {slot for side in (0, 1) if step.keeps_unmatched[1 - side] for slot in step.inputs[side].slots}
    return set(step.scan.slots) if isinstance(step, Lookup) and step.keeps_unmatched else set()


def _mentions(step: Relation, identity: Collection[Fact], incidental: Collection[Slot]) -> Iterator[Rule]:
    """What is also taken on trust, loosely."""

    def sources(value: Expr) -> Sequence[Slot]:
        return [slot for slot in value.reads if slot not in incidental] or value.reads

    yield (), [step]
    for slot, value in _computed(step):
        yield sources(value), [slot]
        yield [slot], value.reads
    match step:
        case Scan(stream=stream):
            yield [_kafka_key(step)], key_slots(stream, step.slots)
        case Filter() | Join() | Lookup():
            keys = step.keys if isinstance(step, Join) else ()
            pairs = keys if _is_on_streams(step) else _equal_pairs(step)
            yield from ((sources(one), other.reads) for one, other in _both_ways(pairs))
            # Filtering on a rank or the like keeps rows in a way that can't be followed.
            if isinstance(step, Filter) and _reads_window(step):
                yield (), identity
        case Union() if not isinstance(step, GroupingSets):
            yield from (([slot], [inner.slots[n] for inner in step.inputs]) for n, slot in enumerate(step.slots))
            # On streams, UNION compares only the rows of one record.
            if step.distinct and not _is_on_streams(step):
                yield (), identity
        case Limit():
            yield (), identity


def _computed(step: Relation) -> Iterable[tuple[Slot, Expr]]:
    """The slots that a step makes from one expression each."""
    if isinstance(step, Unnest):
        return zip(step.slots[len(step.inputs[0].slots) : -1], step.arrays, strict=True)
    return zip(step.slots, step.values, strict=True) if isinstance(step, Project) else ()


def _incidental(relation: Relation) -> set[Slot]:
    """The slots that come from no column of a source: metadata, positions in arrays, and looked-up values."""
    found: set[Slot] = set()
    for step in in_order([relation]):
        found.update([slot for slot, value in _computed(step) if found.issuperset(value.reads)])
        if isinstance(step, Scan):
            found.update(set(step.slots[len(step.stream.columns) :]) - {_kafka_key(step)})
        elif isinstance(step, Unnest):
            found.add(step.slots[-1])
        elif isinstance(step, Lookup):
            found.update(step.scan.slots)
    return found


def _kafka_key(scan: Scan) -> Slot:
    """`_key`, which is the first of the metadata."""
    return scan.slots[len(scan.stream.columns)]


def _is_on_streams(step: Relation) -> bool:
    """A run fails on a repeated key. A stream would only report it, so less is taken on trust there."""
    while step.inputs:
        step = step.inputs[0]
    return isinstance(step, Scan)


def _reads_window(step: Filter) -> bool:
    """Whether the condition depends on a window function's result."""
    wanted: set[Slot] = set(step.condition.reads)
    inner = step.inputs[0]
    while isinstance(inner, Project | Filter | OverWindow):
        if isinstance(inner, OverWindow) and wanted & set(inner.slots[-len(inner.calls) :]):
            return True
        if isinstance(inner, Project):
            wanted = {
                read
                for slot, value in zip(inner.slots, inner.values, strict=True)
                if slot in wanted
                for read in value.reads
            }
        inner = inner.inputs[0]
    return False


def _equal_pairs(step: Filter | Join | Lookup) -> list[tuple[Expr, Expr]]:
    return [*(() if isinstance(step, Filter) else step.keys), *(step.condition.equates if step.condition else ())]


def _both_ways(pairs: Iterable[tuple[Expr, Expr]]) -> Iterator[tuple[Expr, Expr]]:
    for one, other in pairs:
        yield from ((one, other), (other, one))


def recoverable(value: Expr) -> list[Slot]:
    """The columns that can be recovered from a value."""
    if value.slot:
        return [value.slot]
    varying = [part for part in value.facts.parts if part.reads]
    return [slot for part in varying for slot in recoverable(part)] if value.facts.escaped or len(varying) == 1 else []


def _closure(given: Iterable[Fact], rules: Sequence[Rule]) -> set[Fact]:
    waiting = [len(set(needs)) for needs, _ in rules]
    by_need: dict[Fact, list[int]] = {}
    for number, (needs, _) in enumerate(rules):
        for need in set(needs):
            by_need.setdefault(need, []).append(number)
    known: set[Fact] = set()
    pending = [*given, *(fact for needs, gives in rules if not needs for fact in gives)]
    while pending:
        if (fact := pending.pop()) not in known:
            known.add(fact)
            for number in by_need.get(fact, ()):
                waiting[number] -= 1
                pending += () if waiting[number] else rules[number][1]
    return known
