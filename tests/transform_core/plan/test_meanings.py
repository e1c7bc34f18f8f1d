"""Which deployed statements mean something else than in version 0.1.0, and that all of them still compile."""

from dataclasses import replace

import pytest

from batch.plan import BatchTransform
from stream_service.deploy.project import Context, read_project
from tests.support.evaluating import Tables, graph
from tests.support.running import compiled, exact, play, project_of
from transform_core.errors import Refused
from transform_core.objects import Transform
from transform_core.plan.audit import changed_meanings
from transform_core.syntax.definitions import write_definition
from transform_core.syntax.source import Source

COLUMNS = "ts TIMESTAMP, d DATE, t VARCHAR, j JSON"


@pytest.mark.parametrize(
    ("expression", "changes"),
    [
        ("HOUR(ts AT TIME ZONE 'Europe/Paris')", ""),
        ("EPOCH_MS(1) AT TIME ZONE 'EST'", ""),
        ("CONVERT_TZ(ts, 'Europe/Paris', 'UTC') AT TIME ZONE 'UTC+2'", ""),
        ("ts > '2031-01-01 10:00:00+01' AND d < '2031/1/2'", ""),
        ("TRY_CAST(t AS INT) + CAST(t AS DECIMAL(9,2))", ""),
        ("CAST(t AS BOOLEAN)", ""),
        ("CAST(j -> 0 AS INT[])", ""),
        ("STRFTIME(ts, '%Y %z')", ""),
        ("ts AT TIME ZONE 'UTC' AT TIME ZONE 'Europe/Paris'", "at-time-zone"),
        ("d AT TIME ZONE 'Europe/Paris'", "at-time-zone"),
        ("ts AT TIME ZONE 'PST'", "zone-abbreviations"),
        ("ts AT TIME ZONE 'UTC-03:30'", "zone-abbreviations"),
        ("ts AT TIME ZONE t", "zone-abbreviations"),
        ("TRY_STRPTIME(t, '%Y %Z')", "zone-abbreviations"),
        ("STRPTIME(t, '%Y')", "infinity-in-strptime"),
        ("STRFTIME(ts, '%Z')", "zone-in-strftime"),
        ("CAST(t AS TIMESTAMP)", "text-to-time"),
        ("ts < 'infinity'", "text-to-time"),
        ("TRY_CAST(t AS DOUBLE)", "text-to-double"),
        ("TRY_CAST(t AS BOOLEAN)", "more-spellings"),
        ("TRY(CAST(t AS DECIMAL(9,2)))", "more-spellings"),
        ("TRY_CAST(j AS BOOLEAN)", "more-spellings"),
        ("JSON_VALID(t)", "text-to-json"),
        ("j ->> 'a'", "repeated-keys"),
        ("j ->> '/a'", "repeated-keys keys-like-paths"),
        ("CAST(j AS STRUCT(a INT))", "repeated-keys json-to-nested"),
        ("JSON_CONTAINS(j, '1')", "repeated-keys json-contains"),
    ],
)
def test_a_statement_is_told_only_of_the_changes_that_touch_it(expression, changes):
    query = f"SELECT {expression} AS v FROM s"
    assert list(changed_meanings([compiled(COLUMNS, query).transforms["o"].plan])) == changes.split()
    with Tables(f"CREATE TABLE s ({COLUMNS})") as tables:
        assert list(changed_meanings([output.relation for output in tables.plan(query).outputs])) == changes.split()


def test_what_is_pruned_changes_nothing():
    project = compiled(COLUMNS, "SELECT t FROM (SELECT t, j ->> 'a' AS unused FROM s)")
    assert changed_meanings([project.transforms["o"].plan]) == {}


@pytest.mark.parametrize(
    ("type_", "settings", "changes"),
    [
        ("DECIMAL(9,2)", "", "debezium-base64"),
        ("DECIMAL(9,2)", ", decimal_encoding = 'base64'", ""),
        ("TIMESTAMP", ", epoch_unit = 'us'", "debezium-epoch-unit"),
        ("TIMESTAMP", ", epoch_unit = 'ms'", ""),
        ("VARCHAR", "", "debezium-logical-types"),
    ],
)
def test_a_debezium_column_counts_if_it_is_read(type_, settings, changes):
    project = project_of(
        f"CREATE STREAM s (id INT PRIMARY KEY, v {type_}) WITH (format = 'debezium'{settings})",
        "CREATE STREAM log (id INT)",
        "CREATE STREAM a (PRIMARY KEY (id)) AS SELECT id, v FROM s",
        "-- weir.lookup: s\nCREATE STREAM b AS SELECT v FROM log JOIN s USING (id)",
        "CREATE STREAM c (PRIMARY KEY (id)) AS SELECT id FROM s",
    )
    found = {own.transform.target.name: list(changed_meanings([own.plan])) for own in project.transforms.values()}
    assert found == {"a": changes.split(), "b": changes.split(), "c": []}


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("t || '${SALT}'", "2031-01-15 10:00${SALT}"),
        # Bangladesh is six hours east.
        ("'' || HOUR(ts AT TIME ZONE 'BST')", "16"),
        ("'' || YEAR(DATE '31-01-02')", "31"),
        ("'' || HOUR(COALESCE(CAST(t AS TIMESTAMP)) AT TIME ZONE 'Asia/Tokyo')", "19"),
        ("CAST('[1,]' AS JSON) ->> 0", "1"),
    ],
)
def test_what_is_now_refused_goes_on_where_it_is_deployed(expression, value, monkeypatch):
    monkeypatch.setenv("SALT", "pepper")
    innocent = compiled(COLUMNS, "SELECT t AS v FROM s")
    source = Source("o.sql", f"CREATE STREAM o AS SELECT {expression} AS v FROM s")
    context = Context(innocent.objects)
    with pytest.raises(Refused):
        read_project([source], context).checked()

    deployed = innocent.transforms["o"].transform.model_copy(update={"sql": source.text})
    project = read_project([source], replace(context, transforms={"o": deployed})).checked()
    assert project.transforms["o"].transform == deployed
    project.objects |= innocent.objects
    rows, reasons = play(project, [{"ts": "2031-01-15T10:00:00Z", "t": "2031-01-15 10:00"}])
    assert (list(map(exact, rows)), reasons) == ([{"v": value}], {})


def test_a_deployed_graph_goes_on_too(monkeypatch):
    text = graph("a: {input: s}\nn: {formula: a, columns: {v: \"t || '${SALT}'\"}}")
    with Tables(f"CREATE TABLE s ({COLUMNS})") as tables:
        plan = tables.plan(text)
        monkeypatch.setenv("SALT", "pepper")
        with pytest.raises(Refused, match=r"g.yaml:4:.*only a setting reads the environment"):
            tables.plan(text)
        objects = tables.tables | {"result": plan.targets[0]}
    context = Context(objects, batches={"g": plan.transform}, derived=frozenset(["result"]))
    assert read_project([Source("g.yaml", text)], context).checked().batches["g"].transform == plan.transform


@pytest.mark.parametrize("model", [Transform, BatchTransform])
def test_what_is_stored_says_nothing_of_local_times(model):
    query = "SELECT [ts AT TIME ZONE 'UTC'] AS v FROM s"
    with Tables(f"CREATE TABLE s ({COLUMNS})") as tables:
        own = (compiled(COLUMNS, query).transforms["o"] if model is Transform else tables.plan(query)).transform
    assert "clock" not in own.model_dump_json()
    assert model.model_validate_json(own.model_dump_json()) == own


@pytest.mark.parametrize("kind", ["STREAM", "TABLE"])
def test_epoch_units_are_shown_as_they_were_declared(kind):
    sql = f"CREATE {kind} s (\n  at TIMESTAMP EPOCH_UNIT 'ms' NOT NULL\n) WITH (epoch_unit = 'ns')"
    assert write_definition(project_of(sql).objects["s"]) == sql
