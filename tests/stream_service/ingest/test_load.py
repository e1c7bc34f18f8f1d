"""`weir load`: files, modes and refusals."""

import gzip
import io
import json
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_service import File, WeirError
from tests.support.lakeside import ACCOUNTS, accounts, delta, feed, stored, tuples

TWO = [(1, "ann", 10), (2, "b,o", None)]
LOG = "CREATE TABLE log (n INT)"


def parquet(rows, most=None):
    pq.write_table(pa.Table.from_pylist(rows)[:most], buffer := io.BytesIO())
    return buffer.getvalue()


FORMS = {
    "csv": b'balance,id,client\n10,1,ann\n,2,"b,o"\n',
    "jsonl": "\n".join(map(json.dumps, accounts(*TWO))).encode(),
    "json": json.dumps(accounts(*TWO), indent=2).encode(),
    "parquet": parquet(accounts(*TWO)),
}


@pytest.mark.parametrize("form", FORMS)
async def test_every_form_of_file(lake, file, form):
    await lake.deploy(sql=ACCOUNTS)
    await lake.load("accounts", file(f"rows.{form}", FORMS[form]))
    await lake.load("inferred", file(f"rows.{form}.gz", gzip.compress(FORMS[form])), create=True, key=["ID"])
    assert stored(delta(lake, "accounts")) == TWO
    assert await lake.query("inferred") == accounts(*TWO)


async def test_modes_with_a_key_write_only_what_differs(lake):
    await lake.deploy(sql=ACCOUNTS)
    await lake.load("accounts", accounts((1, "a", 1), (2, "b", 2), (2, "b", 2), (3, "c", 3)))
    loaded = await lake.load("accounts", [*accounts((1, "a", 1), (2, None, 5), (4, "d", 4)), {"$delete": {"id": 3}}])
    assert str(loaded.written) == "1 inserted, 1 updated, 1 deleted"
    assert feed(delta(lake, "accounts")) == [
        ("delete", 3, "c", 3),
        ("insert", 4, "d", 4),
        ("update_postimage", 2, None, 5),
        ("update_preimage", 2, "b", 2),
    ]
    await lake.load("accounts", accounts((1, "a", 1), (5, "e", 5)), mode="append")
    assert feed(delta(lake, "accounts")) == [("insert", 5, "e", 5)]
    await lake.load("accounts", accounts((1, "a", 1), (5, "e", 5)), mode="replace")
    assert feed(delta(lake, "accounts")) == [("delete", 2, None, 5), ("delete", 4, "d", 4)]

    version = delta(lake, "accounts").version()
    for rows in ([], accounts((1, "a", 1)), [{"$delete": {"id": 9}}]):
        assert str((await lake.load("accounts", rows)).written) == "no changes"
    assert delta(lake, "accounts").version() == version
    await lake.load("accounts", [], mode="replace")
    assert stored(delta(lake, "accounts")) == list(await lake.query("accounts")) == []


async def test_modes_without_a_key(lake):
    await lake.deploy(sql=LOG)
    rows = [{"n": 1}, {"n": 1}, {"n": 2}]
    assert not (await lake.load("log", rows)).notes
    assert not (await lake.load("log", [{"n": 3}])).notes
    assert "twice" in (await lake.load("log", rows)).notes[0]
    assert stored(delta(lake, "log")) == [(1,), (1,), (1,), (1,), (2,), (2,), (3,)]
    for numbers in ([1, 1, 3], [1, 1, 1, 3], [1, 3], []):
        await lake.load("log", [{"n": n} for n in numbers], mode="replace")
        assert stored(delta(lake, "log")) == [(n,) for n in numbers]


async def test_the_warning_of_a_second_append_is_true(lake):
    await lake.deploy(sql=LOG)
    await lake.load("log", [{"n": 1}])
    await lake.load("log", [{"n": 2}], mode="replace")
    assert not (await lake.load("log", [{"n": 1}])).notes
    assert "twice" in (await lake.load("log", [{"n": 2}])).notes[0]


@pytest.mark.parametrize(
    ("last", "mode", "said"),
    [
        ('{"id": 3, "balance": 1.5}', None, r"rows.jsonl:2: .*balance"),
        ('{"id": 3', None, "rows.jsonl:2: "),
        ('{"client": "x"}', "replace", "rows.jsonl:2: .*id"),
        ('{"id": 7, "client": "y"}', None, "rows.jsonl:2: the key 7 is repeated, and differs from line 1"),
        ('{"$delete": {"id": 7}}', None, "the key 7 is repeated"),
        ('{"$delete": {"client": "ann"}}', None, "rows.jsonl:2: .*id"),
        ('{"$delete": {"id": 1}}', "replace", "only in upsert mode"),
        ('{"id": 1, "client": "other"}', "append", "another row with this key"),
    ],
)
async def test_one_bad_row_stops_the_whole_load(lake, file, last, mode, said):
    await lake.deploy(sql=ACCOUNTS)
    await lake.load("accounts", accounts(*TWO))
    with pytest.raises(WeirError, match=said):
        await lake.load("accounts", file("rows.jsonl", '{"id": 7, "client": "x"}\n' + last), mode=mode)
    assert stored(delta(lake, "accounts")) == TWO


async def test_a_bad_row_after_the_first_chunk_stops_it_too(lake, file):
    await lake.deploy(sql=LOG)
    with pytest.raises(WeirError, match=r"many\.csv:25002: "):
        await lake.load("log", file("many.csv", "n\n" + "1\n" * 25_000 + "x\n"))
    assert await lake.query("log") == []


async def test_a_delete_needs_only_the_key(lake):
    await lake.deploy(sql="CREATE TABLE t (a INT, b DATE, c INT NOT NULL, PRIMARY KEY (a, b))")
    await lake.load("t", [{"a": a, "b": "2024-01-01", "c": 0} for a in (1, 2)])
    await lake.load("t", [{"$delete": {"a": 1, "b": "2024-01-01"}}] * 2)
    assert stored(delta(lake, "t")) == [(2, date(2024, 1, 1), 0)]


async def test_a_load_says_which_columns_the_file_lacks(lake, file):
    await lake.deploy(sql=ACCOUNTS)
    await lake.load("accounts", accounts(*TWO))
    loaded = await lake.load("accounts", file("typo.csv", "id,client,balanse\n1,ann,11\n"))
    assert stored(delta(lake, "accounts"))[0] == TWO[0]
    assert "balance" in loaded.notes[0]


async def test_columns_that_a_transform_updates_are_left_alone(lake, file):
    update = "-- weir.mode: update\nINSERT INTO accounts (id, balance) SELECT n, n * 100 FROM log"
    await lake.deploy(file("fill.sql", update), sql=ACCOUNTS + LOG)
    await lake.load("accounts", accounts((1, "a", None), (2, "b", None)))
    await lake.load("log", [{"n": 1}, {"n": 2}])
    await lake.run("fill")
    loaded = await lake.load("accounts", accounts((1, "new", 7), (2, "b", None), (3, "c", 8)), mode="replace")
    assert stored(delta(lake, "accounts")) == [(1, "new", 100), (2, "b", 200), (3, "c", 8)]
    assert "keep their balance" in loaded.notes[0]


async def test_refusals(lake, file):
    await lake.deploy(file("copy.sql", "CREATE TABLE copied AS SELECT n FROM log"), sql=LOG)
    for table, rows, options, said in [
        ("copied", [{"n": 1}], {}, "one writer"),
        ("lgo", [{"n": 1}], {}, "Did you mean log"),
        ("log", [{"n": 1}], {"mode": "upsert"}, "has none"),
        ("log", [{"n": 1}], {"mode": "merge"}, "append, upsert or replace"),
        ("log", [{"$delete": {"n": 1}}], {}, "no key to delete by"),
        ("log", [{"m": 1}], {}, "no row has a value"),
        ("log", file("log.csv", "n\n1\n"), {"create": True}, "exists already"),
    ]:
        with pytest.raises(WeirError, match=said):
            await lake.load(table, rows, **options)
    assert await lake.query("log") == []


async def test_a_key_without_create_is_refused(lake):
    await lake.deploy(sql=LOG)
    with pytest.raises(WeirError, match="create"):
        await lake.load("log", [{"n": 1}], key=["n"])


async def test_create_names_the_cell_that_makes_numbers_text(lake, file):
    loaded = await lake.load("t", file("t.csv", "cost,zip\n1.5,10001\n#DIV/0!,01234\n2,90210\n"), create=True)
    (note,) = loaded.notes
    assert "t.csv:3: '#DIV/0!' makes cost a VARCHAR" in note


async def test_create_quotes_reserved_words(lake, file):
    loaded = await lake.load("t", file("t.csv", "select,any,case,map,not,with,from\n1,2,3,4,5,6,7\n"), create=True)
    assert [row["action"] for row in await lake.deploy(sql=loaded.definition)] == ["keep"]


async def test_create_prints_a_definition_that_deploys(lake, file):
    path = file("f.csv", "Order ID,zip,day,cost,paid\n1,01234,2024-01-31,1.50,NA\n2,90210,2024-02-01,NA,true\n")
    loaded = await lake.load("Orders", File(path, null="NA"), create=True, key=["order_id"])
    assert tuples(await lake.query("orders")) == [
        (1, "01234", date(2024, 1, 31), Decimal("1.5"), None),
        (2, "90210", date(2024, 2, 1), None, True),
    ]
    assert [row["action"] for row in await lake.deploy(sql=loaded.definition)] == ["keep"]


@pytest.mark.parametrize(
    ("text", "key", "said"),
    [
        ("a,b\n1,x\n1,y\n", ["a"], "repeated"),
        ("a,b\n1,x\n,y\n", ["a"], "NULL"),
        ("a,b\n1,x\n", ["c"], "no column c"),
        ("a,b\n1,x\nNA,y\n", [], "--null"),
        ("a,b\n", [], "no rows"),
    ],
)
async def test_a_failed_create_leaves_nothing(lake, file, text, key, said):
    with pytest.raises(WeirError, match=said):
        await lake.load("t", file("t.csv", text), create=True, key=key)
    assert await lake.list() == []
    assert not (lake.settings.home / "lake" / "t").exists()


async def test_an_empty_file_replaces_nothing(lake, file):
    await lake.deploy(sql=ACCOUNTS)
    await lake.load("accounts", accounts((1, "a", 1)))
    with pytest.raises(WeirError, match="would delete every row"):
        await lake.load("accounts", file("export.csv", ""), mode="replace")
    assert (await lake.load("accounts", file("none.json", "[]"), mode="replace")).written.deleted == 1


async def test_every_line_that_is_skipped_is_counted(lake, cli, file):
    path = file("t.csv", "Prices\nMarch\n\nid,price\n1,2\n,\nid,price\n3,4\n")
    counts = "t.csv: 2 title lines, 2 empty rows, 1 repeated header."
    assert counts in (await cli("load", "t", path.name, "--create")).err
    assert counts in (await cli("load", "t", path.name, "--mode", "replace")).err
    assert tuples(await lake.query("SELECT * FROM t ORDER BY id")) == [(1, 2), (3, 4)]
    for sql in ("CREATE TABLE u AS SELECT id FROM t", "CREATE STREAM s (id INT); CREATE STREAM u AS SELECT id FROM s"):
        preview = await lake.preview(sql=sql, inputs={sql[-1]: path})
        assert preview.rows.notes[0].endswith(counts)


@pytest.mark.broker
async def test_publishing_counts_them_too(idle, file):
    await idle.deploy(sql="CREATE STREAM s (id INT, price INT)")
    notes = []
    assert await idle.publish("s", file("t.csv", "Prices\nid,cost\n1,2\n"), note=notes.append) == 1
    assert [note.partition("t.csv")[2] for note in notes] == [
        " has no column price: its records get NULL.",
        ": 1 title line.",
    ]


async def test_a_quoted_pair_of_numbers_stays_text_unless_it_is_declared(lake, file):
    path = file("t.csv", 'id,v\n1,2\n2,"2,2"\n3,0\n4,"2,4"\n')
    (note,) = (await lake.load("t", path, create=True, key=["id"])).notes
    assert "t.csv:3: '2,2' could be a list or the number 2.2" in note
    assert [row["v"] for row in await lake.query("t")] == ["2", "2,2", "0", "2,4"]
    await lake.deploy(sql="CREATE TABLE u (id INT PRIMARY KEY, v DECIMAL(3,1))")
    await lake.load("u", path)
    assert [str(row["v"]) for row in await lake.query("u")] == ["2.0", "2.2", "0.0", "2.4"]


@pytest.mark.parametrize(
    ("separator", "pair", "said"),
    [
        (",", "2,2", "v is a VARCHAR"),
        ("\t", "2.2", "v is read as numbers"),
        ("|", "2.2", "as numbers"),
        (";", "2.2", ""),
    ],
)
async def test_another_columns_decimal_commas_do_not_settle_a_pair(lake, file, separator, pair, said):
    path = file("t.csv", 'v price\n"2,2" "1,05"\n0 "3,1"\n'.replace(" ", separator))
    notes = (await lake.load("t", path, create=True)).notes
    assert [said in note for note in notes] == [True] * bool(said)
    (row,) = await lake.query("SELECT * FROM t WHERE price < 2")
    assert (str(row["v"]), str(row["price"])) == (pair, "1.05")


@pytest.mark.parametrize("form", ["csv", "parquet"])
async def test_a_repeated_name_gets_a_suffix(lake, file, form):
    path = file(f"t.{form}", "a,a_2,A,a\n1,2,3,4\n")
    if form == "parquet":
        pq.write_table(pa.table([[1], [2], [3], [4]], names=["a", "a_2", "A", "a"]), path)
    loaded = await lake.load("t", path, create=True)
    assert [note.partition(" so ")[2] for note in loaded.notes] == ["its column 3 is A_3.", "its column 4 is a_4."]
    await lake.load("t", path)
    assert await lake.query("t") == [{"a": 1, "a_2": 2, "A_3": 3, "a_4": 4}] * 2


async def test_a_parquet_footer_that_counts_no_rows(lake, file):
    path = file("t.parquet", b"")
    pq.write_table(pa.table({"n": range(6)}), path, row_group_size=4)
    # In Thrift's compact form: the field num_rows, the number 6, and the start of the row groups.
    before, _, after = path.read_bytes().rpartition(b"\x16\x0c\x19")
    path.write_bytes(before + b"\x16\x00\x19" + after)
    assert pq.read_metadata(path).num_rows == 0
    await lake.load("t", path, create=True, key=["n"])
    assert tuples(await lake.query("t")) == [(n,) for n in range(6)]


@pytest.mark.parametrize("content", [b"\r\n", b"\xef\xbb\xbf", gzip.compress(b"")], ids=["newline", "mark", "gzip"])
async def test_a_blank_file_empties_no_table(lake, file, content):
    await lake.load("t", file("t.csv", "n\n1\n"), create=True)
    with pytest.raises(WeirError, match="is empty"):
        await lake.load("t", file("export", content), mode="replace")
    assert tuples(await lake.query("t")) == [(1,)]


@pytest.mark.parametrize(
    "content",
    ["n\n", "Prices\n\nn\n\n", parquet([{"n": 1}], most=0)],
    ids=["header", "title and header", "parquet"],
)
async def test_a_file_with_columns_and_no_rows_empties_no_table(lake, cli, file, content):
    await lake.load("t", file("t.csv", "n\n1\n"), create=True)
    replace = ("load", "t", file("export", content).name, "--mode", "replace")
    refused = await cli(*replace)
    assert (refused.code, "load a file that holds []" in refused.err) == (1, True)
    assert tuples(await lake.query("t")) == [(1,)]
    await lake.load("t", file("none", "[]"), mode="replace")
    assert ((await cli(*replace)).code, tuples(await lake.query("t"))) == (0, [])
