"""A write to PostgreSQL touches only the rows that differ, and blames on a row only its own failure."""

import asyncio
import os
import sqlite3
from contextlib import closing

import pytest

from stream_service import WeirError
from tests.support.lakeside import COLUMNS, accounts, refusals
from tests.support.waiting import until

UPPER = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"
TREE = "id INT PRIMARY KEY, client VARCHAR UNIQUE, balance INT REFERENCES sales.t ON DELETE CASCADE"


async def write(lake, rows):
    await lake.load("source", rows, mode="replace")
    return await lake.run("write")


def named(*names):
    return [{"name": name} for name in names]


async def test_one_row_leaves_a_table_without_a_key(lake, crm, writeback):
    await writeback("replace", "id INT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name TEXT, note TEXT", "name VARCHAR")
    crm("""INSERT INTO sales.t (name, note) VALUES ('a', 'one'), ('b', ''), (NULL, 'three'), ('c', 'four'), ('c', '');
        CREATE TABLE sales.child (id INT REFERENCES sales.t ON DELETE CASCADE);
        INSERT INTO sales.child SELECT id FROM sales.t""")
    run = await write(lake, named("a", None, "c", "d"))
    assert run.nodes[-1].detail == "target: 1 inserted, 2 deleted"
    kept = [(1, "a", "one"), (3, None, "three"), (4, "c", "four")]
    assert crm("SELECT * FROM sales.t ORDER BY id") == [*kept, (6, "d", None)]
    assert crm("SELECT id FROM sales.child ORDER BY id") == [(1,), (3,), (4,)]


@pytest.mark.parametrize("partitioned", [False, True])
async def test_some_equal_rows_leave_a_table_that_has_no_key_at_all(lake, crm, writeback, partitioned):
    columns = "name TEXT, j JSON, n INT"
    if partitioned:
        # Rows in two partitions have the same ctid.
        columns += ") PARTITION BY LIST (n); CREATE TABLE sales.rest PARTITION OF sales.t DEFAULT;"
        columns += "CREATE TABLE sales.first PARTITION OF sales.t FOR VALUES IN (1"
    await writeback("replace", columns, "name VARCHAR, j JSON")
    crm("INSERT INTO sales.t SELECT CASE WHEN n < 4 THEN 'a' ELSE 'b' END, '[1]', n FROM generate_series(1, 5) n")
    before = crm("SELECT n, xmin::text FROM sales.t")
    await write(lake, [{"name": name, "j": [1]} for name in "aab"])
    assert crm("SELECT name FROM sales.t ORDER BY 1") == [("a",), ("a",), ("b",)]
    assert set(crm("SELECT n, xmin::text FROM sales.t")) < set(before)


async def test_a_row_without_a_key_leaves_with_rights_to_its_columns_alone(lake, crm, writeback):
    await writeback("replace", "name TEXT, secret INT", "name VARCHAR", rights="SELECT (name), DELETE")
    crm("INSERT INTO sales.t VALUES ('a', 1), ('b', 2)")
    await write(lake, named("a"))
    assert crm("SELECT * FROM sales.t") == [("a", 1)]


async def test_a_row_leaves_a_table_in_another_kind_of_database(lake, file, tmp_path, monkeypatch):
    monkeypatch.setenv("WEIR_CONNECTION_LITE", f"sqlite:///{tmp_path}/lite.db")
    with closing(sqlite3.connect(tmp_path / "lite.db")) as lite:
        lite.executescript("""CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT);
            INSERT INTO t (name) VALUES ('a'), ('b'), ('b'), (NULL), ('-')""")
        tables = "CREATE TABLE source (name VARCHAR); CREATE TABLE t (name VARCHAR) WITH (connection = 'lite')"
        await lake.deploy(file("write.sql", "-- weir.mode: replace\nINSERT INTO t SELECT * FROM source"), sql=tables)
        await write(lake, named("b", "-"))
        assert lite.execute("SELECT * FROM t").fetchall() == [(2, "b"), (5, "-")]


@pytest.mark.parametrize(
    ("theirs", "stored", "given"),
    [("UUID", UPPER.lower(), UPPER), ("CHAR(4)", "ab", "ab "), ("CITEXT", "Ann", "ANN"), ("NUMERIC", "1.0", "1.00")],
)
async def test_a_key_in_another_spelling_finds_its_row(lake, crm, writeback, theirs, stored, given):
    crm("CREATE EXTENSION IF NOT EXISTS citext")
    await writeback("replace", f"k {theirs} PRIMARY KEY, n INT, note TEXT", "k VARCHAR PRIMARY KEY, n INT")
    crm(f"INSERT INTO sales.t VALUES ('{stored}', 1, 'kept')")
    assert (await write(lake, [{"k": given, "n": 2}])).nodes[-1].detail == "target: 1 updated"
    assert crm("SELECT k::text, n, note FROM sales.t") == [(stored, 2, "kept")]


async def test_two_spellings_of_one_key_are_a_repeated_key(lake, writeback):
    await writeback("upsert", "k UUID, n INT", "k VARCHAR PRIMARY KEY, n INT")
    with pytest.raises(WeirError, match="the key is repeated"):
        await write(lake, [{"k": UPPER, "n": 1}, {"k": UPPER.lower(), "n": 2}])


# Their type, ours, our value, and the text that PostgreSQL makes of it.
RESPELLED = [
    ("UUID", "VARCHAR", UPPER, UPPER.lower()),
    ("UUID[]", "VARCHAR[]", [UPPER, None], f"{{{UPPER.lower()},NULL}}"),
    ("NUMERIC(5,1)", "DECIMAL(9,3)", "1.250", "1.3"),
    ("INT", "DECIMAL(9,3)", "2.500", "3"),
    ("INT", "DOUBLE", 2.5, "2"),
    ("REAL", "DOUBLE", 0.123456789012, "0.12345679"),
    ("TIMESTAMP(0)", "TIMESTAMP", "2031-03-05T01:30:00.6Z", "2031-03-05 01:30:01"),
    ("DATE", "TIMESTAMP", "2031-03-05T23:30:00Z", "2031-03-05"),
    ("JSONB", "JSON", {"bb": 1, "a": 2}, '{"a": 2, "bb": 1}'),
    ("JSONB", "VARCHAR", "[1,2]", "[1, 2]"),
    ("INTERVAL", "VARCHAR", "90 minutes", "01:30:00"),
    ("VARCHAR(2)", "VARCHAR", "ab   ", "ab"),
]


@pytest.mark.parametrize(("mode", "key"), [("upsert", "PRIMARY KEY"), ("insert", ""), ("replace", "")])
async def test_values_are_compared_as_the_database_stores_them(lake, crm, writeback, mode, key):
    names = [f"c{number}" for number in range(len(RESPELLED))]
    theirs, ours, values, texts = zip(*RESPELLED, strict=True)
    declared = (", ".join(map(" ".join, zip(names, types, strict=True))) for types in (theirs, ours))
    await writeback(mode, *(f"id INT {key}, {columns}" for columns in declared))
    assert (await write(lake, [{"id": 1, **dict(zip(names, values, strict=True))}, {"id": 2}])).rows_written == 2
    again = await lake.run("write")
    assert (again.rows_written, again.rows_rejected) == (0, 0)
    assert crm(f"SELECT {', '.join(f'{name}::text' for name in names)} FROM sales.t WHERE id = 1") == [texts]


async def test_a_value_that_has_no_stored_form_is_rejected_alone(lake, crm, writeback):
    await writeback("upsert", "id INT PRIMARY KEY, u UUID, c CHAR(2)", "id INT PRIMARY KEY, u VARCHAR, c VARCHAR")
    run = await write(lake, [{"id": 1, "u": UPPER, "c": "a"}, {"id": 2, "u": "no"}, {"id": 3, "c": "abc"}])
    reasons = await refusals(lake, run)
    assert ("uuid" in reasons[2], "too long" in reasons[3]) == (True, True)
    assert crm("SELECT id, u::text FROM sales.t") == [(1, UPPER.lower())]


@pytest.mark.parametrize(
    "rows",
    [
        [(2, "b", None), (3, "c", 2)],
        [(3, "c", 4), (4, "d", None)],
        [(2, "a", None), (3, "c", 2)],
        [(3, "c", 5), (4, "a", None), (5, "e", 6), (6, "f", None)],
    ],
    ids=["to an old parent", "to a new parent", "while its name is taken over", "all at once"],
)
async def test_a_child_moves_off_a_parent_that_goes(lake, crm, writeback, rows):
    await writeback("replace", f"{TREE}, note TEXT")
    crm("INSERT INTO sales.t VALUES (1, 'a', NULL, NULL), (2, 'b', NULL, NULL), (3, 'c', 1, 'kept')")
    await write(lake, accounts(*rows))
    assert crm("SELECT id, client, balance FROM sales.t ORDER BY id") == rows
    assert crm("SELECT note FROM sales.t WHERE id = 3") == [("kept",)]


async def test_no_cascade_takes_a_row_that_should_stay(lake, crm, writeback):
    await writeback("replace", TREE)
    crm("INSERT INTO sales.t VALUES (1, 'a', NULL), (3, 'c', 1)")
    with pytest.raises(WeirError, match=r"would delete 1 row of target that should stay"):
        await write(lake, accounts((3, "c", 1)))
    assert crm("SELECT count(*) FROM sales.t") == [(2,)]


CREW = """CREATE TABLE sales.crew (id INT PRIMARY KEY, lead INT REFERENCES sales.t ON DELETE CASCADE);
    INSERT INTO sales.crew VALUES (7, 1);"""
# Ways in which row 1 takes the rows with the balance 7 along.
CASCADES = {
    "another table": f"{CREW} ALTER TABLE sales.t ADD FOREIGN KEY (balance) REFERENCES sales.crew ON DELETE CASCADE",
    "its trigger": f"""{CREW} CREATE FUNCTION sales.disband() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        DELETE FROM sales.t WHERE balance = OLD.id; RETURN OLD; END $$;
        CREATE TRIGGER disband AFTER DELETE ON sales.crew FOR EACH ROW EXECUTE FUNCTION sales.disband()""",
}
CASCADES["a view"] = f"""{CASCADES["another table"]}; ALTER TABLE sales.t RENAME TO base;
    CREATE VIEW sales.t AS SELECT * FROM sales.base; GRANT ALL ON sales.t TO USER_NAME"""


@pytest.mark.parametrize(
    ("through", "mode", "ours"),
    [
        *((through, "replace", COLUMNS) for through in CASCADES),
        ("another table", "replace", COLUMNS.replace("PRIMARY KEY", "")),
        ("another table", "delete", COLUMNS),
    ],
)
async def test_nor_does_one_that_comes_back_to_the_table(lake, crm, writeback, through, mode, ours):
    lead, member = (1, "a", None), (2, "b", 7)
    await writeback(mode, ours=ours)
    crm(f"INSERT INTO sales.t VALUES (1, 'a', NULL), {member}; {CASCADES[through]}")
    with pytest.raises(WeirError, match=r'(?s)would delete 1 row of target that should stay.*"id":2'):
        await write(lake, accounts(member if mode == "replace" else lead))
    assert crm("SELECT * FROM sales.t ORDER BY id") == [lead, member]
    await write(lake, accounts((2, "b", None)) if mode == "replace" else accounts(lead, member))
    assert crm("SELECT * FROM sales.t") == [(2, "b", None)] * (mode == "replace")


async def test_nor_a_row_that_was_just_inserted(lake, crm, writeback):
    await writeback("replace")
    crm(f"INSERT INTO sales.t VALUES (1, 'a', NULL); {CASCADES['another table']}")
    with pytest.raises(WeirError, match=r'(?s)would delete 1 row of target that should stay.*"id":2'):
        await write(lake, accounts((2, "b", 7)))
    assert crm("SELECT id FROM sales.t") == [(1,)]


async def test_where_no_cascade_comes_back_another_writer_may_delete_meanwhile(lake, crm, writeback):
    await writeback("delete")
    crm(f"INSERT INTO sales.t VALUES (1, 'a', NULL), (2, 'b', NULL), (3, 'c', NULL); {CREW}")
    crm("BEGIN; DELETE FROM sales.t WHERE id = 2; UPDATE sales.t SET balance = 0 WHERE id = 1")
    run = asyncio.create_task(write(lake, accounts((1, "a", None))))
    await until(lambda: run.done() or crm("SELECT 1 FROM pg_locks WHERE NOT granted"))
    crm("COMMIT")
    await run
    assert crm("SELECT id FROM sales.t") == [(3,)]


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
async def test_a_row_that_a_trigger_respells_is_not_deleted_and_inserted_again(lake, crm, writeback, key):
    await writeback("replace", "id INT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name TEXT", f"name VARCHAR {key}")
    crm("""INSERT INTO sales.t (name) VALUES ('old');
        CREATE FUNCTION sales.lowered() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        NEW.name = lower(NEW.name); RETURN NEW; END $$;
        CREATE TRIGGER lowered BEFORE INSERT ON sales.t FOR EACH ROW EXECUTE FUNCTION sales.lowered()""")
    await write(lake, named("A@x"))
    crm("CREATE TABLE sales.child (id INT REFERENCES sales.t ON DELETE CASCADE); INSERT INTO sales.child VALUES (2)")
    with pytest.raises(WeirError, match=r"(?s)would delete 1 row of target, and insert the same again.*a@x.*LOWER"):
        await lake.run("write")
    assert (await write(lake, named("a@x"))).rows_written == 0
    assert crm("SELECT * FROM sales.t JOIN sales.child USING (id)") == [(2, "a@x")]


async def test_a_row_is_not_blamed_for_coming_before_its_parent(lake, crm, writeback):
    await writeback("insert", TREE)
    chain = [(n, str(n), n + 1 if n < 6 else None) for n in range(1, 7)]
    assert list(await refusals(lake, await write(lake, accounts(*chain, (7, "orphan", 99))))) == [7]
    assert crm("SELECT * FROM sales.t ORDER BY id") == chain


async def test_rows_that_need_each_other_are_not_blamed_for_a_bad_one(lake, crm, writeback):
    await writeback("insert", f"{COLUMNS.replace('VARCHAR', 'VARCHAR(1)')} REFERENCES sales.t INITIALLY DEFERRED")
    run = await write(lake, accounts((1, "a", 3), (2, "too long", None), (3, "c", 1)))
    assert list(await refusals(lake, run)) == [2]
    assert crm("SELECT id FROM sales.t ORDER BY id") == [(1,), (3,)]


def on_second_row(action):
    return f"""CREATE FUNCTION sales.trouble() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF NEW.id = 2 THEN {action}; END IF; RETURN NEW; END $$;
        CREATE TRIGGER trouble BEFORE INSERT ON sales.t FOR EACH ROW EXECUTE FUNCTION sales.trouble()"""


@pytest.mark.parametrize(
    ("trouble", "said"),
    [
        (on_second_row("RAISE 'no room' USING ERRCODE = 'disk_full'"), "no room"),
        (on_second_row("RAISE 'try again' USING ERRCODE = 'deadlock_detected'"), "try again"),
        (on_second_row("PERFORM pg_terminate_backend(pg_backend_pid())"), "connection"),
        ("ALTER TABLE sales.t ADD owner TEXT NOT NULL", "owner"),
        ("ALTER TABLE sales.t ADD n INT GENERATED ALWAYS AS IDENTITY (START 2 MAXVALUE 2)", "maximum value"),
        ("ALTER TABLE sales.t DROP CONSTRAINT t_pkey, ADD n INT PRIMARY KEY DEFAULT 1", "duplicate key"),
    ],
    ids=["full disk", "deadlock", "lost connection", "undeclared column", "spent sequence", "undeclared key"],
)
async def test_the_databases_own_failure_is_no_rejected_row(lake, crm, writeback, trouble, said):
    await writeback("upsert")
    crm(trouble)
    with pytest.raises(WeirError, match=said):
        await write(lake, accounts((1, "a", 1), (2, "b", 2)))
    assert [(run["state"], run["rows_rejected"]) for run in await lake.runs()] == [("failed", 0)]
    assert crm("SELECT * FROM sales.t") == []


async def test_nor_is_a_wait_for_another_writer_that_times_out(lake, crm, writeback, monkeypatch):
    await writeback("update")
    monkeypatch.setenv("WEIR_CONNECTION_CRM", f"{os.environ['WEIR_CONNECTION_CRM']}?options=-c%20lock_timeout%3D50")
    crm("INSERT INTO sales.t VALUES (1, 'a', 0), (2, 'b', 0)")
    crm("BEGIN; UPDATE sales.t SET balance = 7 WHERE id = 2")
    with pytest.raises(WeirError, match="lock timeout"):
        await write(lake, accounts((1, "a", 1), (2, "b", 2)))
    crm("ROLLBACK")
    assert crm("SELECT balance FROM sales.t") == [(0,), (0,)]
