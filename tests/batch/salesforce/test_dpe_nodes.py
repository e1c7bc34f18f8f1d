"""Joins, aggregates, appends, hierarchies, related objects and writebacks."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from tests.batch.salesforce.definitions import formulas, join, source, table, writeback, xml

PAIRS = [("a", "p"), ("a", "q")]


async def test_each_kind_of_join(imported):
    kinds = {
        "Inner": PAIRS,
        "LeftOuter": [*PAIRS, ("b", None)],
        "RightOuter": [*PAIRS, (None, "r")],
        "Outer": [*PAIRS, ("b", None), (None, "r")],
        "Lookup": [("a", "p"), ("b", None)],
        "Many": [("a", ["p", "q"]), ("b", None)],
    }
    keys, fields = {"K1": "K1", "K2": "Code"}, {"Ours": "L.Id", "Theirs": "R.Id"}
    joins = [join(kind, "L", "R", kind, keys, fields) for kind in kinds]
    joins[-1] |= {"type": "Lookup", "hasLookUpMultipleValues": "true"}
    definition = xml(
        datasources=[source("L", Id="Text", K1="Text", K2="Numeric"), source("R", Id="Text", K1="Text", Code="Text")],
        joins=joins,
        writebacks=[writeback(kind, f"the_{kind}", "Ours Theirs") for kind in kinds],
    )
    left, right = (
        table("Id K1 K2", ("a", "x", 1), ("b", "x", 2)),
        table("Id K1 Code", ("q", "x", "1"), ("p", "x", "1"), ("r", "y", "2")),
    )
    await imported.run(definition, L=left, R=right)
    assert {kind: await imported.rows(f"FROM the_{kind}") for kind in kinds} == kinds


async def test_each_aggregate(imported):
    # Of 2, 2 and 8: the mean is 4, and the squared deviations add up to 24.
    expected = {"Sum": 12, "Count": 3, "Min": 2, "Max": 8, "Unique": 2, "Avg": 4, "Var": 12, "VarP": 8}
    expected |= {"Std": pytest.approx(12**0.5), "Stdp": pytest.approx(8**0.5)}
    fields = [{"aggregateFunction": name, "alias": f"the{name}", "sourceFieldName": "N"} for name in expected]
    definition = xml(
        datasources=source("Thing", Kind="Text", N="Numeric"),
        aggregates={"name": "Sums", "sourceName": "Thing", "groupBy": "Kind", "fields": fields},
        writebacks=writeback("Sums", "the_result", " ".join(f"the{name}" for name in expected)),
    )
    await imported.run(definition, Thing=table("Id Kind N", *((i, "x", n) for i, n in enumerate([2, 2, 8, None]))))
    assert await imported.rows("FROM the_result") == [tuple(expected.values())]


async def test_an_append_and_a_slice(imported):
    definition = xml(
        datasources=[source("A", Id="Text", Own="Text", Gone="Text"), source("B", Id="Text", Other="Numeric")],
        transforms={
            "name": "Less",
            "sourceName": "A",
            "transformationType": "Slice",
            "droppedFields": {"sourceFieldName": "Gone"},
        },
        appends={"name": "Both", "sources": ["Less", "B"], "isDisjointedSchema": "true"},
        writebacks=writeback("Both", "the_result", "Id Own Other"),
    )
    with pytest.raises(Exception, match=r"Both: its sources must have the same fields, but Less lacks Other"):
        await imported(definition.replace(">true<", ">false<"))
    await imported.run(definition, A=[{"Id": "a", "Own": "x"}], B=[{"Id": "b", "Other": 1}])
    assert await imported.rows("FROM the_result") == [("a", "x", None), ("b", None, 1)]


@pytest.mark.parametrize(
    ("with_self", "paths"),
    [("true", ["a\\gone", "b\\a\\gone", "c\\b\\a\\gone", "d"]), ("false", ["gone", "a\\gone", "b\\a\\gone", None])],
)
async def test_a_hierarchy_path(imported, with_self, paths):
    path = {"name": "Up", "sourceName": "Role", "selfFieldName": "Id", "parentFieldName": "ParentId"}
    definition = xml(
        datasources=source("Role", Id="Text", ParentId="Text"),
        hierarchyPaths=path | {"hierarchyFieldName": "Path", "isSelfFieldValueIncluded": with_self},
        writebacks=writeback("Up", "the_result", "Id Path"),
    )
    await imported.run(definition, Role=table("Id ParentId", ("c", "b"), ("b", "a"), ("a", "gone"), ("d", None)))
    assert await imported.rows("FROM the_result") == list(zip("abcd", paths, strict=True))


async def test_fields_of_related_objects(imported):
    fields = {"Id": "Id", "Account.Name": "Company", "Account.Owner.Name": "Rep", "Plan__r.Fee__c": "Fee"}
    definition = xml(
        datasources=source("Contact") | {"fields": [{"name": name, "alias": alias} for name, alias in fields.items()]},
        writebacks=writeback("Contact", "the_result", "Id Company Rep Fee"),
    )
    await imported.run(
        definition,
        Contact=table("Id AccountId Plan__c", ("c1", "a1", "p1"), ("c2", None, "p9")),
        Account=[{"Id": "a1", "Name": "company", "OwnerId": "u1"}],
        User=[{"Id": "u1", "Name": "rep"}],
        Plan__c=[{"Id": "p1", "Fee__c": "5"}],
    )
    assert await imported.rows("FROM the_result") == [("c1", "company", "rep", "5"), ("c2", None, None, None)]
    assert "Contact: Account.Owner is guessed to be the User whose Id is in OwnerId." in imported.report.notes


STAGED = source("Staged", "CSV", Key="Text", Name="Text")
HELD = table("Id Name", ("1", "one"), ("2", "two"))


@pytest.mark.parametrize(
    ("operation", "staged", "kept", "generated", "rejected"),
    [
        ("Insert", [(None, "new"), (None, "new"), ("3", "three")], ["one", "two", "three"], ["new", "new"], 0),
        ("Upsert", [("1", "first"), ("", "new"), (None, "new")], ["first", "two"], ["new", "new"], 0),
        ("Update", [("1", "first"), ("9", "lost")], ["first", "two"], [], 1),
        ("Delete", [("1", "x")], ["two"], [], 0),
        ("Overwrite", [("2", "second"), (None, "new")], ["second"], ["new"], 0),
    ],
)
async def test_each_writeback(imported, operation, staged, kept, generated, rejected):
    definition = xml(
        datasources=STAGED, writebacks=writeback("Staged", "Thing", {"Key": "Id", "Name": "Name"}, operation)
    )
    # What a transform replaces has no other writer, so its old rows are there before the deploy.
    (held := imported.out.with_name("held.sql")).write_text("CREATE TABLE Thing (Id TEXT PRIMARY KEY, Name TEXT)")
    await imported.weir.deploy(held)
    await imported.weir.load("Thing", HELD)
    run = await imported.run(definition, Staged=table("Key Name", *staged))
    rows = await imported.rows("FROM Thing")
    assert [name for key, name in rows if len(key) == 1] == kept
    assert ([name for key, name in rows if len(key) == 18], run.rows_rejected) == (generated, rejected)


async def test_an_insert_without_an_id_is_not_repeated(imported):
    definition = xml(datasources=STAGED, writebacks=writeback("Staged", "Thing", "Name", "Insert"))
    await imported.run(definition, Staged=table("Key Name", ("1", "same"), ("2", "same")))
    await imported.weir.load("Staged", table("Key Name", ("3", "other")))
    await imported.weir.run("job")
    assert await imported.rows("SELECT Name, COUNT(DISTINCT Id) FROM Thing GROUP BY 1") == [("other", 1), ("same", 2)]


async def test_an_upsert_by_external_id_with_a_parent_and_a_variable(imported):
    node = writeback("Staged", "Thing", {"Key": "Code__c", "Name": "Name"}, "Upsert", externalIdFieldName="Code__c")
    node["fields"] += [
        {"sourceFieldName": "Name", "targetFieldName": "Site", "relationshipName": "Account", "parentName": "Account"},
        {"sourceFieldName": "Batch", "targetFieldName": "Batch__c", "runtimeParameter": "true"},
    ]
    definition = xml(parameters={"name": "Batch", "dataType": "Text"}, datasources=STAGED, writebacks=node)
    staged, held = table("Key Name", ("k1", "north"), ("k2", "south")), table("Id Code__c Name", ("1", "k1", "old"))
    await imported.run(definition, {"Batch": "b"}, Staged=staged, Thing=held, Account=[{"Id": "a1", "Site": "south"}])
    await imported.weir.run("job", variables={"Batch": "c"})
    found = await imported.rows("SELECT Code__c, LENGTH(Id), Name, AccountId, Batch__c FROM Thing")
    assert found == [("k1", 1, "north", None, "c"), ("k2", 18, "south", "a1", "c")]


@pytest.mark.parametrize(("delete_at", "names"), [(1, ["again", "two"]), (3, ["two"])])
async def test_writebacks_go_in_their_sequence(imported, delete_at, names):
    fields = {"Key": "Id", "Name": "Name"}
    writebacks = [
        writeback("Staged", "Thing", fields, "Upsert", writebackSequence=2),
        writeback("Staged", "Thing", {"Key": "Id"}, "Delete", writebackSequence=delete_at),
    ]
    await imported.run(
        xml(datasources=STAGED, writebacks=writebacks), Staged=[{"Key": "1", "Name": "again"}], Thing=HELD
    )
    assert [name for _, name in await imported.rows("FROM Thing")] == names


async def test_a_roll_up_updates_its_parents_and_keeps_the_others(imported):
    total = {"aggregateFunction": "Sum", "alias": "Total", "sourceFieldName": "Amount"}
    definition = xml(
        datasources=source("Deal", AccountId="Text", Stage="Text", Amount="Numeric"),
        aggregates={"name": "Sums", "sourceName": "Deal", "groupBy": ["AccountId", "Stage"], "fields": total},
        writebacks=writeback("Sums", "Account", {"AccountId": "Id", "Total": "Total__c"}, "Update"),
    )
    deals = table("Id AccountId Stage Amount", ("1", "a", "won", "0.1"), ("2", "a", "won", "0.2"))
    await imported.run(definition, Deal=deals, Account=table("Id Total__c", ("a", 0), ("b", 7)))
    assert await imported.rows("FROM Account") == [("a", Decimal("0.3")), ("b", 7)]
    await imported.weir.load("Deal", table("Id AccountId Stage Amount", ("3", "a", "lost", 1)))
    with pytest.raises(Exception, match="key is repeated"):
        await imported.weir.run("job")


async def test_an_export_loads_as_it_is(imported, tmp_path):
    fields = {
        "Id": "Text",
        "IsActive": None,
        "CreatedDate": "Date",
        "Due__c": "Date",
        "Fee__c": "Numeric",
        "Note__c": "Text",
    }
    definition = xml(
        datasources=source("Plan__c", **fields),
        transforms=formulas("Marked", "Plan__c", {"Noted": ("IF(ISNULL({Note__c}), 0, 1)", "Numeric", 1, 0)}),
        writebacks=writeback("Marked", "the_result", "Id IsActive CreatedDate Due__c Fee__c Noted"),
    )
    (export := tmp_path / "Plan__c.csv").write_text(
        '"ID","ISACTIVE","CREATEDDATE","DUE__C","FEE__C","NOTE__C","SYSTEMMODSTAMP"\r\n'
        '"001000000000000123","true","2030-01-02T03:04:05.000Z","2030-02-01","1.5E3","","2030-01-02T03:04:05.000Z"\r\n'
        '"0015E0000012345678","0","2030-01-02T23:00:00.000-0800","","","two\r\nlines",""\r\n'
    )
    await imported.run(definition, Plan__c=export)
    assert await imported.rows("FROM the_result") == [
        ("001000000000000123", True, datetime(2030, 1, 2, tzinfo=UTC), date(2030, 2, 1), 1500, 0),
        ("0015E0000012345678", False, datetime(2030, 1, 3, tzinfo=UTC), None, None, 1),
    ]
    await imported.weir.load("inferred", export, create=True)
    assert (await imported.rows("SELECT ID, CREATEDDATE FROM inferred"))[0] == (
        "001000000000000123",
        datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC),
    )


async def test_a_definition_with_2_to_the_49_paths(imported):
    """Each rung joins two formulas over the rung before it."""
    transforms, joins, rows = [], [], "Thing"
    for rung in range(49):
        transforms += [formulas(f"{side}{rung}", rows, {side: ("{N} + 1", "Numeric", 9, 0)}) for side in "AB"]
        joins += [
            join(f"J{rung}", f"A{rung}", f"B{rung}", "Inner", {"Id": "Id"}, {"Id": f"A{rung}.Id", "N": f"B{rung}.B"})
        ]
        rows = f"J{rung}"
    writebacks = [writeback(rows, "Result__c", {"Id": "Id", "N": "N__c"}, "Upsert"), writeback(rows, "the_copy", "Id")]
    definition = xml(
        datasources=source("Thing", Id="Text", N=None), transforms=transforms, joins=joins, writebacks=writebacks
    )
    await imported.run(definition, Thing=[{"Id": "a", "N": 1}])
    await imported.weir.load("Thing", [{"Id": "b", "N": 2}])
    await imported.weir.run("job")
    assert await imported.rows("FROM Result__c") == [("a", 50), ("b", 51)]
    assert len((await imported.weir.lineage()).transforms[0].columns) == 4
