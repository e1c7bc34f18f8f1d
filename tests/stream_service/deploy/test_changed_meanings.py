"""Batch transforms that Weir 0.1 deployed go on, and those that a change touches are named."""

from contextlib import closing

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from batch.cron_changes import fires_at_other_times
from stream_service import WeirError
from stream_service.catalog.catalog import Catalog
from stream_service.deploy.changed_meanings import changed_meanings
from tests.support.released import as_released

SOURCE = "CREATE TABLE s (id BIGINT PRIMARY KEY);"
TARGET = "CREATE TABLE t (id BIGINT PRIMARY KEY);"
FILL = "INSERT INTO t SELECT id FROM s"


def said(lake, name="t"):
    with closing(Catalog(lake.settings)) as catalog:
        snapshot = catalog.snapshot()
        return changed_meanings(snapshot.batch(name), snapshot, catalog, lake.settings)


async def test_an_untouched_transform_goes_on_incrementally_and_may_delete(lake):
    await lake.deploy(sql=SOURCE + TARGET + FILL)
    await lake.load("s", [{"id": 1}, {"id": 2}])
    await lake.run("t")
    as_released(lake)
    assert (said(lake), {row["action"] for row in await lake.deploy(sql=SOURCE + TARGET + FILL)}) == ([], {"keep"})
    for gone, left in ((1, [{"id": 2}]), (2, [])):
        await lake.load("s", [{"$delete": {"id": gone}}])
        assert ((await lake.run("t")).mode, await lake.query("t")) == ("incremental", left)


@pytest.mark.parametrize("has_run", [False, True])
async def test_one_without_a_mode_whose_target_held_rows_is_named_until_it_has_one(lake, has_run):
    await lake.deploy(sql=SOURCE + TARGET + FILL.replace("INSERT", "-- weir.mode: upsert\nINSERT"))
    for table in "st":
        await lake.load(table, [{"id": 1}])
    if has_run:
        await lake.run("t")
    as_released(lake, {"-- weir.mode: upsert\n": ""})
    (sentence,) = said(lake)
    assert sentence.startswith("It names no mode for t,")
    await lake.load("s", [], mode="replace")
    with pytest.raises(WeirError, match="would delete"):
        await lake.run("t")
    await lake.deploy(sql=f"-- weir.mode: replace\n{FILL}")
    assert said(lake) == []


async def test_one_into_another_programs_table_is_named_until_that_is_adopted(lake):
    await lake.deploy(sql=f"{SOURCE}{TARGET}\n-- weir.mode: upsert\n{FILL}")
    write_deltalake(lake.settings.home / "lake" / "t", pa.table({"id": [9]}))
    as_released(lake)
    (sentence,) = said(lake)
    assert "adopt = true" in sentence
    await lake.deploy(sql=TARGET.replace(";", " WITH (adopt = true)"))
    await lake.load("s", [{"id": 1}])
    await lake.run("t")
    assert (said(lake), await lake.query("t")) == ([], [{"id": 1}, {"id": 9}])


@pytest.mark.parametrize(("cron", "words"), [("0 9-9 * * *", "when cron would"), ("0 0 15-0 * *", "no longer fires")])
async def test_a_schedule_that_has_changed(lake, cron, words):
    await lake.deploy(sql=f"{SOURCE}{TARGET}{FILL};\n-- weir.schedule: 0 1 * * *\nCREATE TABLE u AS SELECT id FROM t")
    assert said(lake, "u") == []
    as_released(lake, {"0 1 * * *": cron})
    times, upstream = said(lake, "u")
    assert (words in times, upstream.startswith("Its schedule now first runs t.")) == (True, True)
    assert (await lake.run("u")).state == "succeeded"


@pytest.mark.parametrize(
    ("cron", "differs"),
    [
        *((cron, True) for cron in ("0 9-9 * * *", "0 0 * * MON-MON", "59/15 * * * *", "0 0 */2 * 1", "0 0 * * 1/2")),
        *((cron, False) for cron in ("0 2 * * *", "*/5 9-17 * * 1-5", "0 0 */2 * *", "0 0 1 * 1", "10/5 22-2 ? * 0-7")),
    ],
)
def test_which_cron_expressions_were_misread(cron, differs):
    assert fires_at_other_times(cron) == differs
