"""Streaming SQL, what is refused, and what an import does to its folder."""

import json
import subprocess

import pytest

from stream_service import WeirError
from tests.batch.salesforce.definitions import formulas, load, node, recipe, source, table, writeback, xml
from tests.support.serve import WEIR, environment

PHONES = """SELECT CONCAT(c.Id, "_Mobile") AS PhoneId, c.Id AS ContactId, c.MobilePhone AS Number, "Mobile" AS Kind
FROM Contact__dll c WHERE ISNOTNULL(c.MobilePhone) AND c.MobilePhone <> ""
UNION
SELECT CONCAT(Id, "_Home"), Id, HomePhone, "Home" FROM Contact__dll WHERE NOT ISNULL(HomePhone) AND HomePhone <> "";"""
THING = source("Thing", Id="Text", Name="Text")


async def previewed(imported, **inputs):
    found = await imported.weir.preview(imported.out, inputs=inputs)
    assert found.problems == []
    return sorted(tuple(row.values()) for row in found.rows)


async def test_a_union_with_text_in_double_quotes(imported):
    report = await imported(PHONES, target="Phone__dll")
    contacts = table("Id MobilePhone HomePhone", ("a", "1", "2"), ("b", "", "3"), ("c", None, None))
    assert await previewed(imported, Contact__dll=contacts) == [
        ("a_Home", "a", "2", "Home"),
        ("a_Mobile", "a", "1", "Mobile"),
        ("b_Home", "b", "3", "Home"),
    ]
    assert '"Mobile" is guessed to be text.' in report.notes
    assert (await imported(PHONES, target="Phone__dll")).guesses == []


async def test_double_quotes_name_a_column_that_exists(imported):
    imported.out.mkdir()
    (imported.out / "contact.sql").write_text(
        "CREATE STREAM contact (id INT PRIMARY KEY, mobile VARCHAR, born VARCHAR)"
    )
    sql = """SELECT id, "Mobile" AS a, "Home" AS b, YEAR(TO_DATE(born, "dd/MM/yyyy")) AS c,
      TO_TIMESTAMP("2000-01-01") < TODAY() AS d FROM contact"""
    await imported(json.dumps({"definition": {"type": "SQL", "expression": sql, "targetDlo": "out"}}))
    assert await previewed(imported, contact=[{"id": 1, "mobile": "555", "born": "02/01/1990"}]) == [
        (1, "555", "Home", 1990, True)
    ]


async def test_only_the_first_side_of_a_join_triggers(imported):
    await imported(
        'SELECT o."Id", c."Name", o.Total * 2 AS Twice FROM "Orders" o LEFT JOIN "Customers" c ON c.Id = o.Buyer'
    )
    steps = [
        ("Customers", [{"Id": "c", "Name": "before"}]),
        ("Orders", table("Id Buyer Total", ("1", "c", 2), ("2", "x", 3))),
    ]
    found = await imported.weir.preview(imported.out, inputs=[*steps, ("Customers", [{"Id": "c", "Name": "after"}])])
    assert sorted(tuple(row.values()) for row in found.rows) == [("1", "before", 4), ("2", None, 6)]


async def test_a_filter_in_a_join_is_no_part_of_the_key(imported):
    await imported(
        """-- each order's buyer
        SELECT o.Id, "Known" AS Kind FROM Orders o JOIN Customers c ON c.Id = o.Buyer AND c.Tier = 1"""
    )
    steps = [("Customers", [{"Id": "c", "Tier": tier}]) for tier in (1, 2)]
    orders = [("Orders", [{"Id": number, "Buyer": "c"}]) for number in "12"]
    found = await imported.weir.preview(imported.out, inputs=[steps[0], orders[0], steps[1], orders[1]])
    assert list(found.rows) == [{"Id": "1", "Kind": "Known"}]


async def test_a_definition_may_be_named_like_its_object(imported):
    definition = xml(datasources=THING, writebacks=writeback("Thing", "the_copy", "Id"))
    await imported(definition, "Thing")
    assert (await imported(definition, "Thing")).files == [imported.out / "Thing.yaml"]


async def test_json_table(imported):
    columns = "COLUMNS (sku VARCHAR(9) PATH '$.item.sku', qty INT PATH '$.qty')"
    await imported(f"SELECT o.Id, line.sku, qty FROM Orders o, JSON_TABLE(o.Doc, '$.lines[*]' {columns}) AS line")
    doc = json.dumps({"lines": [{"item": {"sku": "a"}, "qty": 2}, {"item": {"sku": "b"}}]})
    assert await previewed(imported, Orders=table("Id Doc", ("1", doc), ("2", "{}"))) == [
        ("1", "a", 2),
        ("1", "b", None),
    ]


async def test_all_that_has_no_equivalent_is_named_at_once_and_nothing_is_written(imported):
    odd = {"A": ("SOUNDEX({Name})", "Text", 9), "B": ("{Nmae}", "Text", 9), "C": ("IF({Name}, ", "Text", 9)}
    definition = xml(
        datasources=THING,
        forecasts={"name": "Next_Year", "sourceName": "Thing"},
        customNodes={"name": "Rebates", "sources": "Next_Year"},
        atomicWritebacks={"name": "Together"},
        transforms=formulas("Odd", "Thing", odd),
        writebacks=writeback("Rebates", "Thing", "Id Forecast", "Update"),
    )
    with pytest.raises(WeirError) as raised:
        await imported(definition)
    named = [error.cause.split(": ")[1] for error in raised.value.errors]
    assert sorted(named) == ["Next_Year", "Odd", "Odd", "Odd", "Rebates", "Together"]
    assert "Did you mean Name?" in str(raised.value)
    assert not imported.out.exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "job.txt">]><BatchCalcJobDefinition>&e;</BatchCalcJobDefinition>', "DOCTYPE"),
        ("<Flow/>", "this is Flow metadata"),
        ("<BatchCalcJobDefinition>", "isn't well-formed"),
        (xml().replace("><", f">{'<a>' * 100_000}{'</a>' * 100_000}<"), "nested too deeply"),
        ("[" * 100_000, "nested too deeply"),
        ("{}", "neither the `nodes`"),
        (" ", "is empty"),
        ("SELECT a FROM s GROUP BY a", "can't have GROUP"),
        ("SELECT a FROM s FULL JOIN t ON s.a = t.a", "Use INNER or LEFT"),
        (recipe(L=load("src", "a"), P=node("cdpPredict", "L")), "P: Weir has no equivalent of the action cdpPredict"),
        (recipe(A=node("schema", "B"), B=node("schema", "A")), "form a cycle"),
        (
            recipe(L=load("src", "a"), F=node("sqlFilter", "M", sqlFilterExpression="a")),
            "F: it reads M, and there is no",
        ),
        (xml(datasources=THING), "no output node"),
        (xml(dataSpaceApiName="${HOME}", datasources=THING), "can't be the name"),
        (recipe(L=load("src", "a"), F=node("formula", "L", expressionType="LEGACY")), "expressionType LEGACY"),
        ("SELECT * EXCLUDE (b) FROM s", "List the columns"),
        ("SELECT a FROM crm.contact", "crm.contact has no equivalent"),
        ("SELECT j.a FROM s, JSON_TABLE(s.d, '$.x[*].y[*]' COLUMNS (a PATH '$.a')) AS j", "inside a path"),
    ],
    ids=lambda text: text[:20],
)
async def test_a_bad_file_is_explained(imported, text, cause):
    with pytest.raises(WeirError, match=cause):
        await imported(text)


async def test_imports_share_a_folder_and_keep_what_was_edited(imported):
    first = xml(datasources=THING, writebacks=writeback("Thing", "first_copy", "Id Name", writebackRecordMaxLimit=5))
    assert "its setting writebackRecordMaxLimit has no equivalent" in (await imported(first, "first")).notes[0]
    await imported(first, "first")
    (thing := imported.out / "tables" / "Thing.sql").write_text(
        thing.read_text().replace("Name VARCHAR", "Name VARCHAR NOT NULL")
    )
    second = xml(
        datasources=source("Thing", Name="Text", Due="Date"), writebacks=writeback("Thing", "other_copy", "Due")
    )
    await imported(second, "second")
    assert "Name VARCHAR NOT NULL" in thing.read_text() and "Due DATE" in thing.read_text()
    with pytest.raises(WeirError, match=r"second\.yaml exists, and differs"):
        await imported(second.replace("other_copy", "a_third"), "second")


def test_the_command(imported, tmp_path):
    (tmp_path / "phones.sql").write_text(PHONES)
    for words in (["import", "phones.sql", "--out", "new"], ["check", "new"]):
        env = environment(imported.weir.settings)
        ran = subprocess.run([*WEIR, *words], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        assert ("MobilePhone, Id, HomePhone guessed to be VARCHAR" in ran.stderr) == (words[0] == "import")
