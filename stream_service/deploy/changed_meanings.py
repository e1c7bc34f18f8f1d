"""What has changed for a batch transform since the Weir that deployed it."""

from __future__ import annotations

from collections.abc import Iterator

from batch.compile import recompile
from batch.cron_changes import fires_at_other_times
from batch.incremental.cursors import latest_cursor
from batch.ownership import how_to_name_a_mode, owns_rows
from batch.stores.delta import Version
from batch.stores.stores import Stores
from stream_service.catalog.catalog import Catalog
from stream_service.catalog.claims import claimed_stores
from stream_service.catalog.models import BATCH_RULES_VERSION, BatchVersion
from stream_service.catalog.snapshot import Snapshot
from stream_service.deploy.feeders import run_by_schedule_of
from stream_service.settings import Settings


def changed_meanings(batch: BatchVersion, snapshot: Snapshot, catalog: Catalog, settings: Settings) -> list[str]:
    """A sentence for each change that touches a transform which Weir 0.1 deployed. Deploying an edit ends them.

    It names only what is in the snapshot, and reads the logs of its targets in the lake, but no database.
    """
    if batch.rules_version >= BATCH_RULES_VERSION:
        return []
    return [*_of_schedule(batch, snapshot), *_of_outputs(batch, catalog, claimed_stores(catalog, settings))]


def _of_schedule(batch: BatchVersion, snapshot: Snapshot) -> Iterator[str]:
    if (schedule := batch.transform.schedule) is None:
        return
    try:
        if schedule.cron and fires_at_other_times(schedule.cron):
            yield f"Its schedule {schedule.cron} now fires when cron would, which isn't when it used to."
    except ValueError:
        yield f"Its schedule {schedule.cron} is none to cron, and no longer fires. Correct it, and deploy the file."
    if names := ", ".join(feeder.name for feeder in run_by_schedule_of(batch, snapshot)):
        yield f"Its schedule now first runs {names}. `weir pause` keeps a transform out of that."


def _of_outputs(batch: BatchVersion, catalog: Catalog, stores: Stores) -> Iterator[str]:
    plan = recompile(batch.transform)
    in_lake = (table for table in plan.targets if not stores.connection_of(table))
    targets = {table.id: Version.unchecked(stores.lake, table) for table in in_lake}
    for target in (target for target in targets.values() if not stores.claim_on(target.table).may_write(target)):
        yield f"Weir didn't create {target.table.name}, and now writes it only if it has `WITH (adopt = true)`."
    last = catalog.history.find(1, transform=batch.transform.id)
    for output in (output for output in plan.outputs if not output.is_mode_written):
        if version := targets.get(output.target.id):
            cursor = latest_cursor(plan, output, version, last[0].cursors.get(output.name) if last else None)
            if owns_rows(batch.transform.id, output, version, cursor, stores):
                continue
        way_out = how_to_name_a_mode(output, batch.transform.form)
        yield f"It names no mode for {output.target.name}, so a run that would delete rows there now fails. {way_out}"
