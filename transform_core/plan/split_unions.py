"""Splits a streaming plan into its branches: one plan for each way that rows can take through its UNIONs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from transform_core.expressions.expression import read
from transform_core.plan.relations import Aggregate, GroupingSets, Project, Relation, Union


def split_unions(relation: Relation) -> Iterator[Relation]:
    """Each branch has the relation's slots, and no Union above an aggregate. There can be exponentially many."""
    if isinstance(relation, Aggregate | GroupingSets):
        yield relation
    elif isinstance(relation, Union):
        for inner in relation.inputs:
            values = tuple(map(read, inner.slots))
            yield from (Project(relation.slots, (branch,), values) for branch in split_unions(inner))
    else:
        for inputs in product(*map(split_unions, relation.inputs)):
            yield relation if inputs == relation.inputs else replace(relation, inputs=inputs)
