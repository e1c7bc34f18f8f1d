"""What `weir check` says of batch transforms, and where it points."""

import re
from contextlib import suppress
from random import Random
from textwrap import dedent

import pytest

from stream_service import Workspace
from stream_service.deploy.project import Context, read_project
from stream_service.settings import Settings
from tests.support.evaluating import graph
from transform_core.errors import Refusals, WeirError
from transform_core.syntax.source import Source

DDL = """
CREATE TABLE orders (id INT PRIMARY KEY, who VARCHAR, amount INT, day DATE, tags VARCHAR[]);
CREATE TABLE people (who VARCHAR PRIMARY KEY, name VARCHAR, total INT, bonus INT);
CREATE TABLE rates (who VARCHAR, year INT, rate INT, PRIMARY KEY (who, year));
CREATE TABLE model (id INT PRIMARY KEY) WITH (category = 'model');
"""


@pytest.fixture
async def check(tmp_path):
    """Gives the errors and the warnings. A keyword is a file's name, and its value a graph or a statement."""
    async with Workspace(Settings(tmp_path / "home")) as workspace:

        async def run(**files):
            paths = [tmp_path / f"{name}.{'yaml' if 'nodes:' in text else 'sql'}" for name, text in files.items()]
            for path, text in zip(paths, files.values(), strict=True):
                path.write_text(dedent(text), encoding="utf-8", newline="")
            try:
                found = [], (await workspace.check(*paths, sql=DDL)).notes
            except Refusals as refusals:
                found = refusals.errors, refusals.warnings
            return [[str(m).replace(f"{tmp_path}/", "").removeprefix("warning: ") for m in each] for each in found]

        yield run


def matching(messages, *patterns):
    assert len(messages) == len(patterns), messages
    for message, pattern in zip(sorted(messages), patterns, strict=True):
        assert re.match(pattern, message, re.DOTALL), message


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
async def test_everything_is_reported_at_once_and_in_its_place(check, newline):
    text = """\
        nodes:
          o: {input: orders}
          a: {aggregate: o, by: [who], values: {s: {sql: SUM(amount), label: Turnover}, n: {sql: COUNT(*), label: Big N}}}
          b: {filter: a, where: "s > 0 AND day IS NULL"}
          c: {formula: a, columns: {x: Turnover + 1, y: who + 1}}
          d: {filter: a, where: Big N > 1}
          e:
            filter: o
            where: |
              id > 0 AND
                amont > 0
          f: {filter: b, where: follows_from_b}
          out: {output: a, to: result, primary_key: n}
    """  # noqa: E501
    errors, warnings = await check(g=dedent(text).replace("\n", newline))
    matching(
        errors,
        "g.yaml:11:9: there is no column amont.*Did you mean amount",
        "g.yaml:13:3: the key of result is too narrow.* who ",
        "g.yaml:4:36: there is no column day: the aggregate node a dropped it",
        'g.yaml:5:32: .*"Turnover" is a label.*: s',
        "g.yaml:5:49: .*VARCHAR",
        'g.yaml:6:.*"Big N" is a label.*: n',
    )
    matching(warnings, *(f"g.yaml:{line}:3: the node . is unused" for line in (12, 4, 5, 6, 7)))


@pytest.mark.parametrize(
    ("nodes", "pattern"),
    [
        ("", "g.yaml:2:3: this transform has no output node"),
        ("a: {append: [o, b]}\nb: {select: a, keep: id}\nz: {output: b, to: r}", "g.yaml:[34]:3: .*cycle: . → . → ."),
        ("z: {output: o, to: model, fields: id}", "g.yaml:3:3: .*orders is lake while model is model"),
        ("z: {output: o, to: people, fields: {who: who, day: total}, mode: update}", "g.yaml:3:54: .*DATE"),
        ("z: {output: o, to: people, fields: [who, amount]}", "g.yaml:3:44: people has no column amount"),
        ("z: {output: oo, to: r}", "g.yaml:3:15: there is no node oo"),
        ("y: {output: o, to: r}\nz: {output: y, to: s}", "g.yaml:4:3: y is an output"),
        ("y: {output: o, to: r}\nz: {output: o, to: r}", "g.yaml:4:3: y replaces r too"),
        pytest.param("a: " + "[" * 5000, "g.yaml:3:.*nested too deeply", id="nested"),
        ("O: {input: people}", "g.yaml:3:3: O stands here twice"),
        ("a: {filter: o, where: id IN (1, 2)}\nz: {output: a, to: r}", "g.yaml:3:35: .*double quotes"),
        ('a: {filter: o, where: "\\ud800"}\nz: {output: a, to: r}', "g.yaml:3:25: .*half a character"),
        ('a: {filter: o, where: "\\U99999999"}', "g.yaml:1:1: this isn't valid YAML"),
    ],
)
async def test_error(check, nodes, pattern):
    errors, _ = await check(g="nodes:\n  o: {input: orders}\n  " + nodes.replace("\n", "\n  "))
    matching(errors, pattern)


@pytest.mark.parametrize(
    ("key", "query", "missing"),
    [
        ("who", "SELECT who, amount FROM orders", "id"),
        ("k", "SELECT LOWER(who) k FROM people", None),
        ("who", "SELECT who, COUNT(*) n FROM orders GROUP BY who, day", "day"),
        ("k", "SELECT COMPOSITE_KEY(who, day) k FROM orders GROUP BY who, day", None),
        ("k", "SELECT 'all' k, COUNT(*) n FROM orders", None),
        ("who", "SELECT who, rate FROM rates", "year"),
        ("who", "SELECT who, rate FROM rates WHERE year = 2031", None),
        ("who", "SELECT who, id FROM orders QUALIFY ROW_NUMBER() OVER (PARTITION BY who ORDER BY day) = 1", None),
        ("who", "SELECT DISTINCT who FROM orders", None),
        ("id", "SELECT id, name FROM orders LEFT JOIN people USING (who)", None),
        ("who", "SELECT who, amount FROM orders JOIN people USING (who)", "id"),
        ("id", "SELECT id, rate FROM orders JOIN rates USING (who)", "year"),
        ("id", "SELECT id, rate FROM orders o JOIN rates r ON o.who = r.who AND year = YEAR(day)", None),
        ("who", "SELECT who FROM people SEMI JOIN orders USING (who)", None),
        ("id", "WITH o AS (SELECT * FROM orders) SELECT a.id, b.amount FROM o a JOIN o b USING (who)", "id"),
        ("id", "WITH o AS (SELECT * FROM orders) SELECT a.id, b.amount FROM o a JOIN o b ON a.amount = b.id", None),
        ("k", "SELECT 'o' || id k FROM orders UNION ALL SELECT 'p' || who FROM people", None),
        ("k", "SELECT who k FROM orders UNION ALL SELECT who FROM people", "id"),
        ("id, n", "SELECT id, n, tag FROM orders, UNNEST(tags) WITH ORDINALITY AS t(tag, n)", None),
    ],
)
async def test_narrow_keys(check, key, query, missing):
    errors, _ = await check(g=f"CREATE TABLE r (PRIMARY KEY ({key})) AS {query}")
    matching(errors, *[f"g.sql:1:14: the key of r is too narrow: rows that differ only in {missing} "] * bool(missing))


def update(column, query):
    return f"-- weir.mode: update\n-- weir.when_absent: keep\nINSERT INTO people (who, {column}) {query}"


TOTALS = "SELECT who, SUM(amount) FROM orders GROUP BY who"


async def test_a_column_has_one_writer(check):
    assert await check(a=update("total", TOTALS), b=update("bonus", TOTALS)) == [[], []]
    errors, _ = await check(a=update("total", TOTALS), b=update("total", TOTALS))
    matching(errors, "b.sql:3:13: a column has one writer, and a writes people.total")


async def test_cycles_between_transforms_go_by_column(check):
    first = update("total", "SELECT who, bonus FROM people")
    assert await check(a=first, b=update("bonus", "SELECT who, LENGTH(name) + bonus FROM people")) == [[], []]
    errors, _ = await check(a=first, b=update("bonus", "SELECT who, total FROM people"))
    matching(errors, "[ab].sql:3:13: this is a cycle")


LEFT = "FROM orders o LEFT JOIN people p USING (who)"


@pytest.mark.parametrize(
    ("query", "words"),
    [
        (f"SELECT amount + bonus s {LEFT}", "bonus is NULL where an outer join"),
        (f"SELECT SUM(b * 2) s FROM (SELECT bonus b {LEFT})", "b is NULL where an outer join"),
        (f"SELECT amount * 2 s {LEFT}", None),
        (f"SELECT amount + COALESCE(bonus, 0) s, COALESCE(total + 1, 0) t {LEFT}", None),
        (f"SELECT CASE WHEN bonus IS NULL THEN 0 ELSE bonus + 1 END s {LEFT}", None),
        (f"SELECT amount + bonus s {LEFT} WHERE p.who IS NOT NULL", None),
        ("SELECT amount + bonus s FROM orders JOIN people USING (who)", None),
        ("SELECT id FROM orders JOIN rates USING (who)", "multiply rows: its right side .* one who"),
        ("SELECT id FROM orders RIGHT JOIN people USING (who)", "multiply rows: its left side"),
        ("SELECT id FROM orders o JOIN rates r ON o.who = r.who AND year > 2031", "multiply rows"),
        ("SELECT id FROM orders o JOIN rates r ON o.who = r.who AND year = 2031", None),
        ("SELECT id FROM orders o JOIN rates r ON o.who = r.who WHERE rate > 0 AND year = 2031", None),
        ("SELECT id FROM orders JOIN (SELECT who FROM rates GROUP BY who) USING (who)", None),
        ("SELECT id FROM orders SEMI JOIN rates USING (who)", None),
    ],
)
async def test_warnings_about_joins(check, query, words):
    errors, warnings = await check(g=f"CREATE TABLE r AS\n{query}")
    assert not errors
    matching(warnings, *[f"g.sql:2:.*{words}"] * bool(words))


@pytest.mark.parametrize(
    ("nodes", "pattern"),
    [
        ("n: {join: [o, r], keys: who}", "g.yaml:5:13: this join can multiply rows"),
        ("n: {join: [o, r], keys: who, multiplies: true}", None),
        ("n: {join: [o, r], keys: who, how: lookup}", "g.yaml:5:17: r can have several rows"),
        ("n: {join: [o, r], keys: who, how: lookup, order_by: year}", None),
        ("n: {join: [o, r], keys: {who: who, id: year}, how: lookup}", None),
        ("n: {select: o, keep: id}", "g.yaml:4:3: the node r is unused"),
        ("n: {sql: SELECT id FROM o SEMI JOIN r USING (who)}", None),
        (
            "j: {join: [o, r], keys: {who: who, id: year}, how: left}\nn: {formula: j, columns: {x: amount * rate}}",
            "g.yaml:6:41: rate is NULL",
        ),
    ],
)
async def test_warnings_in_a_graph(check, nodes, pattern):
    errors, warnings = await check(g=graph("o: {input: orders}\nr: {input: rates}\n" + nodes))
    assert not errors
    matching(warnings, *filter(None, [pattern]))


@pytest.mark.parametrize(("other", "warns"), [("orders", True), ("rates", False)])
async def test_a_join_to_a_table_that_the_other_side_derives_from(check, other, warns):
    errors, warnings = await check(
        a="CREATE TABLE a (PRIMARY KEY (who)) AS SELECT who, SUM(amount) s FROM orders GROUP BY who",
        b="CREATE TABLE b (PRIMARY KEY (who)) AS SELECT * FROM a",
        c=f"CREATE TABLE c AS SELECT who, s\nFROM {other} JOIN b USING (who)",
    )
    assert not errors
    matching(warnings, *["c.sql:2:13: b already derives from orders"] * warns)


WHOLE = """\
variables: {v: {type: INT, default: 1}}
nodes:
  o: {input: orders, columns: [id, who, amount, tags], lookups: [{table: rates, keys: who, columns: rate, order_by: year}]}
  p: {input: people}
  a: {filter: o, where: "amount > $v"}
  b: {formula: a, columns: {x: {sql: amount * 2, type: BIGINT, label: X}, r: RANK() OVER (ORDER BY x)}}
  c: {join: [b, p], how: left, keys: {who: who}, right: {name: n}, multiplies: false}
  d: {flatten: c, column: tags, as: tag, position: nth, keep_empty: true}
  e: {hierarchy: d, id: id, parent: nth, label: n, separator: x, path: way}
  f: {append: [e, a]}
  g: {pivot: f, by: [who], on: tag, in: {a: one}, values: {s: SUM(x)}}
  h: {aggregate: g, by: who, values: {total: MAX(one)}}
  i: {sql: SELECT * FROM h}
  j: {python: [i], code: "def transform(i): pass", columns: {who: VARCHAR, total: INT}, timeout: 1 minute}
  k: {select: j, keep: [who], rename: {total: t}}
  y: {output: k, to: people, mode: update, fields: {who: who, t: total}, when_absent: {total: 0}, sequence: 1}
  z: {output: k, to: r, primary_key: [who], key_qualifier: {s: x}}
"""  # noqa: E501
JUNK = [
    *"[] {} null ~ '' \"\" [[a]] {a:{b:c}} *x &x &x[*x] !!set !x ? - | > # $ * 1e999 -1 <<".split(),  # noqa: SIM905
    *("[{}]", "{a: b}", "[a, a]", "{<<: 1}", "{[a]: b}", '"\\0"', "\t", "\x00", "\n---\n", "\ufeff", "o", "z", "who"),
]


def mutations(random, count):
    parts = re.split(r"(\w+|\[[^][]*\]|\{[^{}]*\})", WHOLE)
    words = re.split(r"(\w+)", WHOLE)
    for _ in range(count):
        pieces = list(random.choice([parts, words]))
        pieces[random.randrange(1, len(pieces), 2)] = random.choice([*JUNK, *random.sample(pieces, 10)])
        yield "".join(pieces)


def test_no_mutation_gives_a_traceback():
    context = Context(read_project([Source("t.sql", DDL)], Context()).objects)
    read_project([Source("g.yaml", WHOLE)], context).checked()
    for text in [*mutations(Random(1), 120), *JUNK, "%YAML 1.9\n---\na: b"]:
        with suppress(WeirError):
            read_project([Source("g.yaml", text)], context).checked()
