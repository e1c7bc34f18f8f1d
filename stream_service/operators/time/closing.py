"""Closes the groups of an aggregate, a rank or a DISTINCT as time passes them.

Each open group has a timer, whose value is the position of the latest record that it has taken.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from stream_service.operators.groups.batch import LENGTH_BYTES, Batch, GroupOperator, Groups, key_format
from stream_service.operators.protocol import Changes, OperatorContext
from stream_service.operators.time.waiting import Waiting
from stream_service.operators.watermarks import Senders
from stream_service.state.timers import microseconds
from transform_core.formats import binary
from transform_core.sql.frontier import NEVER
from transform_core.sql.group_programs import GroupPrograms

_TIMER = b"T"


class Closing(Waiting):
    """If the step has nothing to close by, it only passes the watermarks on."""

    def __init__(
        self,
        programs: GroupPrograms,
        build: Callable[[OperatorContext], GroupOperator],
        senders: Senders,
        context: OperatorContext,
    ) -> None:
        super().__init__(senders, context)
        time, self._is_final = programs.step.closes_by, programs.step.is_final
        self._inner, self._keys, self._key = build(context), key_format(programs), programs.closing_key
        self._timers = time and self._new_alarms(_TIMER, time.frontier)

    def _take(self, changes: Changes) -> Changes:
        batch = Batch(changes, self._state)
        if self._timers and self._key is not None:
            times = microseconds(self._keys.decode(batch.groups, LENGTH_BYTES)[self._key])
            # A group without a time stays.
            timed = np.flatnonzero(times > NEVER)
            keys = self._timers.keys(batch.partitions, times, batch.groups).take(timed)
            # Of a group that comes and closes in one transaction, nothing need be written.
            frontiers = self._timers.frontiers
            is_closed = times[timed] < np.array([frontiers[own] for own in batch.partitions[timed].tolist()])
            closed = keys.filter(is_closed).to_pylist()
            self._state.created.update(
                key for key, old in zip(closed, self._state.get_many(closed), strict=True) if old is None
            )
            self._timers.set(keys, batch.causes.take(timed).to_pylist())
        return self._inner.update(batch, is_quiet=self._is_final)

    def _release(self) -> Changes:
        assert self._timers
        if not (fired := self._timers.ring()):
            return Changes.no_keyed_rows()
        partitions, _, names, causes = zip(*fired, strict=True)
        groups = Groups(self._state, binary.column(names), np.array(partitions, np.int32), binary.column(causes))
        return self._inner.close(groups, gives_rows=self._is_final)
