"""Refuses what a new statement may not say, though a deployed one goes on with it."""

from __future__ import annotations

import os
from collections.abc import Sequence

from batch.plan import BatchPlan
from transform_core.errors import Refusals, Refused
from transform_core.expressions.notes import Doubt
from transform_core.plan.audit import doubts_in
from transform_core.secrets import variable_of
from transform_core.syntax.source import Source


def doubts_of_batch(plan: BatchPlan) -> list[Doubt]:
    constants = (value for output in plan.outputs for value in output.when_absent.values())
    return doubts_in([node.relation for node in plan.nodes], constants)


def refuse_doubts(doubts: Sequence[Doubt], source: Source) -> None:
    errors = [Refused(d.cause, d.way_out, d.place) for d in doubts if not d.variable or _may_be_set(d.variable, source)]
    if errors:
        raise errors[0] if len(errors) == 1 else Refusals(errors)


def _may_be_set(variable: str, source: Source) -> bool:
    """A remote caller gets one answer whatever is set here: any name in capitals may be."""
    return variable.isupper() if source.is_remote else variable in os.environ or variable_of(variable) in os.environ
