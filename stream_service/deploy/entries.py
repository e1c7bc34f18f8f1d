"""The catalog entries of a deploy that need no Kafka."""

from __future__ import annotations

from datetime import UTC, datetime

from batch.stores.changes import aliases
from batch.stores.delta import Version
from batch.stores.stores import Stores
from stream_service.catalog.models import BatchVersion, Deployment, Entry, StoredTable
from stream_service.catalog.snapshot import Snapshot
from stream_service.deploy.in_place import followed
from stream_service.deploy.rules import Changes
from transform_core.errors import Refused
from transform_core.objects import Table


def adopted_tables(changes: Changes, stores: Stores) -> set[str]:
    """The new tables that the lake has already. One that differs from its declaration is refused."""
    new = (each for each in changes.created if isinstance(each, Table) and not stores.connection_of(each))
    found = [version for table in new if (version := Version.latest(stores.lake, table)).delta]
    for version in (version for version in found if version.table.key):
        table, keys = version.table, aliases(version.table, version.table.key_columns)
        with stores.session() as session:
            rows = f"SELECT 1 FROM ({version.scan(session, table.key_columns)}) GROUP BY {', '.join(keys)}"
            if session.count(f"{rows} HAVING count(*) > 1 OR {' OR '.join(f'{key} IS NULL' for key in keys)}"):
                cause = f"in the Delta table at {stores.lake.uri(table)}, the key of {table.name} is NULL or repeated."
                raise Refused(cause, "Declare it without a key, or move that table away.")
    return {version.table.id for version in found}


def entries_of(changes: Changes, adopted: set[str], snapshot: Snapshot) -> list[Entry]:
    """Of two for one thing, the later counts."""
    kept = {same.transform.id: same.transform for same in changes.kept}
    before, snapshot = snapshot, followed(snapshot, {each.id: each for each in changes.extended}, kept)
    transforms: list[Deployment | BatchVersion] = [*snapshot.deployments, *snapshot.batch_versions]
    entries: list[Entry] = [each for each in transforms if not before.has(each)]
    entries += [
        StoredTable(table=table, created_files=table.id not in adopted, derived=table.id in changes.derived)
        for table in changes.created
        if isinstance(table, Table)
    ]
    for each in changes.extended:
        if isinstance(each, Table):
            entries.append(
                snapshot.stored_tables[each.id].model_copy(
                    update={"table": each, "derived": each.id in changes.derived}
                )
            )
        else:
            entries.append(snapshot.stored[each.id].model_copy(update={"stream": each}))
    for plan in changes.batches:
        old, now = snapshot.batches.get(plan.transform.id), datetime.now(UTC)
        entries += [old.model_copy(update={"state": "retired"})] if old else []
        version, state = next_version(plan.transform.id, snapshot), old.state if old else "active"
        entries.append(
            BatchVersion(
                transform=plan.transform, footprint=plan.footprint, version=version, deployed_at=now, state=state
            )
        )
    return entries


def next_version(transform_id: str, snapshot: Snapshot) -> int:
    return 1 + sum(batch.transform.id == transform_id for batch in snapshot.batch_versions)
