"""Renders a lookup: each row of a micro-batch with its matches among the rows of a `LookupTable`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from transform_core.expressions.expression import Slot, tried
from transform_core.plan.prune_columns import columns_used
from transform_core.plan.relations import Lookup, LookupTable
from transform_core.sql.clauses import ids, safe, select
from transform_core.sql.failing_rows import Check, checks_of, failure_of, outcome_sql, reason_sql
from transform_core.sql.modes import PROVENANCE, STREAM


def lookup_table_name(lookup_table: LookupTable) -> str:
    """The name under which a query expects the table's rows."""
    return f"related_{lookup_table.of.id.encode().hex()}"


def render_lookup(step: Lookup, kept: Sequence[Slot], rows: str) -> str:
    """It also adds the columns that it reads of the table to those that are `wanted`."""
    scan, used = step.scan, columns_used(step, kept)
    theirs = [slot for slot in scan.slots if slot in used]
    # What only our keys read needn't pass the join.
    joined = {*kept, *(step.condition.reads if step.condition else ())}
    ours = [slot for slot in step.inputs[0].slots if slot in joined]
    scan.lookup_table.wanted.update(map(scan.slots.index, theirs))
    found = ", ".join(f"v{scan.slots.index(slot)} AS {slot.id}" for slot in theirs)
    lookup_table = f"(SELECT true AS _found, {found} FROM {lookup_table_name(scan.lookup_table)})"

    checks = checks_of(step, kept, STREAM.wording)
    keyed = _with_keys(step, checks[: len(step.keys)], ours, rows, lookup_table)
    on = " AND ".join(f"{key.sql} = _key{n}" for n, (_, key) in enumerate(step.keys) if not key.failures)
    # The batch stands on the right, which is the side that DuckDB hashes.
    marked = _with_condition(checks[-1] if step.condition else None, f"{lookup_table} RIGHT JOIN ({keyed}) ON {on}")

    columns = [f"CASE WHEN _test.v THEN {s.id} END AS {s.id}" if s in theirs else s.id for s in kept]
    wanted = f"_test.v OR _problem IS NOT NULL OR ({step.keeps_unmatched} AND _first)"
    order = ", ".join(["_row", *ids(theirs)])
    return f"{select([*STREAM.carried, *columns], f'({marked})')} WHERE {wanted} ORDER BY {order}"


def _with_keys(step: Lookup, keys: Sequence[Check], ours: Sequence[Slot], rows: str, lookup_table: str) -> str:
    """The rows, numbered in `_row`, with their keys, and with their reason so far in `_failed`."""
    late = {key.asked.after_keys: key for key in keys if key.asked.after_keys and key.value.failures}
    at_once = [replace(key, value=tried(key.value)) if key.asked.after_keys else key for key in keys]
    computed = STREAM.compute(step, at_once, rows)
    columns = [f"{computed.problem} AS _failed", "row_number() OVER () AS _row", *ids(ours)]
    columns += [f"{sql} AS _key{number}" for number, sql in enumerate(computed.values)]
    columns += [f"{failure_of(key.value, key.name).sql} AS _why{number}" for number, key in late.items()]
    keyed = select([*PROVENANCE, *columns], computed.source)
    return _with_late_failures(keyed, lookup_table, [safe(key) for _, key in step.keys], late) if late else keyed


def _with_late_failures(rows: str, lookup_table: str, their_keys: Sequence[str], late: Iterable[int]) -> str:
    """A later key fails only for a row that the keys before it have matched."""
    reasons = []
    for number in late:
        failing = f"(FROM keyed WHERE _why{number} IS NOT NULL)"
        keys = ", ".join(f"{sql} AS _their{n}" for n, sql in enumerate(their_keys[:number]))
        on = " AND ".join(f"_their{n} = _key{n}" for n in range(number))
        # With no failing row to hash, DuckDB reads nothing of the other side.
        matched = f"SELECT DISTINCT * FROM (SELECT {keys} FROM {lookup_table}) SEMI JOIN {failing} ON {on}"
        reasons.append(f"CASE WHEN _row IN (SELECT _row FROM ({matched}) JOIN {failing} ON {on}) THEN _why{number} END")
    failed = f"coalesce(_failed, {', '.join(reasons)})"
    return f"WITH keyed AS MATERIALIZED ({rows}) SELECT * REPLACE ({failed} AS _failed) FROM keyed"


def _with_condition(condition: Check | None, pairs: str) -> str:
    """The pairs, with whether each matches in `_test.v`, their `_problem`, and a row's best pair marked `_first`."""
    test = f"CASE WHEN _found AND _failed IS NULL THEN {condition.value.sql if condition else 'true'} END"
    tested = f"SELECT *, {outcome_sql(f'{test} IS TRUE')} AS _test FROM {pairs}"
    why = f"CASE WHEN _test IS NULL THEN {reason_sql(condition.value, condition.name)} END" if condition else "NULL"
    # An unmatched row is kept once, with NULL for the other side.
    first = "row_number() OVER (PARTITION BY _row ORDER BY _test.v DESC) = 1" if condition else "true"
    return f"SELECT *, coalesce(_failed, {why}) AS _problem, {first} AS _first FROM ({tested})"
