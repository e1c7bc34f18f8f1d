"""Writes a plan as one DuckDB query over a micro-batch.

Three columns travel with every row: `_record` numbers the input record, `_now` is its timestamp, and
`_problem` says why an expression failed. A failing row is never an error, and passes every later step.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from transform_core.expressions.expression import Expr, Failure, Slot, as_test, sql_type, text, tried
from transform_core.plan.relations import Filter, Lookup, LookupTable, Project, Relation, Union, Unnest
from transform_core.types import VARCHAR, quote_text

__all__ = ["Feed", "failure_of", "related_name", "render", "tried"]

_CARRIED = "_record, _now"
_SHOWN_TEXT = 120
_SHOWN_VALUE = 60
_SHOWN_COLUMNS = 6

# Whether this batch feeds a leaf of the plan: a stream, or a join. Its columns are named i0, i1 and so on.
Feed = Callable[[Relation], bool]


def render(relation: Relation, feed: Feed) -> tuple[str | None, set[int]]:
    """The query over a table named `batch`, or None if no row can come of it, and the columns that it reads."""
    renderer = _Renderer(feed)
    return renderer.query(relation, set(relation.slots)), renderer.reads


class _Renderer:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self.reads: set[int] = set()

    def query(self, relation: Relation, needed: set[Slot]) -> str | None:
        """Gives the carried columns, then the needed slots in their order."""
        kept = [slot for slot in relation.slots if slot in needed]
        match relation:
            case Project():
                return self._project(relation, needed)
            case Filter():
                return self._filter(relation, kept)
            case Unnest():
                return self._unnest(relation, kept)
            case Union():
                return self._union(relation, kept)
            case Lookup():
                return self._lookup(relation, kept)
        if not self._feed(relation):
            return None
        read = {index: slot for index, slot in enumerate(relation.slots) if slot in needed}
        self.reads |= read.keys()
        fed = [f"i{index} AS {slot.id}" for index, slot in read.items()]
        return _select(["CAST(NULL AS VARCHAR) AS _problem", *fed], "batch")

    def _evaluate(
        self, relation: Relation, values: Sequence[tuple[Expr, str]], passed: Iterable[Slot]
    ) -> tuple[str, list[str], str] | None:
        """What to select from, the SQL for each named value there, and the SQL for the row's problem."""
        inner = self.query(relation.inputs[0], {*passed, *(slot for value, _ in values for slot in value.reads)})
        if inner is None:
            return None
        risky = [(f"_try{index}", value, name) for index, (value, name) in enumerate(values) if value.failures]
        results = [f"_try{index}.v" if value.failures else value.sql for index, (value, _) in enumerate(values)]
        if not risky:
            return f"({inner})", results, "_problem"
        # The struct tells a failure, which makes it NULL, from a value that is NULL.
        tries = ", ".join(f"TRY(struct_pack(v := {value.sql})) AS {alias}" for alias, value, _ in risky)
        reasons = " ".join(f"WHEN {alias} IS NULL THEN {reason_sql(value, name)}" for alias, value, name in risky)
        return f"(SELECT *, {tries} FROM ({inner}))", results, f"coalesce(_problem, CASE {reasons} END)"

    def _project(self, relation: Project, needed: set[Slot]) -> str | None:
        # A column that nothing reads is still evaluated if it can fail: inner queries count before outer ones.
        live = [(s, v) for s, v in zip(relation.slots, relation.values, strict=True) if s in needed or v.failures]
        evaluated = self._evaluate(relation, [(value, slot.name) for slot, value in live], ())
        if evaluated is None:
            return None
        source, results, problem = evaluated
        columns = [
            f"CAST({sql} AS {sql_type(s.type)}) AS {s.id}"
            for (s, _), sql in zip(live, results, strict=True)
            if s in needed
        ]
        return _select([f"{problem} AS _problem", *columns], source)

    def _filter(self, relation: Filter, kept: Sequence[Slot]) -> str | None:
        condition = as_test(relation.condition)
        evaluated = self._evaluate(relation, [(condition, "WHERE")], kept)
        if evaluated is None:
            return None
        source, (result,), problem = evaluated
        failed = " OR _try0 IS NULL" if condition.failures else ""
        select = _select([f"{problem} AS _problem", *(slot.id for slot in kept)], f"{source} AS input")
        return f"{select} WHERE {result} OR input._problem IS NOT NULL{failed}"

    def _unnest(self, relation: Unnest, kept: Sequence[Slot]) -> str | None:
        *elements, position = relation.slots[len(relation.inputs[0].slots) :]
        passed = [slot for slot in kept if slot not in (*elements, position)]
        evaluated = self._evaluate(relation, [(array, "UNNEST") for array in relation.arrays], passed)
        if evaluated is None:
            return None
        source, results, problem = evaluated
        arrays = [f"{sql} AS {slot.id}" for slot, sql in zip(elements, results, strict=True)]
        inner = _select([f"{problem} AS _problem", *(slot.id for slot in passed), *arrays], source)
        columns = [f"unnest(CASE WHEN _problem IS NULL THEN input.{slot.id} END) AS {slot.id}" for slot in elements]
        columns.append(
            f"unnest(CASE WHEN _problem IS NULL THEN range(1, len(input.{elements[0].id}) + 1) END) AS {position.id}"
        )
        # Unnested lists advance together, so this one keeps a row that has no elements.
        columns.append(f"unnest(CASE WHEN _problem IS NOT NULL OR {relation.keeps_empty} THEN [0] END)")
        rows = _select(["_problem", *(slot.id for slot in passed), *columns], f"({inner}) AS input")
        return _select(["_problem", *(slot.id for slot in kept)], f"({rows})")

    def _lookup(self, relation: Lookup, kept: Sequence[Slot]) -> str | None:
        scan, condition, own_keys = relation.scan, relation.condition, [key for key, _ in relation.keys]
        used = {*kept, *(condition.reads if condition else ()), *(s for _, key in relation.keys for s in key.reads)}
        ours, theirs = ([slot for slot in side.slots if slot in used] for side in (relation.inputs[0], scan))
        asked = [(key if number == 0 else tried(key), "the lookup's key") for number, key in enumerate(own_keys)]
        late = {number: key for number, key in enumerate(own_keys) if number and key.failures}
        evaluated = self._evaluate(relation, asked, ours)
        if evaluated is None:
            return None
        source, results, problem = evaluated
        scan.related.wanted.update(map(scan.slots.index, theirs))
        keys = [f"{sql} AS _key{number}" for number, sql in enumerate(results)]
        keys += [f"{failure_of(key, 'ON').sql} AS _why{number}" for number, key in late.items()]
        rows = _select([f"{problem} AS _failed", "row_number() OVER () AS _row", *(s.id for s in ours), *keys], source)
        found = ", ".join(f"v{scan.slots.index(slot)} AS {slot.id}" for slot in theirs)
        related = f"(SELECT true AS _found, {found} FROM {related_name(scan.related)})"
        if late:
            rows = _with_late_failures(rows, related, [tried(key).sql for _, key in relation.keys], list(late))
        on = " AND ".join(f"{key.sql} = _key{n}" for n, (_, key) in enumerate(relation.keys) if not key.failures)
        # The batch stands on the right, which is the side that DuckDB hashes.
        pairs = f"{related} RIGHT JOIN ({rows}) ON {on}"
        test = f"CASE WHEN _found AND _failed IS NULL THEN {condition.condition if condition else 'true'} END"
        tested = f"SELECT *, TRY(struct_pack(v := {test} IS TRUE)) AS _test FROM {pairs}"
        why = f"CASE WHEN _test IS NULL THEN {reason_sql(condition, 'ON')} END" if condition else "NULL"
        # An unmatched row is kept once, with NULL for the other side.
        first = "row_number() OVER (PARTITION BY _row ORDER BY _test.v DESC) = 1" if condition else "true"
        marked = f"SELECT *, coalesce(_failed, {why}) AS _problem, {first} AS _first FROM ({tested})"
        columns = [f"CASE WHEN _test.v THEN {s.id} END AS {s.id}" if s in theirs else s.id for s in kept]
        wanted = f"_test.v OR _problem IS NOT NULL OR ({relation.keeps_unmatched} AND _first)"
        order = ", ".join(["_row", *(slot.id for slot in theirs)])
        return f"{_select(['_problem', *columns], f'({marked})')} WHERE {wanted} ORDER BY {order}"

    def _union(self, relation: Union, kept: Sequence[Slot]) -> str | None:
        distinct = relation.distinct and not _rows_differ(relation)
        compared = relation.slots if distinct else kept
        positions = [index for index, slot in enumerate(relation.slots) if slot in compared]
        branches = (self.query(branch, {branch.slots[index] for index in positions}) for branch in relation.inputs)
        stacked = " UNION ALL ".join(f"({branch})" for branch in branches if branch)
        if not stacked:
            return None
        names = ", ".join([_CARRIED, "_problem", *(slot.id for slot in compared)])
        source = f"({stacked}) AS branches({names})"
        columns = ["_problem", *(slot.id for slot in kept)]
        if not distinct:
            return _select(columns, source)
        numbered = f"(SELECT *, row_number() OVER () AS _order FROM {source})"
        return f"{_select(columns, numbered)} GROUP BY {names} ORDER BY min(_order)"


def _with_late_failures(rows: str, related: str, their_keys: Sequence[str], late: Sequence[int]) -> str:
    """A lookup's later key fails only for a row that the keys before it have matched."""
    reasons = []
    for number in late:
        failing = f"(FROM keyed WHERE _why{number} IS NOT NULL)"
        keys = ", ".join(f"{sql} AS _their{n}" for n, sql in enumerate(their_keys[:number]))
        on = " AND ".join(f"_their{n} = _key{n}" for n in range(number))
        # With no failing row to hash, DuckDB reads nothing of the other side.
        matched = f"SELECT DISTINCT * FROM (SELECT {keys} FROM {related}) SEMI JOIN {failing} ON {on}"
        reasons.append(f"CASE WHEN _row IN (SELECT _row FROM ({matched}) JOIN {failing} ON {on}) THEN _why{number} END")
    failed = f"coalesce(_failed, {', '.join(reasons)})"
    return f"WITH keyed AS MATERIALIZED ({rows}) SELECT * REPLACE ({failed} AS _failed) FROM keyed"


def failure_of(value: Expr, name: str) -> Expr:
    """Why it fails on a row, or NULL."""
    return _Reason(name, type=VARCHAR, operands=(value,))


@dataclass(frozen=True, eq=False, repr=False)
class _Reason(Expr):
    name: str

    def _write(self) -> str:
        (value,) = self.operands
        return f"CASE WHEN TRY(struct_pack(v := {value.sql})) IS NULL THEN {reason_sql(value, self.name)} END"

    def _failures(self) -> tuple[Failure, ...]:
        return ()


def _rows_differ(union: Union) -> bool:
    """Whether each branch gives a record at most one row, and some column has another constant text in each."""
    branches = [_constants(branch) for branch in _branches(union)]
    return any(None not in texts and len(set(texts)) == len(texts) for texts in zip(*branches, strict=True))


def _branches(relation: Relation) -> list[Relation]:
    return [own for each in relation.inputs for own in _branches(each)] if isinstance(relation, Union) else [relation]


def _constants(branch: Relation) -> list[str | None]:
    if not isinstance(branch, Project) or any(isinstance(step, Unnest | Union | Lookup) for step in branch.walk()):
        return [None] * len(branch.slots)
    return [value.sql if value.sql == text(str(value.literal)).sql else None for value in branch.values]


def related_name(related: LookupTable) -> str:
    return f"related_{related.of.id.encode().hex()}"


def _select(columns: Sequence[str], source: str) -> str:
    return f"SELECT {', '.join([_CARRIED, *columns])} FROM {source}"


def reason_sql(value: Expr, name: str) -> str:
    """SQL for the reason: what failed, how it can, and on which values."""
    parts = {failure.text for failure in value.failures}
    part = parts.pop() if len(parts) == 1 else ""
    part = part if len(part) <= _SHOWN_TEXT else part[:_SHOWN_TEXT] + "…"
    causes = ", or ".join(dict.fromkeys(failure.cause for failure in value.failures))
    what = f"{part} failed" if part else f"{name or 'an expression'} can't be computed"
    pieces = [quote_text(f"{what}: {causes}")]
    for index, slot in enumerate(value.reads[:_SHOWN_COLUMNS]):
        pieces.append(quote_text(f"{', ' if index else ' ('}{slot.name} = "))
        pieces.append(f"coalesce(left(TRY(CAST({slot.id} AS VARCHAR)), {_SHOWN_VALUE}), 'NULL')")
    return f"concat({', '.join(pieces)}, '{')' if value.reads else ''}')"
