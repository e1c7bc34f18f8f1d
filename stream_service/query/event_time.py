"""How far a transform's event time has got, and what holds it back."""

from __future__ import annotations

from datetime import datetime, timedelta

from stream_service.catalog.models import Deployment
from stream_service.planner.channels import source_channel
from stream_service.runtime.tasks import Progress
from transform_core.formats.scalars import EPOCH
from transform_core.sql.frontier import NEVER


def holding_back(deployment: Deployment, progress: list[Progress]) -> dict[str, str | None]:
    """Columns of the status, about the partition with the least watermark. Empty if nothing follows event time."""
    if not (timed := timed_tasks(deployment, progress)):
        return {}
    slowest = min(timed, key=lambda task: NEVER if task.position.watermark is None else task.position.watermark)
    (stream,) = (each for each in deployment.transform.sources if source_channel(each) == slowest.task.channel)
    moved_at_ms = slowest.position.watermark_moved_at or int(deployment.deployed_at.timestamp() * 1000)
    setting = f"{'setting ' * (stream.idle_timeout_ms is None)}idle_timeout on {stream.name}"
    if stream.is_time_inherited:
        setting = f"the time of the transform that writes {stream.name}"
    return {
        "watermark": instant(slowest.position.watermark),
        "waits_for": slowest.place,
        "waiting_since": instant(moved_at_ms // 1000 * 1_000_000),
        # No setting helps while it has records to read.
        "freed_by": None if slowest.lag else setting,
    }


def timed_tasks(deployment: Deployment, progress: list[Progress]) -> list[Progress]:
    """The source partitions that its windows wait for. Only for those does a source without a key have state."""
    logs = {source_channel(source) for source in deployment.transform.sources if not source.is_keyed}
    return [task for task in progress if task.task.channel in logs.intersection(deployment.stateful)]


def instant(microseconds: int | None) -> str | None:
    if microseconds is None:
        return None
    time = max(datetime.min - EPOCH, timedelta(microseconds=microseconds)) + EPOCH
    return f"{time.isoformat(timespec='seconds')}Z"
