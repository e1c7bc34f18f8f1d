"""What `weir check` warns of: state that never goes, and windows that may never close."""

from __future__ import annotations

from collections.abc import Iterator

from stream_service.deploy.succession import NewTransform
from transform_core.errors import Refused
from transform_core.plan.relations import Aggregate, FirstRow, Scan, TopN, in_order


def state_warnings(new: NewTransform) -> Iterator[Refused]:
    sides = (side for join in new.plan.compiled.joins if not join.window for side in join.inputs)
    steps = in_order(sides, lambda step: isinstance(step, Aggregate | TopN | FirstRow))
    if logs := list(dict.fromkeys(s.stream.name for s in steps if isinstance(s, Scan) and not s.stream.is_keyed)):
        way_out = "If that is too much, bound time in ON, between two streams with a time_column and no key."
        yield Refused(f"this join keeps every record of {' and '.join(logs)} on disk, for good.", way_out, new.place)
    timed = (source.stream for source in new.plan.sources if source.timed)
    if names := " or ".join(
        stream.name for stream in timed if stream.idle_timeout_ms is None and not stream.is_time_inherited
    ):
        way_out = "If one can be silent, declare WITH (time_column = …, max_lateness = …, idle_timeout = '1 minute')."
        yield Refused(
            f"no window closes while a partition of {names} is silent: no idle_timeout is declared.", way_out, new.place
        )
