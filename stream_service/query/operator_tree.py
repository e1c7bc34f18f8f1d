"""A streaming transform's operators as a tree, from the target down to the sources."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from stream_service.planner.plan import Node, Plan, SourceNode
from stream_service.query.event_time import instant
from stream_service.runtime.positions import added
from stream_service.runtime.tasks import Progress


def operator_tree(plan: Plan, progress: Sequence[Progress] | None) -> list[str]:
    """With the progress of its tasks, each line also has the operator's rows, state and watermark."""
    shown: set[Node] = set()

    def lines(node: Node, first: str, rest: str) -> Iterator[str]:
        if node in shown:
            yield f"{first}{node.id}, as above"
            return
        shown.add(node)
        figures = "" if progress is None else f" [{', '.join(_figures(node, plan, progress))}]"
        yield f"{first}{node.id}: {node.summary}{figures}"
        for inner in node.inputs:
            is_last = inner is node.inputs[-1]
            yield from lines(inner, rest + ("└ " if is_last else "├ "), rest + ("  " if is_last else "│ "))

    return list(lines(plan.root, "", ""))


def _figures(node: Node, plan: Plan, progress: Sequence[Progress]) -> Iterator[str]:
    yield f"{added(*(each.position.rows for each in progress)).get(node.id, 0):,} rows"
    if node.id in plan.schemas and not (isinstance(node, SourceNode) and node.timed):
        yield f"{added(*(each.position.held for each in progress)).get(node.id, 0):,} in state"
    timed = {source.id for source in node.walk() if isinstance(source, SourceNode) and source.timed}
    if watermarks := [each.position.watermark for each in progress if each.task.channel in timed]:
        known = [watermark for watermark in watermarks if watermark is not None]
        yield f"watermark {instant(min(known)) if len(known) == len(watermarks) else 'not set yet'}"
