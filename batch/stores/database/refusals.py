"""Tells a row's own failure from the database's, such as a deadlock, a timeout or a full disk."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from batch.stores.database.connection import said
from batch.stores.database.table import Remote

# Where PostgreSQL raises a trigger's exception, whatever its code, and a policy's or a view's refusal of a row.
_ROW_CHECKS = ("exec_stmt_raise", "ExecWithCheckOptions")
# The starts of SQLSTATEs: the connection, the transaction, a rollback, resources, locks, a cancel or shutdown, the
# system, an internal error, and a sequence that has run out.
_NO_ROWS_FAULT = ("08", "25", "40", "53", "55P03", "57", "58", "XX", "2200H")
_NOT_NULL, _UNIQUE = "23502", "23505"
# A restrict, a foreign key, a unique and an exclusion constraint.
_BETWEEN_ROWS = ("23001", "23503", _UNIQUE, "23P01")


class RowRefused(Exception):
    """The database won't take one of some rows. If that `depends_on_others`, it may once they are written."""

    def __init__(self, reason: str, depends_on_others: bool = False) -> None:
        super().__init__(reason)
        self.depends_on_others = depends_on_others


@contextmanager
def attempt(remote: Remote, written: Collection[str] = ()) -> Iterator[None]:
    """A savepoint. `written` are the database's names of the columns that the rows have."""
    try:
        with remote.connection.begin_nested():
            yield
    except DBAPIError as error:
        if not _is_rows_fault(error, remote, written):
            raise
        raise RowRefused(said(error), getattr(error.orig, "sqlstate", None) in _BETWEEN_ROWS) from None


def _is_rows_fault(error: DBAPIError, remote: Remote, written: Collection[str]) -> bool:
    state, details = getattr(error.orig, "sqlstate", None) or "", getattr(error.orig, "diag", None)
    if error.connection_invalidated or state.startswith(_NO_ROWS_FAULT):
        return False
    if details and details.table_name == remote.theirs.name:
        # No row can mend a column that it doesn't have, nor a sequence that has fallen behind the table.
        if state == _NOT_NULL and _is_left_out(remote, [details.column_name], written):
            return False
        key = remote.theirs.primary_key
        if (
            state == _UNIQUE
            and details.constraint_name == key.name
            and _is_left_out(remote, key.columns.keys(), written)
        ):
            return False
    return isinstance(error, IntegrityError | DataError) or getattr(details, "source_function", None) in _ROW_CHECKS


def _is_left_out(remote: Remote, names: Collection[str], written: Collection[str]) -> bool:
    """Whether those columns owe nothing to a row's values."""
    columns = remote.theirs.columns
    return all(name in columns and name not in written and columns[name].computed is None for name in names)
