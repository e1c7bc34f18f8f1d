"""What each kind of output does to its target."""

import pytest

from stream_service import WeirError
from tests.support.lakeside import ACCOUNTS, accounts, delta, feed, stored, tuples

TARGET = "CREATE TABLE target (id INT PRIMARY KEY, client VARCHAR, balance INT);"
CLIENTS = "CREATE TABLE clients (id VARCHAR PRIMARY KEY, name VARCHAR, total BIGINT);"
TOTALS = "CREATE TABLE totals (PRIMARY KEY (client)) AS SELECT client, {} FROM accounts GROUP BY client"
SAME, OLD, NEW, ABSENT, ADDED = (1, "a", 1), (2, "b", 2), (2, "b", 20), (3, "c", 3), (4, "d", 4)
UPDATED = [("update_postimage", *NEW), ("update_preimage", *OLD)]


def graph(*nodes):
    return "\n  ".join(["nodes:", "rows: {input: accounts}", *nodes])


async def rejected(lake, run):
    return tuples((await lake.run_details(run.run_id)).failed_rows)


@pytest.mark.parametrize(
    ("mode", "rows", "changes", "refused"),
    [
        ("replace", [SAME, NEW, ADDED], [("delete", *ABSENT), ("insert", *ADDED), *UPDATED], []),
        ("upsert", [SAME, NEW, ABSENT, ADDED], [("insert", *ADDED), *UPDATED], []),
        ("insert", [SAME, OLD, ABSENT, ADDED], [("insert", *ADDED)], [2]),
        ("update", [SAME, NEW, ABSENT], UPDATED, [4]),
        ("delete", [ABSENT], [("delete", *SAME), ("delete", *OLD)], [4]),
    ],
)
async def test_modes(lake, file, mode, rows, changes, refused):
    await lake.deploy(sql=ACCOUNTS + TARGET)
    await lake.load("target", accounts(SAME, OLD, ABSENT))
    await lake.load("accounts", accounts(SAME, NEW, ADDED))
    await lake.deploy(file("write.yaml", graph(f"out: {{output: rows, to: target, mode: {mode}}}")))
    run = await lake.run("write")
    target = delta(lake, "target")
    assert (stored(target), feed(target)) == (rows, changes)
    assert (run.rows_read, run.rows_written, run.rows_rejected) == (3, len({c[1] for c in changes}), len(refused))
    assert [(node, row["id"]) for node, _, row in await rejected(lake, run)] == [("out", n) for n in refused]

    assert (await lake.run("write")).rows_written == 0
    assert stored(delta(lake, "target")) == rows
    assert len(await rejected(lake, run)) == len(refused)


async def test_replace_without_a_key(lake, file):
    await lake.deploy(file("names.sql", "CREATE TABLE names AS SELECT client FROM accounts"), sql=ACCOUNTS)
    for clients in ("aab", "aaab", "ab", ""):
        await lake.load("accounts", accounts(*((n, c, 0) for n, c in enumerate(clients))), mode="replace")
        await lake.run("names")
        assert stored(delta(lake, "names")) == [(client,) for client in clients]


@pytest.mark.parametrize(("deleting", "left"), [(1, [SAME]), (3, [])])
async def test_outputs_are_written_in_sequence(lake, file, deleting, left):
    outputs = [
        "put: {output: rows, to: target, mode: insert, sequence: 2}",
        f"clear: {{output: rows, to: target, mode: delete, fields: [id], sequence: {deleting}}}",
    ]
    await lake.deploy(file("write.yaml", graph(*outputs)), sql=ACCOUNTS + TARGET)
    await lake.load("accounts", accounts(SAME))
    await lake.run("write")
    assert stored(delta(lake, "target")) == left


@pytest.mark.parametrize(("when_absent", "gone"), [("{total: 0}", 0), ("{total: null}", None), ("keep", 4)])
async def test_an_update_maps_fields_and_says_what_an_absent_group_gets(lake, file, when_absent, gone):
    nodes = [
        'sums: {aggregate: rows, by: [client], values: {held: "SUM(balance)", unwritten: "COUNT(*)"}}',
        f"out: {{output: sums, to: clients, mode: update, fields: {{client: id, held: total}},"
        f" when_absent: {when_absent}}}",
    ]
    await lake.deploy(file("roll.yaml", graph(*nodes)), sql=ACCOUNTS + CLIENTS)
    await lake.load("clients", [{"id": "a", "name": "Ann"}, {"id": "b", "name": "Bo"}])
    await lake.load("accounts", accounts((1, "a", 1), (2, "a", 2), (3, "b", 4)))
    await lake.run("roll")
    assert stored(delta(lake, "clients")) == [("a", "Ann", 3), ("b", "Bo", 4)]
    await lake.load("accounts", accounts((3, "a", 4)))
    await lake.run("roll")
    assert stored(delta(lake, "clients")) == [("a", "Ann", 7), ("b", "Bo", gone)]


async def test_a_writeback_rejects_a_null_that_a_replace_fails_on(lake, file):
    strict = "CREATE TABLE {} (id INT PRIMARY KEY, client VARCHAR NOT NULL, balance INT);"
    paths = [file(f"to_{m}.yaml", graph(f"o: {{output: rows, to: t_{m}, mode: {m}}}")) for m in ("insert", "replace")]
    await lake.deploy(*paths, sql=ACCOUNTS + strict.format("t_insert") + strict.format("t_replace"))
    await lake.load("accounts", accounts(SAME, (2, None, 2)))
    ((_, reason, row),) = await rejected(lake, await lake.run("to_insert"))
    assert "NOT NULL" in reason
    assert ([row], stored(delta(lake, "t_insert"))) == (accounts((2, None, 2)), [SAME])
    with pytest.raises(WeirError, match="NOT NULL"):
        await lake.run("to_replace")
    assert await lake.query("t_replace") == []


async def test_qualified_outputs_touch_only_their_own_rows(lake, file):
    common = "to: everyone, primary_key: [id], fields: [id, balance]"
    nodes = [
        "others: {input: target}",
        f"""first: {{output: rows, {common}, key_qualifier: {{source: "it's"}}}}""",
        f"second: {{output: others, {common}, key_qualifier: source}}",
    ]
    await lake.deploy(file("both.yaml", graph(*nodes)), sql=ACCOUNTS + TARGET)
    await lake.load("accounts", accounts(SAME, OLD))
    await lake.load("target", accounts(NEW))
    assert (await lake.run("both")).rows_written == 3
    await lake.load("accounts", [{"$delete": {"id": 2}}])
    assert (await lake.run("both")).rows_written == 1
    rows = await lake.query("SELECT source, id, balance FROM everyone ORDER BY ALL")
    assert tuples(rows) == [("it's", 1, 1), ("target", 2, 20)]


async def test_an_empty_source_then_groups_that_come_move_and_go(lake, file):
    await lake.deploy(file("totals.sql", TOTALS.format("SUM(balance) AS total")), sql=ACCOUNTS)
    for rows, written, totals in [
        ([], 0, []),
        ([], 0, []),
        (accounts((1, "a", 1), (2, "a", 2), (3, "b", 4), (4, "c", 8)), 3, [("a", 3), ("b", 4), ("c", 8)]),
        (accounts((1, "a", 2), (2, "a", 1)), 0, [("a", 3), ("b", 4), ("c", 8)]),
        (accounts((3, "a", 4)), 2, [("a", 7), ("c", 8)]),
        ([{"$delete": {"id": 4}}], 1, [("a", 7)]),
    ]:
        await lake.load("accounts", rows)
        assert (await lake.run("totals")).rows_written == written
        assert tuples(await lake.query("totals")) == totals


async def test_a_definition_gains_and_reorders_columns(lake, file):
    await lake.deploy(sql=ACCOUNTS)
    await lake.load("accounts", accounts((1, "a", 1), (2, "a", 5)))
    values = {"low": ("MIN(balance)", 1), "high": ("MAX(balance)", 5), "n": ("COUNT(*)", 2)}
    for version, names in enumerate([("low", "high"), ("high", "low"), ("n", "low", "high")], 1):
        await lake.deploy(file("totals.sql", TOTALS.format(", ".join(f"{values[n][0]} AS {n}" for n in names))))
        run = await lake.run("totals")
        assert (run.mode, run.version) == ("full", version)
        assert tuples(await lake.query("totals")) == [("a", *(values[name][1] for name in names))]
    assert stored(delta(lake, "totals")) == [("a", 1, 5, 2)]


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    ("bad", "node", "said"),
    [((7, None, 1), "out", "NULL"), ((7, "a", 2), "out", "repeated"), ((7, "z", 0), "shares", "zero")],
)
async def test_a_failed_run_names_its_rows_and_writes_nothing(lake, file, is_first, bad, node, said):
    nodes = [
        "copy: {output: rows, to: target, sequence: 1}",
        'shares: {formula: rows, columns: {code: "IF(id > 0, client, NULL)", part: 10 / balance}}',
        "out: {output: shares, to: shares, primary_key: [code], fields: [code, part], sequence: 2}",
    ]
    await lake.deploy(file("split.yaml", graph(*nodes)), sql=ACCOUNTS + TARGET)
    # Equal rows under one key are one row.
    await lake.load("accounts", accounts(SAME, (2, "a", 1)))
    if not is_first:
        await lake.run("split")
    await lake.load("accounts", accounts(bad))
    with pytest.raises(WeirError, match=f"(?s)the node {node} failed.*{said}") as caught:
        await lake.run("split")
    assert tuples(await lake.query("shares")) == ([] if is_first else [("a", 10)])
    assert len(await lake.query("target")) == (0 if is_first else 2)

    run = (await lake.runs())[0]
    assert run["state"] == "failed"
    assert run["run_id"] in str(caught.value)
    details = await lake.run_details(run["run_id"])
    assert {row["node"] for row in details.failed_rows} == {node}
    assert [row["name"] for row in details.nodes if row["state"] == "failed"] == [node]

    await lake.load("accounts", accounts((7, "z", 5)))
    await lake.run("split")
    assert stored(delta(lake, "shares")) == [("a", 10), ("z", 2)]
    assert len(stored(delta(lake, "target"))) == 3
