"""ROLLUP, CUBE and GROUPING SETS, as an aggregate for each set, stacked."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import combinations
from math import prod

from sqlglot import exp

from transform_core import limits, types
from transform_core.errors import Refused
from transform_core.expressions.casts import cast
from transform_core.expressions.coercion import number
from transform_core.expressions.expression import NULL, Expr, Slot, apply, read
from transform_core.plan.building import NewSlot
from transform_core.plan.relations import Aggregate, GroupingSets, Project, Relation, Union

Sets = list[list[exp.Expr]]


def listed_sets(elements: Sequence[exp.Expr]) -> Sets:
    """Those of a GROUP BY: one for each way to pick a set from every element."""
    sets: Sets = [[]]
    for element in elements:
        own = _sets_of(element)
        _check_count(prod(map(len, (sets, own))))
        sets = [[*earlier, *later] for earlier in sets for later in own]
    return sets


def _sets_of(element: exp.Expr) -> Sets:
    if isinstance(element, exp.GroupingSets):
        return [keys for each in element.expressions for keys in _sets_of(each)]
    if not isinstance(element, exp.Rollup | exp.Cube):
        return [_keys_in(element)]
    parts = list(map(_keys_in, element.expressions))
    if not parts:
        raise Refused(f"{element.key.upper()} takes the columns.", f"Write GROUP BY {element.key.upper()} (a, b).")
    sizes = range(len(parts), -1, -1)
    if isinstance(element, exp.Rollup):
        return [[key for part in parts[:size] for key in part] for size in sizes]
    _check_count(2 ** len(parts))
    return [[key for part in chosen for key in part] for size in sizes for chosen in combinations(parts, size)]


def _keys_in(element: exp.Expr) -> list[exp.Expr]:
    if isinstance(element, exp.Tuple):
        return list(element.expressions)
    return [element.this if isinstance(element, exp.Paren) and isinstance(element.this, exp.Column) else element]


def _check_count(count: int) -> None:
    if count > limits.GROUPING_SETS:
        raise Refused(f"there are over {limits.GROUPING_SETS} grouping sets, which is the limit.")


def by_grouping_sets(
    whole: Aggregate, sets: Sequence[Collection[Slot]], new_slot: NewSlot
) -> tuple[Relation, dict[Slot, Expr]]:
    """From the aggregate by all keys: the rows of all sets, and by key 1 where a row's set lacks it, or else 0."""
    keys, results = dict(zip(whole.slots, whole.keys, strict=False)), whole.slots[len(whole.keys) :]
    left_out = dict.fromkeys(keys, number("0"))
    if len(sets) == 1:
        return whole, left_out
    flags = {key: new_slot(f"GROUPING({key.name})", types.INT) for key in keys if not all(key in own for own in sets)}
    slots, branches = (*keys, *flags.values(), *results), []
    for own in sets:
        grouped = {key: new_slot(key.name, key.type) for key in keys if key in own}
        measured = [new_slot(slot.name, slot.type) for slot in results]
        rows = Aggregate(
            (*grouped.values(), *measured), whole.inputs, tuple(map(keys.__getitem__, grouped)), whole.calls
        )
        values = (
            *(read(grouped[key]) if key in own else cast(NULL, key.type) for key in keys),
            *(number("0" if key in own else "1") for key in flags),
            *map(read, measured),
        )
        branches.append(Project(tuple(new_slot(slot.name, slot.type) for slot in slots), (rows,), values))
    left_out |= {key: read(flag) for key, flag in flags.items()}
    if len(set(map(frozenset, sets))) < len(sets):
        return Union(slots, tuple(branches), distinct=False), left_out
    return GroupingSets(slots, tuple(branches), distinct=False, key=(*keys, *flags.values())), left_out


def as_bits(flags: Sequence[Expr]) -> Expr:
    """GROUPING's value, in which the first flag is the highest bit."""
    if len(flags) > 62:
        raise Refused("GROUPING takes at most 62 arguments.")
    terms = (f"{{{place}}} * CAST({1 << len(flags) - 1 - place} AS BIGINT)" for place in range(len(flags)))
    return apply(f"({' + '.join(terms)})", flags, types.BIGINT).made_of(*flags, escaped=True)
