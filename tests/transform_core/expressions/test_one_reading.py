"""A value reads the same through a column, a CAST of text, a JSON path, a cast of JSON and a file."""

import json
from datetime import UTC, datetime
from itertools import product
from random import Random
from zoneinfo import ZoneInfo, available_timezones

import pytest

from batch.files import infer_columns
from tests.support.evaluating import Tables
from tests.support.running import exact, run
from transform_core.formats.zones import fixed_offset


def spellings(*choices, most=250):
    every = ["".join(parts) for parts in product(*choices)]
    return Random(0).sample(every, min(most, len(every)))


DAYS = ["2031-07-14", "2031-07-14", "2031-7-4", "2031/07/14", "31-07-14", "2031-02-30", "0001-01-01", "9999-12-31"]
CLOCKS = ["T04:10:00", " 04:10", "t4:1:2,5", "  04:10:00.1234567", " 24:00:00", " 23:59:60", " 00:00:00", "T04", ""]
ZONES = ["", "", "Z", "z", " +0100", "-03:30", "+25", " UTC", " PDT", " BST", " europe/paris", " GMT+2", " Mars", " "]
WORDS = [
    "infinity",
    "-Infinity",
    "inf",
    "epoch",
    "",
    "soon",
    "2031-07-14Z",
    "12031-07-14",
    "0000-00-00",
    "\xa02031-07-14",
]
MANTISSAS = ["0", "7", "1.", ".5", "1.005", "12345", "1_0", "1__0", "0x1F", "0b1", "nan", "inf", "99999999999", "", "٣"]
NUMBERS = spellings(["", "", "-", " +"], MANTISSAS, ["", "", "e1", "E-1", "e400", "e", " "], most=350)
TEXTS = {
    "BOOLEAN": ["true", "FALSE", "t", "N", "yes", "off", "0", "1", "1.0", "2", "-1", " true ", "", "maybe"],
    "INT": NUMBERS,
    "BIGINT": NUMBERS,
    "DECIMAL(6,2)": NUMBERS,
    "DOUBLE": NUMBERS,
    "TIMESTAMP": [*WORDS, *spellings(DAYS, CLOCKS, ZONES)],
    # A CAST may drop a time of day, and a column may not.
    "DATE": [*WORDS, *spellings(DAYS, ["", " 00:00", "T00:00:00.0"], ZONES, most=100)],
}


def readings(columns, expression, records):
    """By record, its value, if it has one."""
    rows, _ = run(columns, f"SELECT _offset AS at, {expression} AS v FROM s", records)
    return {records[row["at"]]["t"]: row["v"] for row in rows if row["v"] is not None}


@pytest.mark.parametrize("type_", TEXTS)
def test_a_cast_reads_what_a_column_reads_and_nothing_else(type_):
    records = [{"t": text, "j": {"v": text}} for text in TEXTS[type_]]
    in_a_column = readings(f"t {type_}", "t", records)
    assert 5 < len(in_a_column) < len(records)
    for cast in ("CAST", "TRY_CAST"):
        assert readings("t VARCHAR", f"{cast}(t AS {type_})", records) == in_a_column
        assert readings("j JSON", f"{cast}(j -> 'v' AS {type_})", records) == in_a_column
    assert readings("j JSON", f"CAST(j AS STRUCT(v {type_})).v", records) == in_a_column


@pytest.mark.parametrize(
    ("type_", "text", "value"),
    [
        ("TIMESTAMP", "2031-01-01 10:15:00 +0100", "2031-01-01T09:15:00Z"),
        ("TIMESTAMP", "2031-01-01t10:15:00,5z", "2031-01-01T10:15:00.5Z"),
        ("TIMESTAMP", "2031-07-01 10:15 PST", "2031-07-01T18:15:00Z"),
        ("TIMESTAMP", "2031-07-01 10:15 UTC-03:30", "2031-07-01T13:45:00Z"),
        ("TIMESTAMP", "2031/7/1 10:15 Europe/Paris", "2031-07-01T08:15:00Z"),
        ("TIMESTAMP", "2031-12-31 24:00:00", "2032-01-01T00:00:00Z"),
        ("TIMESTAMP", "infinity", "9999-12-31T23:59:59.999999Z"),
        ("DATE", "-infinity", "0001-01-01"),
        ("BOOLEAN", "on", True),
        ("INT", "0x1F", 31),
        ("DECIMAL(6,2)", "12345e-1", exact("1234.5")),
    ],
)
def test_a_spelling_has_its_value_in_a_file_a_literal_and_a_batch_cast(type_, text, value, tmp_path):
    (tmp_path / "t.csv").write_text(f'v,t\n"{text}","{text}"\n')
    with Tables(f"CREATE TABLE t (v {type_}, t VARCHAR)") as tables:
        tables.load("t", tmp_path / "t.csv")
        (row,) = tables.rows(f"SELECT v, CAST(t AS {type_}) AS c, CAST('{text}' AS {type_}) AS l FROM t").json_lines()
    assert exact(row) == {"v": value, "c": value, "l": value}


@pytest.mark.parametrize(
    ("type_", "documents"),
    [
        ("JSON", ['{"a":1.50}', '["\\ud83d"]', '["\\ud83d\\ude00"]', "[1,]", '{"a":NaN}', "-Infinity", '["[1,]:nan"]']),
        ("STRUCT(n INT NOT NULL)", ['{"n":1,"n":2}', '{"N":1}', '{"N":1,"n":2}', "{}", '{"n":null}', "[]"]),
        ("STRUCT(id INT)", ['{"ID":1,"Id":2}', '{"ID":1,"ID":2}', '{"x":"\\udc00","id":1}']),
        ("STRUCT(a STRUCT(n INT)[])", ['{"a":[{"n":1,"n":2}]}', '{"a":[{"n":1}],"a":[null]}', '{"a":{}}']),
        ("BOOLEAN[]", ["[0,1,true,null]", "[2]"]),
    ],
)
def test_json_in_text_reads_as_it_does_in_a_record(type_, documents):
    def found(columns, expression, records):
        rows, reasons = run(columns, f"SELECT {expression} AS v FROM s", records)
        return rows, set(reasons)

    in_a_column = found(f"v {type_}", "v", [f'{{"v":{document}}}'.encode() for document in documents])
    assert all(in_a_column)
    as_text = [{"t": document} for document in documents]
    assert found("t VARCHAR", f"CAST(t AS {type_})", as_text) == in_a_column


def test_json_is_valid_if_a_column_would_read_it():
    texts = {'"\\ud83d"': True, "[1,]": False, "NaN": False, '"NaN"': True}
    rows, _ = run("t VARCHAR", "SELECT JSON_VALID(t) AS v FROM s", [{"t": text} for text in texts])
    assert [row["v"] for row in rows] == list(texts.values())


def test_a_json_null_inside_a_cast_is_null():
    query = "SELECT CAST(j AS STRUCT(a JSON)).a IS NULL AS field, CAST(j.b AS JSON[])[1] IS NULL AS element FROM s"
    assert run("j JSON", query, [{"j": {"a": None, "b": [None]}}]) == ([{"field": True, "element": True}], {})


def test_python_text_may_hold_half_a_pair():
    with Tables("CREATE TABLE t (v VARCHAR)", t=[("cut \ud83d",), json.dumps({"v": "\ude00"})]) as tables:
        assert sorted(row["v"] for row in tables.rows("SELECT v FROM t")) == ["cut \ufffd", "\ufffd"]


def test_an_abbreviation_has_the_one_offset_that_the_zone_database_gives_it():
    offsets = {}
    for name, month in product(available_timezones(), (1, 7)):
        time = datetime(2024, month, 1, tzinfo=UTC).astimezone(ZoneInfo(name))
        offsets.setdefault(time.tzname(), set()).add(time.utcoffset().total_seconds())
    # The Philippines' is the rarer PST by far.
    offsets["PST"].discard(8 * 3600)
    known = {name: {offset} for name in offsets if name.isalpha() and (offset := fixed_offset(name)) is not None}
    assert len(known) > 35
    assert known == {name: offsets[name] for name in known}


@pytest.mark.parametrize(
    ("name", "text"),
    [("t.json", '[{"v":["\\ud83d"]}]'), ("t.jsonl", '{"v":["\\ud83d"]}'), ("t.csv", 'v\n"[""\\ud83d""]"')],
)
def test_a_file_may_hold_half_a_pair(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    assert [column.name for column in infer_columns(tmp_path / name)] == ["v"]
    with Tables("CREATE TABLE t (v VARCHAR[])") as tables:
        tables.load("t", tmp_path / name)
        assert tables.rows("SELECT v FROM t") == [{"v": ["\ufffd"]}]
