import gzip
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batch.files import read_file, read_lines
from transform_core.errors import BadInput
from transform_core.types import BIGINT, BOOLEAN, DATE, DOUBLE, INT, JSON, TIMESTAMP, VARCHAR, Column, array

PEOPLE = {"id": INT, "full_name": VARCHAR}
ANN, BOB = '{"id":1,"full_name":"Ann"}', '{"id":2,"full_name":"Bob"}'


@pytest.fixture
def chunks(tmp_path):
    def chunks(content, types=PEOPLE, name="data", null=None):
        path = tmp_path / name
        if isinstance(content, pa.Table):
            pq.write_table(content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_file(path, [Column(name=n, type=t) for n, t in types.items()], null=null, label="f"))

    return chunks


@pytest.fixture
def read(chunks):
    def read(*args, **options):
        return {n: v.decode() for c in chunks(*args, **options) for n, v in zip(c.numbers, c.values, strict=True)}

    return read


@pytest.fixture
def refusal(chunks):
    def refusal(*args, **options):
        with pytest.raises(BadInput) as caught:
            chunks(*args, **options)
        return str(caught.value)

    return refusal


@pytest.mark.parametrize("name", ["data", "data.json", "data.JSONL"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_json_lines_pass_through(chunks, name, pack):
    [chunk] = chunks(pack(b'\xef\xbb\xbf{"id": \r\n\n \n {"id": 1.10} \n\xff\n{"$delete": {"id": 1}}'), name=name)
    assert chunk.values == [b'{"id": ', b' {"id": 1.10} ', b"\xff", b'{"$delete": {"id": 1}}']
    assert (chunk.numbers, chunk.unit, chunk.done) == ([1, 4, 5, 6], "line", 1.0)


@pytest.mark.parametrize(
    ("content", "values", "unit"),
    [
        ('[{"id": 0.10000000000000000001}, 7]', [b'{"id": 0.10000000000000000001}', b"7"], "row"),
        ('[\n{"id":1},\n{"id":2}\n]\n', [b'{"id":1}', b'{"id":2}'], "row"),
        ('{\n "id": [\n{"a":1}\n]\n}\n', [b'{\n "id": [\n{"a":1}\n]\n}'], "row"),
        ('[1]\n{"id":1}\n', [b"[1]", b'{"id":1}'], "line"),
        ('oops\n{"id":1}\n', [b"oops", b'{"id":1}'], "line"),
        ('{"id":1}\r{"id":2}\r', [b'{"id":1}', b'{"id":2}'], "line"),
    ],
)
def test_the_content_tells_the_form_of_json(chunks, content, values, unit):
    assert [(chunk.values, chunk.unit) for chunk in chunks(content)] == [(values, unit)]


@pytest.mark.parametrize("content", ["", "\n \n", "[]", "id,full_name\n"])
def test_no_rows(chunks, content):
    assert chunks(content) == []


def test_raw_lines(tmp_path):
    (tmp_path / "raw").write_bytes(gzip.compress(b"[\r\n\n\x00\xff\n"))
    assert [(c.values, c.numbers) for c in read_lines(tmp_path / "raw")] == [([b"[", b"\x00\xff"], [1, 3])]


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ("id,full_name\n1,Ann\n2,Bob", [2, 3]),
        ("\ufeffID;Full Name\r\n1;Ann\r\n2;Bob\r\n", [2, 3]),
        ("FullName\textra\t id \rAnn\tx\t1\rBob\t\t2\r", [2, 3]),
        ('"id"|"full-name"\n"1"|"Ann"\n""|""\n"2"|"Bob"\n', [2, 4]),
        ('id, full_name\n1, "Ann"\n 2 , Bob \n', [2, 3]),
        ("People, by id\n,\nid,full_name\n\n1,Ann\n  \n2,Bob\n,\n", [5, 7]),
        ("sep=;\nid;full_name;\n1;Ann\n2;Bob;;\n", [3, 4]),
        ("id,full_name\n1,Ann\nid,full_name\n2,Bob\n", [2, 4]),
        ('id,"full\nname",x\n1,Ann,"a\n{""b"": 1}"\n2,Bob,5" nail\n', [3, 5]),
    ],
)
def test_csv_as_people_save_it(read, content, lines):
    assert read(content) == dict(zip(lines, [ANN, BOB], strict=True))


def test_null_and_empty_cells(read):
    assert list(read('id,full_name\n1,\n"",x\n3,""\nNA,NA\n"NA","NA"\n6," a ""\\"\n', null="NA").values()) == [
        '{"id":1,"full_name":null}',
        '{"id":null,"full_name":"x"}',
        '{"id":3,"full_name":""}',
        '{"id":null,"full_name":null}',
        '{"id":null,"full_name":"NA"}',
        r'{"id":6,"full_name":" a \"\\"}',
    ]


def test_the_closest_header_wins_and_a_missing_column_is_null(read):
    assert read("_id,A B,a_b\n1,2,3\n", {"a b": INT, "a_b": INT, "id": INT}) == {2: '{"a b":2,"a_b":3,"id":null}'}


@pytest.mark.parametrize(
    ("type_", "cells", "tokens"),
    [
        (BIGINT, ["9007199254740993", "007", "+5", "12.0", "1 x"], ["9007199254740993", "7", "5", "12.0", '"1 x"']),
        (INT, ["1,234"], ["1234"]),
        (DOUBLE, ["1.234"], ["1.234"]),
        (DOUBLE, ["1,234", "2.50", ".5", "1E+03", "NaN"], ["1234", "2.50", "0.5", "1E+03", '"NaN"']),
        (DOUBLE, ["1.234", "1,234", "1\xa0234,5"], ["1234", "1.234", "1234.5"]),
        (DOUBLE, ["(7.25)", "7.25-", "\u22127", "1,23,4", "$5"], ["-7.25", "-7.25", "-7", '"1,23,4"', '"$5"']),
        (BOOLEAN, ["TRUE", "no", "1", "maybe"], ["true", "false", "true", '"maybe"']),
        (DATE, ["01/02/2024", "25.3.2024"], ['"2024-02-01"', '"2024-03-25"']),
        (DATE, ["01/02/2024", "3/25/2024"], ['"2024-01-02"', '"2024-03-25"']),
        (DATE, ["2024/1/2", "2-Jan-2024", "January 2nd, 2024", "20240102"], ['"2024-01-02"'] * 4),
        (DATE, ["5/5/2024", "1/2/24", "30/02/2024"], ['"2024-05-05"', '"1/2/24"', '"30/02/2024"']),
        (TIMESTAMP, ["3/25/2024 12:05 AM", "1700000000"], ['"2024-03-25T00:05"', "1700000000"]),
        (TIMESTAMP, ["2 Jan 2024 1:05:09 pm +0530"], ['"2024-01-02T13:05:09+0530"']),
        (VARCHAR, ["007", "01/02/2024", "é\t"], ['"007"', '"01/02/2024"', '"é\\t"']),
        (JSON, ['{"a":\n1.10}', "word"], ['{"a": 1.10}', '"word"']),
        (array(INT), ["[1, 2]", "[1,"], ["[1, 2]", '"[1,"']),
    ],
)
def test_spellings(read, type_, cells, tokens):
    content = "v\n" + "".join('"' + cell.replace('"', '""') + '"\n' for cell in cells)
    assert list(read(content, {"v": type_}).values()) == [f'{{"v":{token}}}' for token in tokens]


def test_a_later_chunk_settles_an_earlier_one(chunks):
    first, second = chunks("v\n" + "01/02/2024\n" * 20_000 + "13/02/2024\n", {"v": DATE})
    assert (len(first.values), first.values[0]) == (20_000, b'{"v":"2024-02-01"}')
    assert (second.numbers, second.done) == ([20_002], 1.0)


def test_long_rows_make_short_chunks(chunks):
    assert [len(chunk.values) for chunk in chunks("id,full_name\n" + f"1,{'x' * (1 << 20)}\n" * 10)] == [8, 2]


@pytest.mark.parametrize(
    ("type_", "content", "message"),
    [
        (DATE, "v\n\n01/02/2024\n", "f:3: v: '01/02/2024' could be 2024-01-02 or 2024-02-01, and nothing in the"),
        (DATE, "v\n13/1/2024\n1/13/2024\n1/2/2024\n", "f:4: v: '1/2/2024' could be 2024-01-02 or 2024-02-01, and the"),
        (DOUBLE, 'v\n"1,234"\n', "f:2: v: '1,234' could be 1.234 or 1234, and nothing in the column settles which.\n"),
        (INT, "v;w\n1.000;x\n", "f:2: v: '1.000' could be 1.000 or 1000"),
        (JSON, "v\n{'a': 1}\n", "f:2: v: \"{'a': 1}\" isn't valid JSON."),
    ],
)
def test_doubtful_values_stop(refusal, type_, content, message):
    assert refusal(content, {"v": type_}).startswith(message)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,id\n", "f:1: none of the file's columns ('a', 'b') is a declared one (id, full_name)."),
        ("ID,Id\n1,2\n", "f:1: the columns 'ID' and 'Id' both match id."),
        ("id,full_name\n1,Ann\n2\n", "f:3: the header has 2 cells, but this row has 1: '2'."),
        ("id,full_name\n1,Lee, Ann\n", "f:2: the header has 2 cells, but this row has 3: '1,Lee,Ann'."),
        ('id,full_name\n1,"Ann\n2,Bob\n', "f:2: a quote in this row is never closed."),
        ('id,"full_name\n1,Ann\n', "f:1: a quote in this row is never closed."),
        ("id,full_name\n1,Ann\nTotal,\n", "f:3: the last row looks like a total: 'Total,'."),
        ("id,full_name\n1,Zoë\n".encode("latin-1"), "f:2: this isn't UTF-8 text."),
        ('{"id": 1}\n'.encode("utf-16"), "f:1: this isn't UTF-8 text."),
        (b"\x89PNG\r\n", "f:1: this isn't UTF-8 text."),
        (b"PK\x03\x04", "f:1: this is a spreadsheet or a zip archive."),
        (b"PAR1\x15junk", "f:1: this can't be read as Parquet"),
        (gzip.compress(b"id\n1\n", mtime=0)[:-6], "f:1: the gzip data is cut short or damaged."),
        ('[\n{"id": 1},\n]', "f:3: this isn't valid JSON: trailing comma in array."),
        ('[\n{"id": 1},\n{"id"', "f:3: this isn't valid JSON: input data was truncated."),
    ],
)
def test_bad_files(refusal, content, message):
    assert refusal(content).startswith(message)


@pytest.mark.parametrize(("name", "message"), [("gone", "f:1: can't read the file: no such"), ("", "f:1: this is a d")])
def test_not_a_file(tmp_path, name, message):
    with pytest.raises(BadInput, match=message):
        list(read_file(tmp_path / name, [Column(name="id", type=INT)], label="f"))


@pytest.mark.parametrize(
    ("type_", "values", "token"),
    [
        (BIGINT, pa.array([9007199254740993, None]), "9007199254740993"),
        (DOUBLE, pa.array([1.234, None], pa.float32()), "1.234"),
        (DOUBLE, pa.array([float("-inf"), None]), '"-Infinity"'),
        (DOUBLE, pa.array([Decimal("1.10"), None]), "1.10"),
        (BOOLEAN, pa.array([True, None]), "true"),
        (DATE, pa.array([date(2024, 1, 2), None]), '"2024-01-02"'),
        (DATE, pa.array(["25/3/2024", None]), '"2024-03-25"'),
        (
            TIMESTAMP,
            pa.array([datetime(2024, 1, 2, 10, tzinfo=UTC), None], pa.timestamp("ns", "Asia/Tokyo")),
            '"2024-01-02T10:00:00Z"',
        ),
        (VARCHAR, pa.array(['a"', None]).dictionary_encode(), r'"a\""'),
        (VARCHAR, pa.array([UUID(int=1).bytes, None], pa.uuid()), '"00000000-0000-0000-0000-000000000001"'),
        (JSON, pa.array(['{"a": 1}', None], pa.large_string()), '{"a": 1}'),
        (JSON, pa.array([{"a": [1, None], "b": None}, None]), '{"a":[1,null],"b":null}'),
        (JSON, pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())), '{"k":1}'),
        (array(VARCHAR), pa.array([[], None], pa.large_list(pa.string())), "[]"),
    ],
)
def test_parquet_values(read, type_, values, token):
    assert read(pa.table({"x": [1, 2], "V": values}), {"v": type_}) == {1: f'{{"v":{token}}}', 2: '{"v":null}'}


def test_gzipped_parquet_in_chunks(chunks):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"ID": range(20_001)}), sink)
    _, last = chunks(gzip.compress(sink.getvalue()))
    assert (json.loads(last.values[0]), last.numbers) == ({"id": 20_000, "full_name": None}, [20_001])
    assert (last.unit, last.done) == ("row", 1.0)


def test_parquet_bytes_that_are_not_text(refusal):
    assert refusal(pa.table({"full_name": [b"\xff"]})).startswith("f:1: full_name holds binary values")
