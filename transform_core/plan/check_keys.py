"""The rules about a target's key, and the proof that two rows can never share one."""

from __future__ import annotations

from itertools import combinations, takewhile

from transform_core.objects import Transform
from transform_core.plan.derive_keys import missing_from_key
from transform_core.plan.lineage import Branch, Escaped, Form, Origin, Trace, branches
from transform_core.plan.relations import Relation, joins_in
from transform_core.syntax.statements import Statement


def check_keys(transform: Transform, plan: Relation, statement: Statement) -> None:
    source, target = statement.source, transform.target
    keyed = [stream for stream in transform.sources if stream.key]
    if keyed and transform.options.start == "latest":
        cause = f"weir.start: latest would leave out the current rows of {keyed[0].name}, which has a key."
        raise source.refuse(statement.name, cause, "Remove the option.")
    if not target.key:
        add_key = f"Give it one: CREATE {'TABLE' if transform.table else 'STREAM'} {target.name} (PRIMARY KEY (…))"
        if keyed:
            cause = f"{keyed[0].name} has a key, so its rows can change or go, and {target.name} needs a key to follow."
            raise source.refuse(statement.name, cause, f"{add_key}.")
        if any(any(join.keeps_unmatched) and not join.window for join in joins_in(plan)):
            cause = f"an outer join takes an unmatched row back when its match arrives, so {target.name} needs a key."
            way_out = f"{add_key}. Or bound time in ON, and declare time_column and max_lateness on both streams."
            raise source.refuse(statement.name, cause, way_out)
    # What would do for a table's key does for a stream's. The check by branch also knows `_key` and UNNEST.
    key = [slot for column, slot in zip(target.columns, plan.slots, strict=True) if column.name in target.key]
    for branch in branches(plan) if keyed and missing_from_key(plan, key) else []:
        mentioned = frozenset().union(*(trace.origins for trace in _key_traces(transform, plan, branch)))
        if missing := _uncovered(branch, mentioned):
            cause = (
                f"the key of {target.name} is too narrow: rows that differ only in {', '.join(missing)} would share it."
            )
            way_out = "Add that to the key, as a column or inside COMPOSITE_KEY(…)."
            raise source.refuse(statement.key[0] if statement.key else statement.name, cause, way_out)


def keys_cannot_collide(transform: Transform, plan: Relation) -> bool:
    """Whether each target key tells its branch and its source row apart from all others."""
    forms = []
    for branch in branches(plan):
        forms.append([trace.form for trace in _key_traces(transform, plan, branch)])
        recovered = {origin for form in forms[-1] for origin in _recoverable(form)}
        key = {(0, name) for name in branch.streams[0].key}
        if branch.fans_out or not key or not key <= recovered:
            return False
    return all(any(map(_differ, first, second)) for first, second in combinations(forms, 2))


def _key_traces(transform: Transform, plan: Relation, branch: Branch) -> list[Trace]:
    columns = zip(transform.target.columns, plan.slots, strict=True)
    return [branch.traces[slot] for column, slot in columns if column.name in transform.target.key]


def _uncovered(branch: Branch, mentioned: frozenset[Origin]) -> list[str]:
    """A side's key is also covered by being equated to columns of a side that is."""

    def missing(side: int, known: frozenset[Origin]) -> list[str]:
        return [f"{branch.streams[side].name}.{name}" for name in branch.streams[side].key if (side, name) not in known]

    # A mentioned column stands for the one that it equals, too.
    for pair in branch.equalities:
        if any(len(origins) == 1 and origins <= mentioned for origins in pair):
            mentioned = mentioned.union(*pair)
    for side in branch.streams:
        if not missing(side, mentioned):
            equated = mentioned.union(*(pair[1 - side] for pair in branch.equalities))
            return [name for other in branch.streams for name in missing(other, equated)]
    return missing(0, mentioned)


def _recoverable(form: Form) -> set[Origin]:
    variable = [piece for piece in form if not isinstance(piece, str)]
    match variable:
        case [Escaped(parts)]:
            return {origin for part in parts for origin in _recoverable(part)}
        case [tuple() as origin]:
            return {origin}
    return set()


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
