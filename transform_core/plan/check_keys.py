"""The rules about a streaming target's key."""

from __future__ import annotations

from transform_core.expressions.expression import Slot
from transform_core.objects import Transform
from transform_core.plan.derive_keys import missing_from_key
from transform_core.plan.relations import Relation, Scan, joins_in, key_slots
from transform_core.plan.rule_out_collisions import cannot_collide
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
    if keyed and (missing := missing_from_key(plan, key_slots(target, plan.slots))):
        names = ", ".join(_first_streams_names(plan, missing))
        cause = f"the key of {target.name} is too narrow: rows that differ only in {names} would share it."
        way_out = "Add that to the key, as a column or inside COMPOSITE_KEY(…)."
        raise source.refuse(statement.key[0] if statement.key else statement.name, cause, way_out)


def keys_cannot_collide(transform: Transform, plan: Relation) -> bool:
    """Whether no two source rows can ever give the same target key."""
    return cannot_collide(plan, key_slots(transform.target, plan.slots))


def _first_streams_names(plan: Relation, missing: list[Slot]) -> list[str]:
    """The missing columns of one stream. With those in the key, a join may well fix the other's."""
    scan = next(step for step in plan.walk() if isinstance(step, Scan) and missing[0] in step.slots)
    names = {column.name for slot, column in zip(scan.slots, scan.stream.columns, strict=False) if slot in missing}
    return [f"{scan.stream.name}.{name}" for name in scan.stream.key if name in names]
