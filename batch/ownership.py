"""Whose rows a table holds. Unless its mode is written, an output deletes rows only where all of them are its own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile

from batch.incremental.cursors import Cursor, stamped_cursors
from batch.plan import MODES, Output
from batch.stores.changes import aliases
from batch.stores.delta import Version
from batch.stores.delta_log import Commit
from batch.stores.stores import Stores
from transform_core.errors import RunFailed
from transform_core.types import quote_text

_SEARCHED_COMMITS = 1_000


def owns_rows(transform_id: str, output: Output, target: Version, cursor: Cursor | None, stores: Stores) -> bool:
    """Whether it has replaced the target's rows, or those with its key qualifier, ever since it found none."""
    if output.mode != "replace":
        return False
    # An output that was renamed has no cursor under its new name.
    earlier = [cursor] if cursor else (each for _, each in stamped_cursors(transform_id, target))
    for each in (each for each in earlier if each.target[0] == target.mark[0]):
        if each.owns_rows is None or each.qualifier == output.qualifier:
            if _has_owned(transform_id, output, target, each, stores):
                return True
            break
    return _is_empty(output, target, stores)


def others_added_rows(transform_id: str, output: Output, target: Version, after: int, stores: Stores) -> bool:
    """Whether anyone else may have added rows that the output would replace, since the version `after`."""
    commits = list(target.commits(after))
    others = [commit for commit in _adding_rows(commits) if _is_others(commit, transform_id, output)]
    is_log_whole = len(commits) >= target.mark[1] - after
    if not others and is_log_whole:
        return False
    if stores.claim_on(target.table).created(target):
        # What another program does to Weir's own table is put right. A load or another transform was meant.
        others = [commit for commit in others if commit.stamp]
    elif not is_log_whole:
        return True
    return any(_may_add_to(output, commit, target, stores) for commit in others)


def refuse_deletes(output: Output, form: str, count: int) -> RunFailed:
    cause = (
        f"no mode is written, and replace would delete {count:,} row(s) of {output.target.name}, "
        "which holds rows that this transform may not have written."
    )
    return RunFailed(cause, how_to_name_a_mode(output, form))


def how_to_name_a_mode(output: Output, form: str) -> str:
    """`form` is that of the transform's file."""
    adding = "upsert" if output.target.key else "insert"
    line = f"`-- weir.mode: {adding}` above the statement" if form == "sql" else f"`mode: {adding}` in the output"
    return (
        f"Write {line} to keep those rows, or replace to delete every row that the result lacks. "
        f"The modes are {', '.join(MODES)}."
    )


def holds_rows_of_no_stream(version: Version) -> bool:
    """By its first and its last rows: nothing else in Weir writes a table while a streaming transform does."""
    ends = (next(_adding_rows(commits), None) for commits in (_oldest_first(version), version.commits()))
    return bool(version.files) and any(commit and "stream" not in commit.stamp for commit in ends)


def _has_owned(transform_id: str, output: Output, target: Version, cursor: Cursor, stores: Stores) -> bool:
    if cursor.owns_rows is None:
        # Weir 0.1 didn't note it, so the start of the log must tell. If that is gone, it must be Weir's table.
        before = takewhile(lambda c: c.stamp.get("transform") != transform_id, _adding_rows(_oldest_first(target)))
        if any(_is_others(commit, transform_id, output) for commit in before):
            return False
        if not (target.commit(0) or stores.claim_on(target.table).created(target)):
            return False
    elif not cursor.owns_rows:
        return False
    return not others_added_rows(transform_id, output, target, cursor.target[1], stores)


def _is_others(commit: Commit, transform_id: str, output: Output) -> bool:
    # Each of the transforms that share a table keeps to its own qualifier.
    is_beside = output.qualifier is not None and "transform" in commit.stamp
    return commit.stamp.get("transform") != transform_id and not is_beside


def _may_add_to(output: Output, commit: Commit, target: Version, stores: Stores) -> bool:
    """Whether a commit that adds rows may add some with the output's key qualifier, if it has one."""
    if not output.qualifier:
        return True
    paths = [file.path for file in commit.feed or commit.added]
    if not target.lake.has_files(paths):
        return True
    return _has_rows(output, target, stores, paths, "_change_type = 'insert'" if commit.feed else "true")


def _is_empty(output: Output, target: Version, stores: Stores) -> bool:
    if not target.files or (target.rows and not output.qualifier):
        return not target.files
    return not _has_rows(output, target, stores, target.files)


def _has_rows(output: Output, target: Version, stores: Stores, files: Sequence[str], counted: str = "true") -> bool:
    """Whether those files have any that the output would replace. `counted` is a condition on a change feed's rows."""
    column, value = output.qualifier or (output.columns[0].name, None)
    columns = [each for each in target.table.columns if each.name == column]
    test = "true" if value is None else f"{aliases(target.table, columns)[0]} = {quote_text(value)}"
    with stores.session() as session:
        rows = target.scan(session, columns, files, sign=counted)
        return bool(session.count(f"FROM ({rows}) WHERE sign AND {test} LIMIT 1"))


def _oldest_first(version: Version) -> Iterator[Commit]:
    """Nothing, if the start of the log has been cleaned up."""
    found = takewhile(lambda commit: commit is not None, map(version.commit, range(version.mark[1] + 1)))
    return islice(filter(None, found), _SEARCHED_COMMITS)


def _adding_rows(commits: Iterable[Commit]) -> Iterator[Commit]:
    """Without compactions, and Weir's own updates of some columns."""
    return (c for c in commits if any(file.changes_data for file in c.added) and c.stamp.get("columns") is None)
