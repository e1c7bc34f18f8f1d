"""Keeps a table's folder in shape: merges small files, deletes those that no version in use has, and removes it."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from posixpath import basename

from batch.stores.delta import Version
from batch.stores.lake import Lake
from transform_core.limits import MIB
from transform_core.objects import Table
from transform_core.syntax.durations import duration_ms

_SMALL_BYTES, _MANY_SMALL, _COMPACTED_BYTES = 4 * MIB, 32, 32 * MIB
# As long as Delta keeps a log entry, and by default a deleted file.
_LOG_SECONDS, _FILE_SECONDS = 30 * 86_400, 7 * 86_400
RETENTION = "delta.deletedFileRetentionDuration"
# What Delta's writers put in a table's folder.
_DELTAS_OWN = re.compile(r"part-[^/]*|_change_data(/.*)?|_delta_log")


@dataclass(frozen=True)
class Vacuumed:
    files: int = 0
    bytes: int = 0
    # The oldest version that can still be read.
    oldest: int | None = None


def compact(version: Version, least: int = _MANY_SMALL) -> None:
    """If there are that many small files. It changes no row, so the feed shows nothing, and it may lose a race."""
    from deltalake import CommitProperties
    from deltalake.exceptions import CommitFailedError

    from batch.stores.delta_commit import WRITER

    is_scattered = sum(size < _SMALL_BYTES for size in version.sizes.values()) >= least
    if version.delta and is_scattered and not version.borrows_files:
        alone = CommitProperties(max_commit_retries=0)
        with version.lake.reaching(), suppress(CommitFailedError):
            version.delta.optimize.compact(
                target_size=_COMPACTED_BYTES, writer_properties=WRITER, commit_properties=alone
            )


def retention_seconds(version: Version, is_own: bool) -> float:
    """How long the table itself keeps deleted files. One that Weir created leaves that open, unless it says."""
    if (interval := version.settings.get(RETENTION)) is None:
        return 0 if is_own else _FILE_SECONDS
    try:
        return sum(map(duration_ms, re.split(r"(?<=[a-z])\s+(?=\d)", interval.lower().removeprefix("interval")))) / 1000
    except ValueError:
        return inf


def vacuum(version: Version, keep_seconds: float, needed: int | None, is_own: bool) -> Vacuumed:
    """Keeps the versions of that long ago and since, and those from `needed` on, with their change feed.

    deltalake's vacuum says what may go, and some of that is kept all the same. It knows nothing of `needed`, counts in
    hours, and takes a live file for a stray one if the log names it by an absolute path.
    """
    from pyarrow.fs import FileSelector

    lake, now = version.lake, time.time()
    keep_seconds = min(max(keep_seconds, retention_seconds(version, is_own)), now)
    kept, horizon = set(map(basename, version.files)), None
    for horizon in version.commits():
        is_needed = needed is not None and horizon.number > needed
        if not is_needed and horizon.milliseconds <= (now - keep_seconds) * 1000:
            break
        kept.update(basename(file.path) for file in (*horizon.added, *horizon.removed, *horizon.feed))
    if version.delta is None or horizon is None:
        return Vacuumed()
    folder = lake.folder(version.table)
    with lake.reaching():
        hours = int(keep_seconds // 3600)
        unused = version.delta.vacuum(hours, dry_run=True, enforce_retention_duration=False, full=True)
        doomed = {f"{folder}/{path}" for path in unused if _DELTAS_OWN.fullmatch(path) and basename(path) not in kept}
        listed = lake.files.get_file_info(FileSelector(folder, recursive=True))
        # A file that is newer than the horizon may be waiting for its commit.
        dead = [file for file in listed if file.path in doomed and file.mtime_ns // 1_000_000 <= horizon.milliseconds]
        for file in dead:
            with suppress(FileNotFoundError):
                lake.files.delete_file(file.path)
        if is_own and horizon.milliseconds > (now - _LOG_SECONDS) * 1000:
            version.delta.cleanup_metadata()
    return Vacuumed(len(dead), sum(file.size for file in dead), horizon.number)


def remove(lake: Lake, table: Table) -> None:
    """Deletes a Delta table, and its folder unless someone has put other files there."""
    entries = lake.entries(table)
    if all(_DELTAS_OWN.fullmatch(entry.base_name) for entry in entries):
        lake.remove(lake.uri(table))
        return
    with lake.reaching():
        for entry in (entry for entry in entries if _DELTAS_OWN.fullmatch(entry.base_name)):
            (lake.files.delete_file if entry.is_file else lake.files.delete_dir)(entry.path)
