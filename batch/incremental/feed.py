"""What has changed in some columns of a table since a version."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property

from batch.engine.session import Session
from batch.stores.changes import aliases
from batch.stores.delta import Mark, Version
from transform_core.types import Column

_SIGN = "CASE WHEN _change_type IN ('insert', 'update_postimage') THEN 1 ELSE -1 END"


class Unfit(Exception):
    """Why a run must be full."""


class ChangeFeed:
    """The commits of those in `known`, each a run and one of its outputs, are left out."""

    def __init__(
        self,
        session: Session,
        version: Version,
        since: Mark,
        columns: Sequence[Column],
        known: Collection[tuple[str, str]] = (),
    ) -> None:
        self._session, self.version, self.since, self.columns = session, version, since[1], columns
        name = version.table.name
        if since[0] not in ("", version.mark[0]) or since[1] > version.mark[1]:
            raise Unfit(f"{name} is another table than it was")
        self._all = list(version.commits(since[1]))
        if len(self._all) < version.mark[1] - since[1]:
            raise Unfit(f"old versions of {name} were vacuumed")
        names = {column.name for column in columns}
        own = [c for c in self._all if c.touches(names) and (c.stamp.get("run"), c.stamp.get("output")) not in known]
        plain = [commit for commit in own if not commit.feed]
        self._parts = {
            _SIGN: [file for commit in own for file in commit.feed],
            "1": [file for commit in plain for file in commit.added if file.changes_data],
            "-1": [file for commit in plain for file in commit.removed if file.changes_data],
        }
        self.size = sum(file.size for files in self._parts.values() for file in files)

    @cached_property
    def rows(self) -> int:
        """How many the feed has, by its files' footers."""
        return self._session.count(self._signed) if any(self._parts.values()) else 0

    @cached_property
    def changes(self) -> str | None:
        """A query for the rows that came or went, or None if all that happened cancels out."""
        if not self.rows:
            return None
        if not (self._parts[_SIGN] or self._parts["-1"]):
            return self._signed
        names = ", ".join(["true", *aliases(self.version.table, self.columns)])
        table, count = self._session.keep(f"SELECT {names} FROM ({self._signed}) GROUP BY ALL HAVING sum(sign) <> 0")
        return f"FROM {table}" if count else None

    @cached_property
    def _signed(self) -> str:
        # The older version may be read too, so the files that have left it must be there as well.
        paths = [file.path for commit in self._all for file in (*commit.removed, *commit.feed)]
        if not self.version.lake.has_files(paths):
            raise Unfit(f"old versions of {self.version.table.name} were vacuumed")
        return " UNION ALL ".join(
            f"({self.version.scan(self._session, self.columns, [file.path for file in files], sign=sign)})"
            for sign, files in self._parts.items()
            if files
        )
