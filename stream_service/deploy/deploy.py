"""Checking and deploying files, from start to finish."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import aclosing, nullcontext

from batch.stores.delta import Version
from stream_service.catalog.access import Access
from stream_service.catalog.catalog import Catalog
from stream_service.catalog.snapshot import Snapshot
from stream_service.deploy.access_rules import check_project, refuse_adoption, refuse_clashes
from stream_service.deploy.apply import apply
from stream_service.deploy.entries import adopted_tables, entries_of, next_version
from stream_service.deploy.project import Project, load_project
from stream_service.deploy.rules import Changes, decide
from stream_service.deploy.succession import NewTransform, Succession, check_succession
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.connection import Connection
from stream_service.kafka.reader import read_topic
from stream_service.settings import Settings
from transform_core.errors import Refusals, Refused, Unavailable
from transform_core.objects import DataObject
from transform_core.result import Result
from transform_core.secrets import require_secrets
from transform_core.syntax.source import Source
from transform_core.types import VARCHAR

_COLUMNS = dict.fromkeys(("action", "kind", "name", "detail"), VARCHAR)


def check(sources: Sequence[Source], access: Access, catalog: Catalog, settings: Settings) -> Result:
    """What the files define. Its notes are warnings, among them what a deploy would need a flag for."""
    snapshot, _, changes = _decide(sources, access, catalog, settings)
    warnings = _refusals(changes, None, {new.transform.id for new in changes.transforms})
    warnings += filter(None, map(_endless_state, changes.transforms))
    changes.warnings += warnings
    return _report(changes, None, snapshot, {})


async def deploy(
    sources: Sequence[Source], how: Succession, dry_run: bool, access: Access, catalog: Catalog, settings: Settings
) -> Result:
    snapshot, project, changes = _decide(sources, access, catalog, settings)
    _refuse(_refusals(changes, how, set()))
    needs_kafka = bool(changes.new_streams or changes.transforms)
    connection = Connection.find(settings) if needs_kafka and (not dry_run or Connection.exists(settings)) else None
    async with (
        nullcontext() if dry_run else catalog.turn(),
        Cluster.open(connection) if connection else nullcontext() as cluster,
    ):
        if catalog.snapshot().revision != snapshot.revision:
            snapshot, project, changes = _decide(sources, access, catalog, settings)
        await refuse_adoption(project, access, snapshot.within(access), cluster, settings)
        following = {
            new.transform.id for new in changes.transforms if not cluster or await _follows_rows(cluster, new, settings)
        }
        _refuse(_refusals(changes, how, following))
        tables = adopted_tables(changes, settings.stores)
        adopted = dict.fromkeys(tables, "adopts the Delta table in the lake")
        counts = await cluster.partitions(stream.topic for stream in changes.new_streams) if cluster else {}
        adopted |= {
            s.id: f"adopts the topic {s.topic}, with {counts[s.topic]} partition(s)"
            for s in changes.new_streams
            if s.topic in counts
        }
        entries = entries_of(changes, tables, snapshot)
        if not dry_run and (changes.new_streams or changes.transforms):
            if cluster is None:
                raise Refused("the catalog changed while this command ran, so nothing was done.", "Run it again.")
            await apply(changes, how, entries, snapshot, catalog, cluster, settings)
        elif not dry_run and entries:
            await asyncio.to_thread(catalog.commit, snapshot, entries)
    return _report(changes, how, snapshot, adopted)


def _decide(
    sources: Sequence[Source], access: Access, catalog: Catalog, settings: Settings
) -> tuple[Snapshot, Project, Changes]:
    snapshot = catalog.snapshot()
    visible = snapshot.within(access)
    project = load_project(sources, visible, settings.topic_prefix)
    check_project(project, access)
    changes = decide(project, visible)
    refuse_clashes(project, snapshot, visible)
    changes.warnings += _unset_secrets(project, sources)
    return snapshot, project, changes


def _unset_secrets(project: Project, sources: Sequence[Source]) -> list[Refused]:
    """Only warnings, since a transform may run on other machines. No remote caller is told what is set on this one."""
    warnings = []
    for name, secrets in project.secrets.items() if not any(source.is_remote for source in sources) else ():
        try:
            require_secrets(secrets)
        except Unavailable as error:
            warnings.append(Refused(error.cause, error.way_out, project.transform_places[name]))
    return warnings


def _refusals(changes: Changes, how: Succession, holding_rows: set[str]) -> list[Refused]:
    errors = []
    for new in changes.transforms:
        try:
            check_succession(new, how, new.transform.id in holding_rows)
        except Refused as error:
            errors.append(error)
    return errors


def _endless_state(new: NewTransform) -> Refused | None:
    join, logs = new.plan.compiled.join, [source.name for source in new.transform.sources if not source.key]
    if join is None or join.window or not logs:
        return None
    way_out = "If that is too much, bound time in ON, between two streams with a time_column and no key."
    return Refused(f"this join keeps every record of {' and '.join(logs)} on disk, for good.", way_out, new.place)


def _refuse(errors: Sequence[Refused]) -> None:
    if errors:
        raise Refusals(errors)


async def _follows_rows(cluster: Cluster, new: NewTransform, settings: Settings) -> bool:
    if new.predecessor is None or new.predecessor.state != "retired":
        return False
    if table := new.transform.table:
        return bool(Version.latest(settings.stores.lake, table).files)
    async with aclosing(read_topic(cluster, new.transform.target.topic)) as batches:
        async for records, _ in batches:
            if len(records):
                return True
    return False


def _report(changes: Changes, how: Succession, snapshot: Snapshot, adopted: dict[str, str]) -> Result:
    rows = [("create", each.kind, each.name, adopted.get(each.id) or each.summary) for each in changes.created]
    for each in changes.extended:
        had = {column.name for column in snapshot.objects[each.id].columns}
        added = [str(column) for column in each.columns if column.name not in had]
        rows.append(
            ("extend", each.kind, each.name, f"adds {', '.join(added)}" if added else "order, labels or readings")
        )
    for plan in changes.batches:
        action = "edit" if plan.transform.id in snapshot.batches else "create"
        detail = f"{plan.footprint.flow} (batch, version {next_version(plan.transform.id, snapshot)})"
        rows.append((action, "transform", plan.transform.name, detail))
    for new in changes.transforms:
        transform, old = new.transform, new.predecessor
        if old and old.state != "retired":
            rows.append(("retire", "transform", old.name, ""))
        rows.append((how if old and how else "create", "transform", transform.name, transform.flow))
    rows += [
        ("keep", same.kind if isinstance(same, DataObject) else "transform", same.name, "")
        for same in changes.unchanged
    ]
    result = Result.of_rows(_COLUMNS, [dict(zip(_COLUMNS, row, strict=True)) for row in rows])
    return result.noting(*(f"warning: {warning}" for warning in changes.warnings))
