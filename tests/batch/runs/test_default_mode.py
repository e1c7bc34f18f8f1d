"""Without a written mode, a run deletes only rows of a table that its transform created or first found empty."""

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from batch.runs.run import Run
from stream_service import WeirError
from tests.support.lakeside import ACCOUNTS, COLUMNS, accounts, delta, stored
from tests.support.released import as_released

TABLES = f"{ACCOUNTS} CREATE TABLE leads ({COLUMNS});"
IN_DATABASE = f"{ACCOUNTS} CREATE TABLE leads ({COLUMNS}) WITH (connection = 'crm', table = 'sales.leads');"
MINE, OTHER, THEIRS = (1, "a", 1), (2, "b", 2), (9, "z", 9)
SQL = "INSERT INTO leads SELECT * FROM accounts"
GRAPH = "nodes:\n  rows: {input: accounts}\n  out: {output: rows, to: leads%s}"
# The file without a mode, and with one.
FORMS = {
    "fill.sql": (SQL, f"-- weir.mode: %s\n{SQL}"),
    "fill.yaml": (GRAPH % "", GRAPH % ", mode: %s"),
}


async def run_on(lake, *rows):
    await lake.load("accounts", accounts(*rows), mode="replace")
    return await lake.run("fill")


@pytest.mark.parametrize("name", FORMS)
async def test_a_run_that_would_delete_others_rows_refuses_and_both_ways_out_work(lake, file, name):
    unnamed, named = FORMS[name]
    await lake.deploy(sql=TABLES)
    await lake.load("leads", accounts(THEIRS))
    await lake.deploy(file(name, unnamed))
    assert (await lake.explain("fill")).writes == "leads: replace by default, but fails if a row would go"
    with pytest.raises(WeirError, match=r"(?s)would delete 1 row\(s\) of leads.*mode: upsert.*replace.*insert"):
        await run_on(lake, MINE)
    assert stored(delta(lake, "leads")) == [THEIRS]
    for mode, rows in (("upsert", [MINE, THEIRS]), ("replace", [MINE])):
        await lake.deploy(file(name, named % mode))
        await lake.run("fill")
        assert stored(delta(lake, "leads")) == rows


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
async def test_a_run_that_deletes_nothing_gains_no_right_to(lake, file, key):
    await lake.deploy(sql=f"{ACCOUNTS} CREATE TABLE leads (id INT {key}, c VARCHAR, b INT)")
    await lake.load("leads", [{"id": 9, "c": "z", "b": 9}])
    await lake.deploy(file("fill.sql", SQL))
    await run_on(lake, MINE, THEIRS)
    with pytest.raises(WeirError, match=r"would delete 1 row"):
        await run_on(lake, MINE)
    assert stored(delta(lake, "leads")) == [MINE, THEIRS]


async def test_defining_a_table_again_is_not_creating_it(lake, file):
    await lake.deploy(sql=TABLES)
    await lake.load("leads", accounts(THEIRS))
    await lake.deploy(file("fill.sql", "CREATE TABLE leads (PRIMARY KEY (id)) AS SELECT * FROM accounts"))
    with pytest.raises(WeirError, match="would delete"):
        await run_on(lake, MINE)


async def test_a_table_that_was_found_empty_stays_its_own_through_edits(lake, file):
    await lake.deploy(file("fill.yaml", GRAPH % ""), sql=TABLES)
    await run_on(lake, MINE, OTHER)
    assert (await lake.explain("fill")).writes == "leads: replace by default"
    await lake.deploy(file("fill.yaml", (GRAPH % "").replace("out:", "renamed:")))
    await run_on(lake, OTHER)
    assert stored(delta(lake, "leads")) == [OTHER]


async def test_rows_loaded_while_it_was_deleted_are_not_its_own(lake, file):
    await lake.deploy(file("fill.sql", SQL), sql=TABLES)
    await run_on(lake, MINE)
    await lake.delete("fill")
    await lake.load("leads", accounts(THEIRS))
    await lake.deploy(file("fill.sql", SQL))
    with pytest.raises(WeirError, match="would delete"):
        await lake.run("fill")


def append(lake, *rows):
    """As another program would."""
    schema = pa.schema({"id": pa.int32(), "client": pa.string(), "balance": pa.int32()})
    write_deltalake(lake.settings.home / "lake" / "leads", pa.Table.from_pylist(accounts(*rows), schema), mode="append")


@pytest.mark.parametrize("when", ["between runs", "in a part of the log that is gone", "during the run"])
async def test_rows_that_its_owner_adds_to_an_adopted_table_are_not_its_own(lake, file, monkeypatch, when):
    append(lake)
    await lake.deploy(file("fill.sql", SQL), sql=f"{ACCOUNTS} CREATE TABLE leads ({COLUMNS}) WITH (adopt = true)")
    await run_on(lake, MINE, OTHER)
    await run_on(lake, MINE)
    if when == "during the run":
        compute = Run._compute
        monkeypatch.setattr(Run, "_compute", lambda *given: append(lake, THEIRS) or compute(*given))
    else:
        append(lake, THEIRS)
    if "log" in when:
        delta(lake, "leads").alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
        delta(lake, "leads").create_checkpoint()
        delta(lake, "leads").cleanup_metadata()
        assert len(list(delta(lake, "leads").history())) == 1
    with pytest.raises(WeirError, match=r"would delete 1 row\(s\) of leads"):
        await lake.run("fill", full=True)
    assert stored(delta(lake, "leads")) == [MINE, THEIRS]


async def test_in_its_own_table_another_programs_rows_are_put_right(lake, file):
    await lake.deploy(file("fill.sql", SQL), sql=TABLES)
    await run_on(lake, MINE)
    append(lake, THEIRS)
    await lake.run("fill")
    assert stored(delta(lake, "leads")) == [MINE]


@pytest.mark.parametrize("writer", ["its owner", "a load"])
async def test_rows_that_others_add_under_its_key_qualifier_are_not_its_own(lake, file, writer):
    schema = pa.schema({"id": pa.int32(), "client": pa.string(), "balance": pa.int32(), "origin": pa.string()})
    folder = lake.settings.home / "lake" / "leads"

    async def add(*rows):
        if writer == "a load":
            await lake.load("leads", list(rows))
        else:
            write_deltalake(folder, pa.Table.from_pylist(list(rows), schema), mode="append")

    write_deltalake(folder, schema.empty_table())
    leads = "CREATE TABLE leads (id INT, client VARCHAR, balance INT, origin VARCHAR, PRIMARY KEY (id, origin))"
    path = file("fill.yaml", GRAPH % ", key_qualifier: {origin: crm}")
    await lake.deploy(path, sql=f"{ACCOUNTS} {leads} WITH (adopt = true)")
    await run_on(lake, MINE, OTHER)
    await add({"id": 8, "origin": "web"})
    await run_on(lake, MINE)
    await add({"id": 9, "origin": "crm"}, *[{"id": 1, "origin": "crm"}] * (writer == "a load"))
    with pytest.raises(WeirError, match="would delete 1 row"):
        await lake.run("fill")
    assert [row[0] for row in stored(delta(lake, "leads"))] == [1, 8, 9]


async def test_with_a_key_qualifier_only_its_own_rows_count(lake, file):
    graph = GRAPH % ", key_qualifier: {origin: %s}"
    leads = "CREATE TABLE leads (id INT, client VARCHAR, balance INT, origin VARCHAR, PRIMARY KEY (id, origin))"
    await lake.deploy(file("fill.yaml", graph % "crm"), sql=ACCOUNTS + leads)
    await lake.load("leads", [{"id": 9, "origin": "web"}])
    await run_on(lake, MINE, OTHER)
    await run_on(lake, OTHER)
    assert stored(delta(lake, "leads")) == [(*OTHER, "crm"), (9, None, None, "web")]
    await lake.deploy(file("fill.yaml", graph % "web"))
    with pytest.raises(WeirError, match="would delete"):
        await lake.run("fill")


@pytest.mark.parametrize("name", FORMS)
async def test_a_new_transform_into_a_database_names_its_mode_and_plans_show_it(lake, cli, file, name):
    unnamed, named = FORMS[name]
    await lake.deploy(sql=IN_DATABASE)
    for command in ("check", "deploy"):
        ran = await cli(command, file(name, unnamed).name)
        assert (ran.code, "the mode must be named" in ran.err) == (1, True)
    path = file(name, named % "upsert").name
    for words in (["check"], ["deploy", "--plan"], ["deploy"], ["check"]):
        ran = await cli(*words, path)
        assert "leads: upsert" in ran.out + ran.err
    assert "leads: upsert" in (await cli("run", "fill", "--explain")).out


async def test_one_that_was_deployed_without_a_mode_keeps_the_databases_rows(lake, crm, file):
    crm(f"CREATE TABLE sales.leads ({COLUMNS}); GRANT ALL ON sales.leads TO USER_NAME")
    await lake.deploy(file("fill.sql", f"-- weir.mode: upsert\n{SQL}"), sql=IN_DATABASE)
    as_released(lake, {"weir.mode": "weir_mode"})
    plan = await lake.deploy(file("fill.sql", f"-- weir_mode: upsert\n{SQL}"))
    assert [(row["action"], row["detail"]) for row in plan] == [("keep", "leads: replace by default")]
    await run_on(lake, MINE)
    crm("INSERT INTO sales.leads (id) SELECT generate_series(2, 1001)")
    with pytest.raises(WeirError, match=r"would delete 1,000 row"):
        await lake.run("fill")
    assert crm("SELECT count(*) FROM sales.leads") == [(1001,)]


@pytest.mark.parametrize("then", ["run again", "edited", "edited after an upgrade", "renamed"])
async def test_a_source_that_is_gone_does_not_empty_the_target(lake, file, then):
    name, sql = "other" if then == "renamed" else "fill", f"-- weir.mode: replace\n{SQL}"
    await lake.deploy(file("fill.sql", sql), sql=TABLES)
    await run_on(lake, MINE)
    if "upgrade" in then:
        as_released(lake)
    source = lake.settings.home / "lake" / "accounts"
    source.rename(source.with_name("moved"))
    if then == "renamed":
        await lake.delete("fill")
    await lake.deploy(file(f"{name}.sql", sql + " WHERE id > 0" * ("edited" in then)))
    for _ in range(2):
        with pytest.raises(WeirError, match=r"(?s)is gone.*--full"):
            await lake.run(name)
    assert stored(delta(lake, "leads")) == [MINE]
    await lake.run(name, full=True)
    assert ((await lake.run(name)).mode, stored(delta(lake, "leads"))) == ("skipped", [])


async def test_a_source_that_was_dropped_and_declared_again_is_empty(lake, file):
    await lake.deploy(sql=TABLES)
    await lake.load("accounts", accounts(MINE))
    await lake.drop("accounts")
    await lake.deploy(file("fill.sql", SQL), sql=TABLES)
    assert (await lake.run("fill")).rows_written == 0


STREAMS = "CREATE STREAM numbers (n INT);"
STREAMING = "CREATE STREAM copied AS SELECT n FROM numbers"


@pytest.mark.parametrize(
    ("text", "option"),
    [
        *(
            (f"{comment}\n{SQL}", "mode")
            for comment in (
                "-- weir_mode: upsert",
                "-- weir-mode: anything",
                "-- Weir mode: upsert",
                "-- weir: mode = upsert",
                "-- weir . mode: upsert",
                "-- wier.mode: upsert",
                "-- weir_mod: upsert",
                "-- @weir.mode upsert",
                "-- mode: upsert",
                "/*\n * weir.mode: upsert\n */",
            )
        ),
        ("INSERT INTO leads -- weir.mode: upsert\nSELECT * FROM accounts", "mode"),
        (f"-- schedule: 0 2 * * *\n{SQL}", "schedule"),
        (f"-- weir_start: latest\n{STREAMING}", "start"),
        (f"-- weir on-problem: pause\n{STREAMING}", "on_problem"),
        (f"-- weir lookup: codes\n{STREAMING}", "lookup"),
    ],
)
async def test_a_near_miss_of_an_option_is_refused(lake, file, text, option):
    with pytest.raises(WeirError, match=rf"fill.sql:\d:\d+: this looks like the option weir.{option},"):
        await lake.check(file("fill.sql", text), sql=TABLES + STREAMS)


async def test_ordinary_comments_are_not(lake, file):
    text = """-- Weir starts this after the nightly load.
        -- Weir mode is explained in the wiki: see there.
        -- Schedule: nightly, by hand
        -- start: 2031
        -- Lookup: clients
        -- mode: upsert
        -- weir.mode: upsert
        INSERT INTO leads SELECT id, '
        -- weir_start: latest
        ', balance FROM accounts -- mode of payment is ignored"""
    assert "leads: upsert" in list(await lake.check(file("fill.sql", text), sql=TABLES))[-1]["detail"]


async def test_a_deployed_statement_with_a_near_miss_passes_until_it_is_edited(lake, file):
    await lake.deploy(file("fill.sql", f"-- a note\n{SQL}"), sql=TABLES)
    as_released(lake, {"-- a note": "-- weir_mode: upsert"})
    assert [row["action"] for row in await lake.check(file("fill.sql", f"-- weir_mode: upsert\n{SQL}"))] == ["keep"]
    with pytest.raises(WeirError, match="looks like the option"):
        await lake.check(file("fill.sql", f"-- weir_mode: upsert\n{SQL} WHERE id > 0"))
