"""What tells a step's rows apart, worked out from which columns determine which.

Strictly, that says whether a join can multiply rows. Loosely, where any expression that mentions a column
stands for it, it says whether a key is too narrow. Both take time in proportion to the steps, not the paths.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count

from transform_core.expressions.expression import Expr, Slot
from transform_core.plan.relations import (
    Aggregate,
    Filter,
    Join,
    Limit,
    Lookup,
    OverWindow,
    Project,
    PythonCall,
    Relation,
    Scan,
    SemiJoin,
    SetOperation,
    TableScan,
    Union,
    Unnest,
    in_order,
)

# A slot or, where rows have no key, the step itself, as if it numbered them.
# With a number, it belongs to one use of its step: in a join of a node to itself, each side has rows of its own.
Fact = Slot | Relation | tuple[int, Slot | Relation]
Rule = tuple[Collection[Fact], Collection[Fact]]

# In a plan that is larger with every use written out, a step's uses count as one, which can only overlook something.
_MOST_STEPS_APART = 400


def is_unique(relation: Relation, values: Sequence[Expr], condition: Expr | None = None) -> bool:
    """Whether no two rows that meet the condition can agree on all the values."""
    rules = _equalities(condition.equates, loosely=False) if condition else ()
    return not _undetermined(relation, [slot for value in values for slot in recoverable(value)], rules, loosely=False)


def missing_from_key(relation: Relation, key: Iterable[Slot]) -> list[str]:
    """The GROUP BY and source key columns that the key doesn't mention."""
    missing = _undetermined(relation, key, (), loosely=True)
    return list(dict.fromkeys(fact.name for fact in missing if isinstance(fact, Slot)))


def _undetermined(relation: Relation, given: Iterable[Fact], extra: Iterable[Rule], loosely: bool) -> list[Fact]:
    keeps_uses_apart, numbers = relation.steps <= _MOST_STEPS_APART, count(1)
    rules: list[Rule] = [(_of(0, needs), _of(0, gives)) for needs, gives in extra]
    found: dict[tuple[int, Relation], dict[Fact, None]] = {}

    def identify(step: Relation, use: int, loosely: bool) -> dict[Fact, None]:
        if (use, step) not in found:
            identities = {}
            for inner in () if _starts_afresh(step) else step.inputs:
                inner_use = next(numbers) if keeps_uses_apart and len(step.inputs) > 1 else use
                identities[inner] = identify(inner, inner_use, loosely)
                for slot in inner.slots if inner_use != use else ():
                    rules.extend([([(use, slot)], [(inner_use, slot)]), ([(inner_use, slot)], [(use, slot)])])
            identities[step] = found[use, step] = dict.fromkeys(_of(use, _identity(step, identities)))
            rules.extend((_of(use, needs), _of(use, gives)) for needs, gives in _rules(step, identities, loosely))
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
    return isinstance(step, Aggregate | PythonCall | SetOperation)


def _of(use: int, facts: Iterable[Fact]) -> list[Fact]:
    return [fact if isinstance(fact, tuple) else (use, fact) for fact in facts]


def _identity(step: Relation, identities: dict[Relation, dict[Fact, None]]) -> list[Fact]:
    match step:
        case TableScan(table=source) | Scan(stream=source) if source.key:
            # A stream's metadata follows its columns.
            return [slot for slot, column in zip(step.slots, source.columns, strict=False) if column.name in source.key]
        case Aggregate():
            return [slot for slot, key in zip(step.slots, step.keys, strict=False) if key.reads]
        case TableScan() | Scan() | PythonCall() | SetOperation():
            return [step]
    inputs = step.inputs[:1] if isinstance(step, SemiJoin) else step.inputs
    return [*(fact for inner in inputs for fact in identities[inner]), *[step] * isinstance(step, Union | Unnest)]


def _rules(step: Relation, identities: dict[Relation, dict[Fact, None]], loosely: bool) -> Iterator[Rule]:
    identity = list(identities[step])
    if not isinstance(step, Project | Filter | Join):
        yield identity, step.slots
    if loosely:
        yield (), [step]
    match step:
        case Project():
            for slot, value in zip(step.slots, step.values, strict=True):
                yield value.reads, [slot]
                yield [slot], value.reads if loosely else recoverable(value)
        case Filter():
            yield from _equalities(step.condition.equates, loosely and not _is_on_streams(step))
            # Filtering on a rank or the like keeps rows in a way that can't be followed.
            if loosely and _reads_window(step):
                yield (), identity
        case Join() | Lookup():
            pairs = (*step.keys, *(step.condition.equates if step.condition else ()))
            yield from _equalities(pairs, loosely and not _is_on_streams(step))
        case OverWindow():
            for slot, call in zip(step.slots[-len(step.calls) :], step.calls, strict=True):
                if call.numbers_within is not None:
                    yield [slot, *(column for key in call.numbers_within for column in key.reads)], identity
        case Union() if step.distinct and not loosely:
            yield step.slots, identity
        case Union() if loosely:
            yield from (([slot], [inner.slots[n] for inner in step.inputs]) for n, slot in enumerate(step.slots))
            # On streams, UNION compares only the rows of one record.
            if step.distinct and not _is_on_streams(step):
                yield (), identity
        case Limit() if loosely or step.count == 1:
            yield (), identity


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


def _equalities(pairs: Iterable[tuple[Expr, Expr]], loosely: bool) -> Iterator[Rule]:
    for pair in pairs:
        for one, other in (pair, pair[::-1]):
            yield one.reads, other.reads if loosely else recoverable(other)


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
