"""UNION drops a record's equal rows, also where the compiler could think that there are none."""

import pytest

from tests.support.running import compiled, play


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("SELECT 'a' AS k, n FROM s UNION SELECT 'b', n FROM s", 2),
        ("SELECT 'a' AS k, n FROM s UNION SELECT 'b', n FROM s UNION SELECT 'a', n FROM s", 2),
        ("(SELECT 'a' AS k FROM s UNION ALL SELECT 'a' FROM s) UNION SELECT 'b' FROM s", 2),
        ("SELECT 'a' AS k, item FROM s, UNNEST(list) AS u(item) UNION SELECT 'b', n FROM s", 2),
        ("SELECT '01' AS k FROM s UNION SELECT '1' FROM s UNION SELECT n FROM s", 1),
        ("(SELECT '01' AS k FROM s UNION SELECT '1' FROM s) UNION SELECT 'x' FROM s", 3),
    ],
)
def test_equal_rows_become_one(query, count):
    values, reasons = play(compiled("n INT, list INT[]", query), [b'{"n": 1, "list": [1, 1]}'])
    assert (len(values), reasons) == (count, {})
