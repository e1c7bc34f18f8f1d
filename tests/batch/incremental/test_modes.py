"""Which mode a run takes, and what it reads."""

from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from batch import compile as compiling
from stream_service import WeirError
from stream_service.runs.scheduled_run import fire

ACCOUNTS = "CREATE TABLE accounts (id INT PRIMARY KEY, client INT, balance INT, note VARCHAR);"
TOTALS = (
    "CREATE TABLE totals (PRIMARY KEY (client)) AS SELECT client, SUM(balance) AS total FROM accounts GROUP BY ALL;"
)
CLIENTS = """CREATE TABLE clients (id INT PRIMARY KEY, name VARCHAR, total BIGINT);
-- weir.mode: update
-- weir.when_absent: {total: 0}
INSERT INTO clients (id, total) SELECT client, SUM(balance) FROM accounts GROUP BY client;"""


def account(identity, client, balance, note=None):
    return {"id": identity, "client": client, "balance": balance, "note": note}


def folder(lake, table):
    return Path(lake.settings.home, "lake", table)


async def pairs(lake, table="totals", key="client"):
    return {row[key]: row["total"] for row in await lake.query(table)}


@pytest.fixture
async def rolled(lake):
    await lake.deploy(sql=ACCOUNTS + TOTALS)
    await lake.load("accounts", [account(1, 1, 10), account(2, 1, 5), account(3, 2, 7), account(4, 3, 1)])
    assert (await lake.run("totals")).reason == "this is its first run"
    return lake


async def test_a_group_that_loses_its_last_row_goes(rolled):
    await rolled.load("accounts", [account(3, 1, 7), {"$delete": {"id": 4}}])
    run = await rolled.run("totals")
    assert (run.mode, run.rows_written, await pairs(rolled)) == ("incremental", 3, {1: 22})


async def test_a_skipped_run_opens_no_data_file(rolled):
    await rolled.load("accounts", [account(1, 1, 10, "only a note")])
    for file in folder(rolled, "").rglob("*.parquet"):
        file.write_bytes(b"")
    run = await rolled.run("totals")
    assert (run.mode, run.rows_read, run.bytes_read, run.bytes_written) == ("skipped", 0, 0, 0)


async def test_changes_that_cancel_out_are_skipped(rolled):
    await rolled.load("accounts", [account(1, 1, 99)])
    await rolled.load("accounts", [account(1, 1, 10)])
    run = await rolled.run("totals")
    assert (run.mode, run.rows_read) == ("skipped", 4)


async def test_an_empty_start_and_a_run_with_nothing_to_write(lake):
    await lake.deploy(sql=ACCOUNTS + TOTALS)
    modes = [(await lake.run("totals")).mode]
    for rows in ([account(1, 1, 2), account(2, 1, 3)], [account(1, 1, 1), account(2, 1, 4)], [], [account(2, 1, 6)]):
        await lake.load("accounts", rows)
        modes.append(((run := await lake.run("totals")).mode, run.rows_written))
    assert modes == ["full", ("incremental", 1), ("incremental", 0), ("skipped", 0), ("incremental", 1)]
    assert await pairs(lake) == {1: 7}


async def test_an_edit_or_a_flag_makes_it_full(rolled):
    assert (await rolled.run("totals", full=True)).mode == "full"
    await rolled.deploy(sql=TOTALS.replace("SELECT client,", "SELECT COUNT(*) AS n, client,"))
    assert (await rolled.run("totals")).reason == "the definition has changed"
    assert (await rolled.query("totals"))[0] == {"n": 2, "client": 1, "total": 15}


async def test_a_variable_makes_it_full(lake, tmp_path):
    (tmp_path / "rich.yaml").write_text(
        "variables: {least: {type: INT, default: 5}}\n"
        "nodes: {a: {input: accounts}, f: {filter: a, where: balance > $least}, o: {output: f, to: rich}}"
    )
    await lake.deploy(tmp_path / "rich.yaml", sql=ACCOUNTS)
    runs = [await lake.run("rich", variables=given) for given in ({}, {"least": 6}, {"least": 6}, {})]
    assert [run.mode for run in runs] == ["full", "full", "skipped", "full"]


@pytest.mark.parametrize(("clock", "same_day"), [("TODAY()", "skipped"), ("NOW()", "full")])
async def test_the_clock_is_an_input(lake, monkeypatch, clock, same_day):
    await lake.deploy(sql=f"{ACCOUNTS} CREATE TABLE dated AS SELECT id, CAST({clock} AS DATE) AS day FROM accounts")
    await lake.load("accounts", [account(1, 1, 1)])
    modes = []
    for hours in (1, 2, 25):
        now = datetime(2031, 3, 5, tzinfo=UTC) + timedelta(hours=hours)
        monkeypatch.setattr(compiling, "datetime", type("Clock", (), {"now": lambda _, now=now: now}))
        modes.append((await lake.run("dated")).mode)
    assert (modes, await lake.query("dated")) == (["full", same_day, "full"], [{"id": 1, "day": date(2031, 3, 6)}])


async def test_an_update_follows_its_target_too(lake):
    await lake.deploy(sql=ACCOUNTS + CLIENTS)
    await lake.load("accounts", [account(1, 1, 10), account(2, 2, 20)])
    await lake.load("clients", [{"id": 1}])
    assert (await lake.run("clients")).rows_rejected == 1
    await lake.load("clients", [{"id": 1, "name": "renamed"}])
    assert (await lake.run("clients")).mode == "skipped"
    await lake.load("clients", [{"id": 2}, {"id": 3}])
    await lake.load("accounts", [{"$delete": {"id": 1}}])
    assert ((await lake.run("clients")).mode, await pairs(lake, "clients", "id")) == (
        "incremental",
        {1: 0, 2: 20, 3: 0},
    )


@pytest.mark.parametrize(
    ("value", "second", "note"), [("'seen'", "skipped", "seen"), ("note || '!'", "incremental", "a!!")]
)
async def test_a_transform_updates_a_table_that_it_reads(lake, value, second, note):
    await lake.deploy(
        sql=f"{ACCOUNTS}\n-- weir.mode: update\nINSERT INTO accounts (id, note) SELECT id, {value} FROM accounts"
    )
    await lake.load("accounts", [account(1, 1, 1, "a")])
    assert [(await lake.run("accounts")).mode for _ in "12"] == ["full", second]
    assert (await lake.query("accounts"))[0]["note"] == note


async def test_a_failure_leaves_target_and_cursor_as_they_were(lake):
    await lake.deploy(
        sql=f"{ACCOUNTS} CREATE TABLE t (PRIMARY KEY (k)) AS SELECT id % 10 AS k, 60 // balance AS total FROM accounts"
    )
    await lake.load("accounts", [account(1, 1, 1)])
    await lake.run("t")
    for bad, word in ((account(11, 1, 2), "repeated"), (account(11, 1, 0), "zero")):
        await lake.load("accounts", [bad, account(2, 1, 3)])
        with pytest.raises(WeirError, match=f"(?s)the node t failed.*{word}"):
            await lake.run("t")
        assert await pairs(lake, "t", "k") == {1: 60}
    await lake.load("accounts", [{"$delete": {"id": 11}}])
    assert ((await lake.run("t")).mode, await pairs(lake, "t", "k")) == ("incremental", {1: 60, 2: 20})


async def test_a_target_without_a_key_is_appended_to_until_a_row_must_go(lake):
    await lake.deploy(sql=f"{ACCOUNTS} CREATE TABLE t AS SELECT balance FROM accounts WHERE balance > 0")
    seen = []
    for rows in ([account(1, 1, 5)], [account(2, 1, 5), account(3, 1, 6)], [account(1, 1, 0)]):
        await lake.load("accounts", rows)
        seen.append(((await lake.run("t")).mode, sorted(row["balance"] for row in await lake.query("t"))))
    assert seen == [("full", [5]), ("incremental", [5, 5, 6]), ("full", [5, 6])]


async def test_outputs_that_enable_each_other_run_together(lake, tmp_path):
    (tmp_path / "both.yaml").write_text("""nodes:
      a: {input: accounts}
      n: {input: names}
      rows: {output: a, to: clients, mode: upsert, fields: {id: id, balance: total}}
      names: {output: n, to: clients, mode: update}""")
    await lake.deploy(
        tmp_path / "both.yaml", sql=f"{ACCOUNTS} {CLIENTS.splitlines()[0]} CREATE TABLE names (id INT, name VARCHAR)"
    )
    await lake.load("names", [{"id": 1, "name": "early"}])
    await lake.run("both")
    await lake.load("accounts", [account(1, 1, 5)])
    assert [(await lake.run("both")).mode for _ in "12"] == ["full", "skipped"]
    assert await lake.query("clients") == [{"id": 1, "name": "early", "total": 5}]


async def test_another_writers_changes_and_vacuum(rolled):
    path = folder(rolled, "accounts")
    DeltaTable(path).update({"balance": "balance + 1"}, predicate="client = 1")
    assert ((await rolled.run("totals")).mode, await pairs(rolled)) == ("incremental", {1: 17, 2: 7, 3: 1})
    write_deltalake(path, (await rolled.query("accounts")).table.filter(pa.compute.field("id") > 1), mode="overwrite")
    assert ((await rolled.run("totals")).mode, await pairs(rolled)) == ("incremental", {1: 6, 2: 7, 3: 1})
    await rolled.load("accounts", [account(2, 1, 0)])
    DeltaTable(path).vacuum(0, dry_run=False, enforce_retention_duration=False)
    run = await rolled.run("totals")
    assert (run.mode, run.reason, (await pairs(rolled))[1]) == ("full", "old versions of accounts were vacuumed", 0)


async def test_vacuum_keeps_what_a_transform_needs(rolled):
    for balance in (1, 2, 3):
        await rolled.load("accounts", [account(1, 1, balance)])
    assert (await rolled.vacuum("accounts"))[0]["files_deleted"] == 0
    held = (await rolled.vacuum("accounts", keep="0 seconds"))[0]
    assert (held["files_deleted"], held["kept_for"]) == (0, "totals")
    assert (await rolled.run("totals")).mode == "incremental"
    await rolled.vacuum(keep="0 seconds")
    table = DeltaTable(folder(rolled, "accounts"))
    assert sorted(map(str, folder(rolled, "accounts").glob("*.parquet"))) == sorted(table.file_uris())
    await rolled.load("accounts", [account(2, 1, 0)])
    assert ((await rolled.run("totals")).mode, await pairs(rolled)) == ("incremental", {1: 3, 2: 7, 3: 1})


async def test_small_files_are_merged_without_a_trace_in_the_feed(rolled):
    for identity in range(10, 42):
        await rolled.load("accounts", [account(identity, 4, 1)])
    assert len(DeltaTable(folder(rolled, "accounts")).file_uris()) == 2
    run = await rolled.run("totals")
    assert (run.mode, run.rows_written, (await pairs(rolled))[4]) == ("incremental", 1, 32)


async def test_on_a_large_table_it_reads_one_day_and_gives_up_on_a_wide_change(lake):
    def days(first, count):
        hours = range(first * 5_000, (first + count) * 5_000)
        seen = pa.array([n * 86_400 * 200 for n in hours], pa.timestamp("us", "UTC"))
        return pa.table({"seen": seen, "n": pa.array([1] * len(seen), pa.int32())})

    path = folder(lake, "events")
    write_deltalake(path, days(0, 30))
    await lake.deploy(sql="""CREATE TABLE events (seen TIMESTAMP, n INT);
        CREATE TABLE daily (PRIMARY KEY (id)) AS SELECT COMPOSITE_KEY('all', day) AS id, total
        FROM (SELECT CAST(seen AS DATE) AS day, SUM(n) AS total FROM events GROUP BY day)""")  # fmt: skip
    first = await lake.run("daily")
    write_deltalake(path, days(30, 1), mode="append")
    estimate, run = await lake.explain("daily"), await lake.run("daily")
    assert (estimate.mode, estimate.rows_read) == (run.mode, run.rows_read) == ("incremental", 10_000)
    assert run.bytes_read < first.bytes_read / 10
    assert (await pairs(lake, "daily", "id"))["all|1970-01-31"] == 5_000
    write_deltalake(path, days(0, 30).take(list(range(0, 150_000, 1_000))), mode="append")
    assert "30 keys can differ" in (await lake.run("daily")).reason
    write_deltalake(path, days(31, 9), mode="append")
    assert "the change feed has 45,000 rows" in (await lake.run("daily")).reason
    (costs,), runs = await lake.costs(), await lake.runs()
    assert (costs["runs"], costs["rows_written"]) == (4, 30 + 1 + 30 + 9)
    assert costs["bytes_read"] == sum(run["bytes_read"] for run in runs) > 0


async def test_upstream_runs_in_dependency_order(lake):
    await lake.deploy(
        sql=f"{ACCOUNTS}{TOTALS} CREATE TABLE best AS SELECT MAX(total) AS total FROM totals;"
        "CREATE TABLE other AS SELECT id FROM accounts"
    )
    await lake.load("accounts", [account(1, 1, 2), account(2, 1, 3)])
    await lake.run("best", upstream=True)
    assert ([run["transform"] for run in await lake.runs()], await lake.query("best")) == (
        ["best", "totals"],
        [{"total": 5}],
    )


async def test_a_target_that_was_dropped_is_filled_again(rolled):
    await rolled.delete("totals")
    await rolled.drop("totals")
    await rolled.deploy(sql=TOTALS)
    assert ((await rolled.run("totals")).mode, await pairs(rolled)) == ("full", {1: 15, 2: 7, 3: 1})


async def test_an_insert_without_a_key_adds_only_the_rows_that_the_target_lacks(lake):
    insert = "-- weir.mode: insert\nINSERT INTO log SELECT client FROM accounts"
    await lake.deploy(sql=f"{ACCOUNTS} CREATE TABLE log (client INT);\n{insert}")
    for rows in ([account(1, 7, 0)], [account(2, 7, 0), account(3, 8, 0)], [{"$delete": {"id": 3}}]):
        await lake.load("accounts", rows)
        await lake.run("log")
    assert sorted(row["client"] for row in await lake.query("log")) == [7, 7, 8]


async def test_an_output_sees_what_a_later_one_wrote_in_the_last_run(lake):
    graph = """
nodes:
  all: {input: accounts}
  named: {output: all, to: clients, mode: update, fields: {id: id, note: name}, sequence: 1}
  added: {output: all, to: clients, mode: upsert, fields: {id: id}, sequence: 2}
"""
    await lake.deploy(
        sql=f"{ACCOUNTS} CREATE TABLE clients (id INT PRIMARY KEY, name VARCHAR)", files={"g.yaml": graph}
    )
    await lake.load("accounts", [account(1, 1, 1, "x")])
    assert [(await lake.run("g")).mode for _ in range(3)] == ["full", "full", "skipped"]
    assert await lake.query("clients") == [{"id": 1, "name": "x"}]


async def test_vacuum_keeps_what_follows_a_run_over_a_table_that_was_never_written(lake):
    await lake.deploy(sql=ACCOUNTS + TOTALS)
    await lake.run("totals")
    for balance in (1, 2, 3):
        await lake.load("accounts", [account(1, 1, balance)])
    await lake.vacuum(keep="0 seconds")
    assert ((await lake.run("totals")).mode, await pairs(lake)) == ("incremental", {1: 3})


async def test_on_change_notices_a_table_that_another_program_creates_with_rows(lake):
    await lake.deploy(sql=f"{ACCOUNTS}\n-- weir.schedule: on_change\n{TOTALS}")
    assert await fire("totals", lake.settings)
    schema = pa.schema([("id", pa.int32()), ("client", pa.int32()), ("balance", pa.int32()), ("note", pa.string())])
    write_deltalake(folder(lake, "accounts"), pa.Table.from_pylist([account(1, 1, 4)], schema))
    assert await fire("totals", lake.settings)
    assert (await fire("totals", lake.settings), await pairs(lake)) == (None, {1: 4})
