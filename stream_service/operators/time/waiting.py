"""What the operators of one input that wait for event time have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from stream_service.operators.protocol import Awaited, Changes, Operator, OperatorContext
from stream_service.operators.watermarks import Senders, Watermarks
from stream_service.state.timers import Timer, Timers
from transform_core.expressions.expression import Expr
from transform_core.limits import MIB
from transform_core.sql.frontier import FrontierProgram

# Of the timers that fire in one transaction.
_STEP_BYTES = 8 * MIB
_BYTES_BESIDE_A_TIMER = 200


class Alarms(Timers):
    """Timers that fire when a frontier passes them."""

    def __init__(self, kind: bytes, frontier: Expr, watermarks: Watermarks, context: OperatorContext) -> None:
        super().__init__(context.state, kind, context.partitions)
        self._watermarks, self.frontier_at = watermarks, FrontierProgram(frontier).at

    @property
    def frontiers(self) -> dict[int, int]:
        """By partition."""
        return {partition: self.frontier_at(time) for partition, time in self._watermarks.reached[0].items()}

    def ring(self, size_of: Callable[[Timer], int] = lambda _: 0, keeps_ties_together: bool = False) -> list[Timer]:
        """One transaction's share of those that are due. `size_of` says how much more than itself each one brings."""
        fired: list[Timer] = []
        room = _STEP_BYTES

        def has_room(time: int) -> bool:
            return room > 0 or (keeps_ties_together and time == fired[-1].time)

        for timer in self.fire(self.frontiers, has_room):
            fired.append(timer)
            room -= _BYTES_BESIDE_A_TIMER + len(timer.name) + len(timer.value) + size_of(timer)
        return fired


class Waiting(Operator):
    """It takes rows in, and then gives what the watermarks have made final, in as many transactions as that takes."""

    def __init__(self, senders: Senders, context: OperatorContext) -> None:
        self._state, self._context = context.state, context
        self._watermarks = Watermarks(senders, context)
        self._alarms: list[Alarms] = []

    @property
    def unfinished(self) -> set[int]:
        return {partition for each in self._alarms for partition in each.due(each.frontiers)}

    def awaited(self) -> Sequence[Awaited]:
        return [Awaited(each.frontier_at, time) for each in self._alarms for time in each.earliest]

    def process(self, changes: Changes) -> Changes:
        self._watermarks.note(changes.watermarks)
        taken = self._take(changes) if len(changes) else Changes.no_keyed_rows()
        return Changes.concatenated([taken, self.resume()])

    def resume(self) -> Changes:
        released = self._release() if self.unfinished else Changes.no_keyed_rows()
        return self._watermarks.following(released, self.unfinished)

    def _new_alarms(self, kind: bytes, frontier: Expr) -> Alarms:
        self._alarms.append(Alarms(kind, frontier, self._watermarks, self._context))
        return self._alarms[-1]

    def _take(self, changes: Changes) -> Changes:
        raise NotImplementedError

    def _release(self) -> Changes:
        raise NotImplementedError
