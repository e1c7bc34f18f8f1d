"""Delta tables that another program wrote."""

import json
import os
import shutil
import time
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from stream_service import Settings, WeirError, Workspace
from tests.support.lakeside import delta, stored, tuples
from tests.support.released import as_released

DECLARED = "CREATE TABLE t (id BIGINT PRIMARY KEY, n BIGINT)"
ADOPTED = f"{DECLARED} WITH (adopt = true)"
ROWS, NEW = {"id": [1, 2], "n": [10, 20]}, [{"id": 3, "n": 30}]
DAY = 86_400


@pytest.fixture
def folder(lake):
    return lake.settings.home / "lake" / "t"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_log(folder, kind, edit):
    """Changes each action of a kind in place, into what another writer would have logged."""
    for entry in (folder / "_delta_log").glob("*.json"):
        actions = [json.loads(line) for line in entry.read_text().splitlines()]
        for action in (action[kind] for action in actions if kind in action):
            edit(action)
        entry.write_text("\n".join(map(json.dumps, actions)))


def edit_field(folder, name, **changes):
    def edit(metadata):
        schema = json.loads(metadata["schemaString"])
        next(field for field in schema["fields"] if field["name"] == name).update(changes)
        metadata["schemaString"] = json.dumps(schema)

    edit_log(folder, "metaData", edit)


def age(folder, days):
    """Moves all that has happened so far into the past."""
    for kind, field in (("commitInfo", "timestamp"), ("remove", "deletionTimestamp")):
        edit_log(folder, kind, lambda action, f=field: action.update({f: action[f] - days * DAY * 1000}))
    for path in contents(folder):
        os.utime(path, (time.time(), path.stat().st_mtime - days * DAY - 1))


async def refused_until_adopted(lake, folder):
    """Follows the message's way out."""
    before = contents(folder)
    with pytest.raises(WeirError, match=r"(?s)didn't create.*adopt = true"):
        await lake.load("t", NEW)
    assert "left alone" in (await lake.vacuum(keep="0 seconds")).notes[0]
    (row,) = (row for row in await lake.deploy(sql=ADOPTED, plan=True) if row["action"] == "adopt")
    assert "turns its change data feed on and raises its writer protocol from 2 to 4" in row["detail"]
    assert contents(folder) == before
    await lake.deploy(sql=ADOPTED)
    await lake.load("t", NEW)
    table = DeltaTable(folder)
    assert table.protocol().min_writer_version == 4
    assert table.metadata().configuration == {"delta.enableChangeDataFeed": "true"}
    assert [row["action"] for row in await lake.deploy(sql=ADOPTED)] == ["keep"]
    assert not await lake.drop("t")
    assert stored(DeltaTable(folder)) == [(1, 10), (2, 20), (3, 30)]


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("when", ["before the deploy", "after the deploy", "in place of its own", "of an adopted one"])
async def test_another_programs_table_is_only_read_until_it_is_adopted(lake, folder, when, released):
    if when in ("before the deploy", "of an adopted one"):
        write_deltalake(folder, pa.table(ROWS))
    await lake.deploy(sql=ADOPTED if when == "of an adopted one" else DECLARED)
    if when == "in place of its own":
        await lake.load("t", NEW)
    if released:
        as_released(lake)
    if when != "before the deploy":
        shutil.rmtree(folder, ignore_errors=True)
        write_deltalake(folder, pa.table(ROWS))
    assert tuples(await lake.query("t")) == [(1, 10), (2, 20)]
    await refused_until_adopted(lake, folder)


async def test_a_transform_into_one_is_refused_at_deploy(lake, folder):
    write_deltalake(folder, pa.table(ROWS))
    with pytest.raises(WeirError, match=r"(?s)sql:1:\d+: Weir didn't create.*protocol from 2 to 4"):
        await lake.deploy(sql=f"{DECLARED}; CREATE TABLE s (id BIGINT, n BIGINT); INSERT INTO t SELECT * FROM s")


async def test_another_workspaces_table_is_not_this_ones(lake, folder, tmp_path):
    async with Workspace(Settings(tmp_path / "other", lake=str(folder.parent))) as other:
        for workspace in (lake, other):
            await workspace.deploy(sql=DECLARED)
        await lake.load("t", NEW)
        with pytest.raises(WeirError, match="adopt = true"):
            await other.load("t", [], mode="replace")
        assert not await other.drop("t")
    assert stored(delta(lake, "t")) == [(3, 30)]


@pytest.mark.parametrize("before_the_deploy", [False, True])
async def test_one_that_the_released_version_has_written_goes_on_and_is_never_dropped(lake, folder, before_the_deploy):
    if not before_the_deploy:
        await lake.deploy(sql=DECLARED)
    write_deltalake(folder, pa.table(ROWS))
    await lake.deploy(sql=DECLARED)
    settings = {"delta.enableChangeDataFeed": "true", "delta.enableExpiredLogCleanup": "false"}
    DeltaTable(folder).alter.set_table_properties(settings)
    as_released(lake)
    await lake.load("t", NEW)
    assert not await lake.drop("t")
    assert len(stored(DeltaTable(folder))) == 3


@pytest.mark.parametrize("released", [False, True])
async def test_dropping_its_own_table_leaves_what_others_put_in_the_folder(lake, folder, released):
    await lake.deploy(sql=DECLARED)
    await lake.load("t", NEW)
    if released:
        as_released(lake)
    (folder / "export.parquet").write_text("theirs")
    await lake.load("t", [{"id": 3, "n": 31}])
    await lake.vacuum(keep="0 seconds")
    assert await lake.drop("t")
    assert [path.name for path in folder.iterdir()] == ["export.parquet"]
    await lake.deploy(sql=DECLARED)
    with pytest.raises(WeirError, match=r"has files such as export\.parquet"):
        await lake.load("t", NEW)


async def test_a_column_that_it_lacks_is_not_read_as_null(lake, folder):
    write_deltalake(folder, pa.table({"id": [1], "m": [1]}))
    with pytest.raises(WeirError, match="has no column n"):
        await lake.deploy(sql=DECLARED)
    assert "adds the column(s) n" in next(iter(await lake.deploy(sql=ADOPTED)))["detail"]
    shutil.rmtree(folder)
    write_deltalake(folder, pa.table({"id": [1], "renamed": [1]}))
    for query in ("t", "SELECT n FROM t"):
        with pytest.raises(WeirError, match="has no column n"):
            await lake.query(query)


@pytest.mark.parametrize(
    ("rule", "row", "said"),
    [
        (lambda folder: edit_field(folder, "n", nullable=False), {"id": 4, "s": "a"}, "non-nullable column `n`"),
        (lambda folder: DeltaTable(folder).alter.add_constraint({"plus": "n > 0"}), {"id": 1, "n": -1}, "`plus`"),
        (
            lambda folder: edit_field(folder, "s", metadata={"__CHAR_VARCHAR_TYPE_STRING": "varchar(2)"}),
            {"id": 4, "s": "abc"},
            r"s is varchar\(2\)",
        ),
        (
            lambda folder: edit_log(
                folder, "protocol", lambda p: p.update(minWriterVersion=7, writerFeatures=["identityColumns"])
            ),
            {"id": 4},
            "IdentityColumns",
        ),
    ],
    ids=["not null", "check", "length", "feature"],
)
async def test_a_rule_that_it_gains_is_kept(lake, folder, rule, row, said):
    write_deltalake(folder, pa.table({"id": [1], "n": [1], "s": ["a"], "undeclared": [1]}))
    await lake.deploy(sql=ADOPTED.replace("n BIGINT", "n BIGINT, s VARCHAR"))
    await lake.load("t", NEW)
    rule(folder)
    schema = DeltaTable(folder).schema().to_json()
    with pytest.raises(WeirError, match=said):
        await lake.load("t", [row])
    assert DeltaTable(folder).schema().to_json() == schema
    assert tuples(await lake.query("t")) == [(1, 1, "a"), (3, 30, None)]


async def test_without_a_key_the_rows_that_stay_keep_their_undeclared_columns(lake, folder):
    for ids, others in (([1, 2, None], [b"a", b"b", b"c"]), ([2, 3], [b"d", b"e"])):
        write_deltalake(folder, pa.table({"other": others, "id": ids}), mode="append")
    await lake.deploy(sql="CREATE TABLE t (id BIGINT) WITH (adopt = true)")
    loaded = await lake.load("t", [{"id": 2}, {"id": None}, {"id": 3}, {"id": 4}], mode="replace")
    assert str(loaded.written) == "1 inserted, 2 deleted"
    rest = [(b"c", None), (b"e", 3), (None, 4)]
    assert stored(DeltaTable(folder)) in ([(b"b", 2), *rest], [rest[0], (b"d", 2), *rest[1:]])


@pytest.mark.parametrize(
    ("retention", "days", "deleted"),
    [
        ("interval 365 days", 100, 0),
        ("interval 52 weeks 1 day", 400, 1),
        ("1 year", 400, 0),
        (None, 6, 0),
        (None, 8, 1),
    ],
)
async def test_vacuum_keeps_what_deltas_own_would(lake, folder, retention, days, deleted):
    write_deltalake(folder, pa.table(ROWS))
    write_deltalake(folder, pa.table({"id": [5], "n": [5]}), mode="overwrite")
    if retention:
        edit_log(
            folder, "metaData", lambda m: m.update(configuration={"delta.deletedFileRetentionDuration": retention})
        )
    (folder / "_exports").mkdir()
    pq.write_table(pa.table(ROWS), folder / "_exports" / "x.parquet")
    age(folder, days)
    await lake.deploy(sql=ADOPTED)
    before = contents(folder)
    (row,) = await lake.vacuum(keep="0 seconds")
    assert row["files_deleted"] == len(before) - len(contents(folder)) == deleted
    assert (folder / "_exports" / "x.parquet").exists()
    assert deleted or stored(DeltaTable(folder, version=0)) == [(1, 10), (2, 20)]
    assert tuples(await lake.query("t")) == [(5, 5)]


@pytest.mark.parametrize("place", ["file://{folder}", "{folder}", "file:{link}", "file://{outside}"])
async def test_absolute_paths_in_the_log(lake, folder, tmp_path, place):
    write_deltalake(folder, pa.table(ROWS))
    (tmp_path / "link").symlink_to(folder)
    if "outside" in place:
        (tmp_path / "out side").mkdir()
        shutil.move(next(folder.glob("*.parquet")), tmp_path / "out side")
    prefix = place.format(folder=folder, link=tmp_path / "link", outside=tmp_path / "out%20side")
    edit_log(folder, "add", lambda add: add.update(path=f"{prefix}/{add['path']}"))
    age(folder, 30)
    await lake.deploy(sql=f"{ADOPTED}; CREATE TABLE total AS SELECT SUM(n) AS n FROM t")
    assert [row["files_deleted"] for row in await lake.vacuum("t", keep="0 seconds")] == [0]
    await lake.run("total")
    assert tuples(await lake.query("t")) == [(1, 10), (2, 20)]
    assert await lake.query("total") == await lake.query("SELECT SUM(n) AS n FROM t") == [{"n": 30}]


async def test_sparks_int96_timestamps_reach_the_year_9999(lake, folder):
    times = [datetime(1, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, 999999, UTC)]
    rows = pa.table({"at": times, "all": [times, None]})
    write_deltalake(folder, rows)
    pq.write_table(rows, next(folder.glob("*.parquet")), use_deprecated_int96_timestamps=True, store_schema=False)
    await lake.deploy(sql='CREATE TABLE t ("at" TIMESTAMP, "all" TIMESTAMP[])')
    for query in ("t", "SELECT * FROM t ORDER BY 1"):
        assert await lake.query(query) == rows.to_pylist()
