"""Text and JSON are an INT only if they are a whole number, as in a record's field. Numbers round."""

from fractions import Fraction
from itertools import product

import pytest

from tests.support.running import run

MANTISSAS = ["0", "0.0", "7", "1.5", "1.50", "2.", ".5", "15", "150", "100.00", "0.025", "1.0000000000000000000000001"]
TEXTS = ["".join(parts) for parts in product(["", "-", " +"], MANTISSAS, ["", "e0", "e1", "E+3", "e-1", "E-2", "e-30"])]


@pytest.mark.parametrize("type_", ["INT", "BIGINT"])
@pytest.mark.parametrize("source", ["VARCHAR", "JSON"])
def test_text_is_cast_only_if_it_is_whole(source, type_):
    records = [{"t": text} for text in TEXTS]
    whole = [int(number) if number.denominator == 1 else None for number in map(Fraction, TEXTS)]

    tried, reasons = run(f"t {source}", f"SELECT TRY_CAST(t AS {type_}) AS n FROM s", records)
    assert (dict(zip(TEXTS, (row["n"] for row in tried), strict=True)), reasons) == (
        dict(zip(TEXTS, whole, strict=True)),
        {},
    )

    rows, reasons = run(f"t {source}", f"SELECT CAST(t AS {type_}) AS n FROM s", records)
    assert [row["n"] for row in rows] == [number for number in whole if number is not None]
    assert set(reasons) == {offset for offset, number in enumerate(whole) if number is None}


def test_the_rule_holds_inside_json_and_numbers_still_round():
    query = "SELECT TRY_CAST(j AS INT[]) AS a, TRY_CAST(j->0 AS INT) AS n, CAST(d AS INT) AS d FROM s"
    assert run("j JSON, d DECIMAL(3,1)", query, [{"j": [1.5], "d": 1.5}, {"j": [2.0], "d": -2.5}]) == (
        [{"a": None, "n": None, "d": 2}, {"a": [2], "n": 2, "d": -3}],
        {},
    )


@pytest.mark.parametrize("offset", ["+130", "+01:99"])
def test_an_offset_that_is_none_is_a_problem(offset):
    rows, reasons = run("ts TIMESTAMP", "SELECT ts FROM s", [{"ts": f"2031-01-01 10:00:00 {offset}"}])
    assert (rows, list(reasons)) == ([], [0])
