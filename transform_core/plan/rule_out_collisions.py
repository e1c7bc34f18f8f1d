"""Shows, from how a key's text is put together, that no two source rows can ever give the same target key."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, takewhile

from transform_core.expressions.expression import Expr, Slot
from transform_core.plan.relations import Lookup, Project, Relation, Scan, Unnest, in_order, is_calc, key_slots
from transform_core.plan.split_unions import split_unions

_LONGEST_FORM = 50


@dataclass(frozen=True)
class Escaped:
    parts: tuple[Form, ...]


# How a value's text is put together: fixed text, a stream's column, parts kept apart, or None for anything else.
Form = tuple[str | Slot | Escaped | None, ...]


def cannot_collide(plan: Relation, key: Sequence[Slot]) -> bool:
    """Whether each value of the key tells its branch and its source row apart from all others."""
    if any(map(_fans_out, in_order([plan]))):
        return False
    keys = []
    for branch in split_unions(plan):
        steps = in_order([branch])
        scan = steps[0]
        assert isinstance(scan, Scan)
        forms = _forms(scan, steps)
        keys.append([forms.get(slot, (None,)) for slot in key])
        source_key = set(key_slots(scan.stream, scan.slots))
        if not source_key or not source_key <= {slot for form in keys[-1] for slot in _recoverable(form)}:
            return False
    return all(any(map(_differ, first, second)) for first, second in combinations(keys, 2))


def _fans_out(step: Relation) -> bool:
    """Whether one record can give several rows."""
    if isinstance(step, Lookup):
        return not step.finds_one_row
    return isinstance(step, Unnest) or not (is_calc(step) or isinstance(step, Scan))


def _forms(scan: Scan, steps: Sequence[Relation]) -> dict[Slot, Form]:
    """The form of each slot that comes from the scan."""
    forms: dict[Slot, Form] = {slot: (slot,) for slot in scan.slots}
    for step in (step for step in steps if isinstance(step, Project)):
        forms |= {slot: _form(value, forms) for slot, value in zip(step.slots, step.values, strict=True)}
    return forms


def _form(value: Expr, columns: Mapping[Slot, Form]) -> Form:
    if value.slot:
        return columns.get(value.slot, (None,))
    if value.literal is not None:
        return (str(value.literal),)
    parts = tuple(_form(part, columns) for part in value.facts.parts)
    joined = tuple(piece for form in parts for piece in form)
    if not parts or len(joined) > _LONGEST_FORM:
        return (None,)
    return (Escaped(parts),) if value.facts.escaped else joined


def _recoverable(form: Form) -> Iterator[Slot]:
    match [piece for piece in form if not isinstance(piece, str)]:
        case [Escaped(parts)]:
            yield from (slot for part in parts for slot in _recoverable(part))
        case [Slot() as slot]:
            yield slot


def _differ(first: Form, second: Form) -> bool:
    """Whether two values can never be equal, unless both are NULL."""
    match first, second:
        case [Escaped(a)], [Escaped(b)]:
            return len(a) != len(b) or any(map(_parts_differ, a, b))
    if all(isinstance(piece, str) for piece in (*first, *second)):
        return _fixed_start(first) != _fixed_start(second)
    starts = _fixed_start(first), _fixed_start(second)
    ends = (_fixed_start(tuple(p[::-1] if isinstance(p, str) else p for p in reversed(f))) for f in (first, second))
    return any(not a.startswith(b) and not b.startswith(a) for a, b in (starts, ends))


def _parts_differ(first: Form, second: Form) -> bool:
    """NULL is a value inside COMPOSITE_KEY, and `'a' || x` is the same NULL as `'b' || x`."""
    never_null = any(all(isinstance(piece, str | Escaped) for piece in form) for form in (first, second))
    return never_null and _differ(first, second)


def _fixed_start(form: Form) -> str:
    return "".join(map(str, takewhile(lambda piece: isinstance(piece, str), form)))
