"""A Delta table's commits, from its log. deltalake's own feed tells neither its files nor their size."""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from batch.stores.lake import Lake
from transform_core.objects import Table

# In the commits that Weir makes: who made them, from what, and which columns they changed.
STAMP, STAMP_FORMAT = "weir", 1


@dataclass(frozen=True)
class DataFile:
    path: str
    size: int
    # False where rows only moved between files, as in a compaction.
    changes_data: bool = True


@dataclass(frozen=True)
class Commit:
    number: int
    milliseconds: int
    stamp: dict[str, Any]
    added: list[DataFile]
    removed: list[DataFile]
    # If there are any, these hold its changes. Otherwise the added and removed files do.
    feed: list[DataFile]

    def touches(self, columns: Collection[str]) -> bool:
        """Whether it may have changed those columns, or which rows there are."""
        if not any(file.changes_data for file in (*self.added, *self.removed)):
            return False
        return self.stamp.get("columns") is None or any(name in columns for name in self.stamp["columns"])


def read_commit(lake: Lake, table: Table, number: int) -> Commit | None:
    """None if the log has been cleaned up that far."""
    folder = lake.folder(table)
    with lake.reaching():
        try:
            with lake.files.open_input_stream(f"{folder}/_delta_log/{number:020}.json") as stream:
                actions = [json.loads(line) for line in stream.read().splitlines() if line.strip()]
        except FileNotFoundError:
            return None
    info: dict[str, Any] = next((action["commitInfo"] for action in actions if "commitInfo" in action), {})
    stamp = json.loads(info.get(STAMP, "{}"))
    files = (
        [
            DataFile(lake.locate(folder, file["path"]), file.get("size") or 0, file.get("dataChange", True))
            for action in actions
            if (file := action.get(kind))
        ]
        for kind in ("add", "remove", "cdc")
    )
    return Commit(number, info.get("timestamp", 0), stamp if stamp.get("format") == STAMP_FORMAT else {}, *files)
