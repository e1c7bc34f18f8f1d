"""Makes UNION ALL of a streaming UNION that can't meet two equal rows of one record."""

from __future__ import annotations

from dataclasses import replace

from transform_core.plan.relations import Lookup, Project, Relation, Union, Unnest


def simplify_union(union: Union) -> Union:
    """That is so if each branch gives a record at most one row, and some column has another constant text in each."""
    if not union.distinct:
        return union
    columns = zip(*map(_constant_texts, _branches(union)), strict=True)
    rows_differ = any(None not in texts and len(set(texts)) == len(texts) for texts in columns)
    return replace(union, distinct=not rows_differ)


def _branches(relation: Relation) -> list[Relation]:
    return [own for each in relation.inputs for own in _branches(each)] if isinstance(relation, Union) else [relation]


def _constant_texts(branch: Relation) -> list[str | None]:
    if not isinstance(branch, Project) or any(isinstance(step, Unnest | Union | Lookup) for step in branch.walk()):
        return [None] * len(branch.slots)
    return [value.literal if isinstance(value.literal, str) else None for value in branch.values]
