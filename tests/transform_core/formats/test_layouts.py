"""Records that are laid out alike are split in bulk, and that changes neither a value nor a reason."""

import json
from random import Random

import pytest

from tests.transform_core.formats.test_codec import mutated
from transform_core import types
from transform_core.formats import binary, layouts
from transform_core.formats.decode import RowDecoder

INNER = (types.Column(name="n", type=types.INT, not_null=True), types.Column(name="word", type=types.VARCHAR))
COLUMNS = [
    types.Column(name="id", type=types.BIGINT),
    types.Column(name="Name", type=types.VARCHAR),
    types.Column(name="inner", type=types.struct(INNER)),
    types.Column(name="price", type=types.decimal(6, 2)),
    types.Column(name="ok", type=types.BOOLEAN, not_null=True),
    types.Column(name="absent", type=types.DATE),
]
WORDS = ["", "plain", "é", ":", '":', '","price":', "a\\b", "line\nbreak", "null", "😀", "{}", None]
ODD = ["01", "1.", "-", "nul", '"', '""a"', '"a', "1,2", '1,"id" :2', "[1]", "{}", '"\t"', '"\\x"', "1 ", "tru", "1e5"]


def records(random, count):
    separators, ascii_only = random.choice([(",", ":"), (", ", ": "), (",\n  ", ": ")]), random.random() < 0.5
    words = random.choice([WORDS, WORDS[:3]])
    for number in range(count):
        inner = random.choice([None, {"n": random.choice([7, 0, None, "x"]), "word": random.choice(words)}])
        row = {"id": number, "name": random.choice(words), "extra": 1, "inner": inner, "price": 1.25, "ok": True}
        text = json.dumps(row, separators=separators, ensure_ascii=ascii_only)
        if (chance := random.random()) < 0.05:
            text = text.replace(random.choice(["1.25", "true", '"plain"', f"{number},"[:-1]]), random.choice(ODD), 1)
        elif chance < 0.1:
            text = text.replace(f'"extra"{separators[1]}1', f'"extra"{separators[1]}{random.choice(ODD)}')
        yield mutated(random, text.encode()) if chance > 0.85 else text.encode()


def decoded(values):
    arrays, reasons = RowDecoder(COLUMNS).decode(values)
    rows = zip(*(array.to_pylist() for array in arrays), strict=True)
    return [reasons.get(index, row) for index, row in enumerate(rows)]


@pytest.mark.parametrize("seed", range(25))
def test_splitting_in_bulk_agrees_with_parsing_each(seed, monkeypatch):
    values = binary.column(list(records(Random(seed), 1500)))[seed:]
    monkeypatch.setattr(layouts, "FEWEST_RECORDS", 10**9)
    parsed = decoded(values)
    monkeypatch.setattr(layouts, "FEWEST_RECORDS", 20)
    assert decoded(values) == parsed


def test_each_usual_layout_is_found():
    shapes = ['{{"id":{0},"inner":null}}', '{{"id": {0}, "inner": {{"n": {0}, "word": "a:\\"{0}"}}}}']
    values = binary.column([shapes[number % 2].format(number).encode() for number in range(1000)])
    found = {alike.meaning: alike for alike in layouts.split_alike(values, lambda layout: layout.numbered)}
    assert found[b'{"id":0,"inner":1}'].rows.tolist() == list(range(0, 1000, 2))
    tokens = found[b'{"id": 0, "inner": {"n": 1, "word": 2}}'].tokens
    assert [column[-1].as_py() for column in tokens] == [b"999", b"999", b'"a:\\"999"']
