"""The runs that a schedule is due for: first those that feed its transform and have no schedule, then its own."""

from __future__ import annotations

import asyncio
from contextlib import closing
from datetime import UTC, datetime

from stream_service.catalog.catalog import Catalog
from stream_service.catalog.models import BatchVersion
from stream_service.catalog.runs import RunRecord, new_run_id
from stream_service.deploy.feeders import run_by_schedule_of
from stream_service.runs.abandoned import close_abandoned, run_lock
from stream_service.runs.running import Request, Runner
from stream_service.runs.triggers import due_trigger, is_due
from stream_service.settings import Settings
from transform_core.errors import Cancelled, RunFailed, WeirError


async def fire(name: str, settings: Settings) -> RunRecord | None:
    """The transform's own run. None if another worker came first, or if nothing that it reads has changed after all."""
    with closing(Catalog(settings)) as catalog:
        runner = Runner(catalog, settings)
        async with catalog.lock(run_lock(name)):
            await asyncio.to_thread(close_abandoned, name, catalog, settings.stores)
            batch = catalog.snapshot().batches.get(name)
            if not batch or not is_due(batch, catalog, settings.stores):
                return None
            feeders = run_by_schedule_of(batch, catalog.snapshot())
            while feeders and await _bring_up_to_date(feeders[0].transform.id, batch, runner):
                feeders.pop(0)
            if feeders:
                raise _give_up(batch, feeders[0], runner)
            # Asked only now, so that it covers what the feeders have written.
            trigger = due_trigger(batch, batch, catalog, settings.stores)
            return await runner.in_turn(batch, Request(trigger=trigger)) if trigger else None


async def _bring_up_to_date(name: str, scheduled: BatchVersion, runner: Runner) -> bool:
    """Runs a feeder if it is due, and says whether its last run succeeded."""
    catalog, stores = runner.catalog, runner.settings.stores
    async with catalog.lock(run_lock(name)):
        await asyncio.to_thread(close_abandoned, name, catalog, stores)
        if (feeder := catalog.snapshot().batches.get(name)) is None:
            return True
        if trigger := due_trigger(feeder, scheduled, catalog, stores):
            try:
                await runner.in_turn(feeder, Request(trigger=trigger))
            except Cancelled:
                raise
            except WeirError:
                return False
        return all(run.state == "succeeded" for run in catalog.history.find(1, transform=name))


def _give_up(scheduled: BatchVersion, failed: BatchVersion, runner: Runner) -> RunFailed:
    """Records a failed run of the scheduled transform, so that it isn't due again."""
    catalog = runner.catalog
    error = RunFailed(f"{failed.name} runs before it, and didn't succeed.", f"`weir runs {failed.name}` says why.")
    if trigger := due_trigger(scheduled, scheduled, catalog, runner.settings.stores):
        last = catalog.history.find(1, transform=scheduled.transform.id)
        catalog.history.save(
            RunRecord(
                run_id=new_run_id(),
                transform=scheduled.name,
                version=scheduled.version,
                started_at=datetime.now(UTC),
                # The next run goes on from these.
                cursors=last[0].cursors if last else {},
                state="failed",
                trigger=trigger,
                error=str(error),
            )
        )
    return error
