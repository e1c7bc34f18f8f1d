"""What is over a limit is refused clearly, and what is just under it works."""

import pytest

from tests.support.running import compiled, run
from transform_core import limits
from transform_core.errors import Refused


def nest(template, times, core="n"):
    for _ in range(times):
        core = template.replace("@", core)
    return core


def chain_of_ctes(body, count):
    ctes = (f"c{n + 1} AS ({body.replace('@', f'c{n}')})" for n in range(count))
    return f"WITH c0 AS (SELECT n FROM s), {', '.join(ctes)} SELECT n FROM c{count}"


LARGE = {
    "OR": (" OR ".join(f"n = {k}" for k in range(400)), True),
    "OR that can fail": (" OR ".join(f"14 // n = {k}" for k in range(400, 0, -1)), True),
    "AND that can fail": (" AND ".join(f"14 // n < {k}" for k in range(3, 403)), True),
    "||": (" || ".join(["n"] * 400), "7" * 400),
    "+": (" + ".join(["n"] * 400), 2800),
    "decimal +": (" + ".join(["0.5", *["n"] * 400]), 2800.5),
    "+ of products": (" + ".join(["n * n"] * 400), 19_600),
    "/": (" / ".join(["n", *["1"] * 100]), 7),
    "CASE": (nest("CASE WHEN n > 0 THEN @ + 1 END", 90), 97),
    "CASE in a condition": (nest("CASE WHEN @ > 0 THEN n END", 90), 7),
    "AND within OR": (nest("(14 // n = 0 OR (14 // n = 2 AND @))", 20, "true"), True),
    "calls": (nest("ABS(@)", 90), 7),
    "COALESCE": (nest("COALESCE(@, 1 // n)", 90), 7),
    "calls that repeat their argument": (nest("REPLACE(@, 'a', 'b')", 90, "n || 'a'"), "7b"),
    "NULLIF": (nest("NULLIF(@, 0)", 90), 7),
    "TRY_CAST": (nest("TRY_CAST(@ + 1 AS BIGINT) :: INT", 45), 52),
    "WHEN": (f"CASE n {' '.join(f'WHEN {k} THEN {2 * k}' for k in range(1000))} END", 14),
    "IN": (f"n IN ({', '.join(map(str, range(10_000)))})", True),
    "IN with dates": (f"DATE '2007-01-01' + n IN ({', '.join(repr(f'{y}-01-08') for y in range(1800, 2100))})", True),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_large_expression_works(name):
    expression, value = LARGE[name]
    assert run("n INT", f"SELECT {expression} AS v FROM s", [{"n": 7}]) == ([{"v": value}], {})


def test_a_stream_of_a_thousand_columns():
    row = {f"c{n}": n for n in range(1000)}
    assert run(", ".join(f"{name} INT" for name in row), "SELECT * FROM s", [row]) == ([row], {})


@pytest.mark.parametrize(("union", "count"), [("UNION ALL", 200), ("UNION", 100)])
def test_two_hundred_branches(union, count):
    query = f" {union} ".join(f"SELECT n + {k // 2 if count == 100 else k} AS v FROM s" for k in range(200))
    assert run("n INT", query, [{"n": 0}]) == ([{"v": v} for v in range(count)], {})


def test_a_long_chain_of_ctes():
    assert run("n INT", chain_of_ctes("SELECT n + 1 AS n FROM @", 100), [{"n": 7}]) == ([{"n": 107}], {})


TOO_LARGE = {
    "size": ("SELECT n FROM s -- " + "x" * limits.SQL_FILE_BYTES, "limit of 1 MiB"),
    "brackets": (f"SELECT {nest('(@)', 101)} AS v FROM s", "limit of 100 levels"),
    "a chain": (f"SELECT {' + '.join(['n'] * 5000)} AS v FROM s", "limit of 500 levels"),
    "prefixes": (f"SELECT {'NOT ' * 20_000} true AS v FROM s", "limit of 500 levels"),
    "CTEs that double": (chain_of_ctes("SELECT n FROM @ UNION ALL SELECT n FROM @", 40), "2,000 steps"),
    "aliases that double": (
        f"SELECT n AS a0, {', '.join(f'a{k} + a{k} AS a{k + 1}' for k in range(40))} FROM s",
        "size limit",
    ),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_statement_over_a_limit_is_refused(name):
    query, words = TOO_LARGE[name]
    with pytest.raises(Refused, match=words):
        compiled("n INT", query)


def test_record_size():
    def padded(size):
        return b'{"n":1,"pad":"' + b"x" * (size - 16) + b'"}'

    rows, reasons = run("n INT", "SELECT n FROM s", [padded(limits.RECORD_BYTES + 1), padded(limits.RECORD_BYTES)])
    assert rows == [{"n": 1}]
    assert reasons == {0: "the record has 8,388,609 bytes, over the limit of 8,388,608"}


def test_record_nesting():
    def nested(levels):
        return b'{"j":' + b"[" * (levels - 1) + b"]" * (levels - 1) + b"}"

    records = [nested(129), nested(128), nested(100_000), {"j": "[" * 500}]
    rows, reasons = run("j JSON", "SELECT JSON_TYPE(j) AS v FROM s", records)
    assert rows == [{"v": "ARRAY"}, {"v": "VARCHAR"}]
    assert reasons == dict.fromkeys((0, 2), "the record is nested over the limit of 128 levels")


@pytest.mark.parametrize("call", ["REPEAT('x', n)", "LPAD('', n, 'x')", "RANGE(0, n)"])
def test_a_small_record_builds_no_huge_value(call):
    rows, reasons = run("n INT", f"SELECT LENGTH({call}) AS v FROM s", [{"n": 2_000_000_000}, {"n": 100_000}])
    assert rows == [{"v": 100_000}]
    assert "over the limit" in reasons[0]


def test_too_much_output_sets_only_its_record_aside():
    query = "SELECT REPEAT('x', size) AS v FROM s, UNNEST(RANGE(0, n))"
    records = [{"size": 500_000, "n": 200}, {"size": 1, "n": 1}, {"size": 1_048_570, "n": 1}]
    rows, reasons = run("size INT, n INT", query, records)
    assert rows == [{"v": "x"}]
    assert "limit of 64 MiB" in reasons[0]
    assert "the limit is 1,048,588" in reasons[2]
