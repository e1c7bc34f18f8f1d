"""Each kind of node with each of its fields, variables, odd names, and YAML's traps."""

import json
from datetime import date
from decimal import Decimal as D

import pytest

from batch.compile import recompile
from batch.engine.session import Session
from batch.graph.document import read_document
from tests.support.evaluating import Tables, bag, graph
from transform_core.errors import BadInput, Refused, RunFailed
from transform_core.syntax.source import Source

DDL = '''
CREATE TABLE orders (id INT PRIMARY KEY, who VARCHAR, amount DECIMAL(8,2), q VARCHAR);
CREATE TABLE people (who VARCHAR PRIMARY KEY, name VARCHAR, team INT);
CREATE TABLE teams (team INT, title VARCHAR, since INT);
CREATE TABLE docs (id INT PRIMARY KEY, items JSON, tags VARCHAR[], place STRUCT(x INT, y INT));
CREATE TABLE roles (id INT, parent INT, name VARCHAR);
CREATE TABLE "odd one" ("select" INT, "it's ""so""" VARCHAR, "größe" INT, "a.b" INT, "on" VARCHAR, "{0}" INT);
'''
ROWS = {
    "orders": [(1, "a", "10.00", "Q1"), (2, "a", "0.50", "Q2"), (3, "z", None, "Q1"), (4, None, "2.00", None)],
    "people": [("a", "O'Neil", 1), ("b", "Bo", 2)],
    "teams": [(1, "old", 2001), (1, "new", 2009), (1, "undated", None)],
    "docs": [(1, [{"sku": "s", "qty": 2}, {"sku": "t"}], ["x", "y"], {"x": 1, "y": 2}), (2, None, [], None)],
    "roles": [(1, None, "top"), (2, 1, "mid"), (3, 2, "low"), (4, 4, "self"), (5, 99, "lost")],
    "odd one": [(1, "x", 2, 3, "no", 4), (2, "x", 5, 6, "1.10", 7)],
}
INPUTS = "".join(f"{name}: {{input: {name}}}\n" for name in ROWS)
IDS = "left: [id], right: [name], keys: who"
PAIRS = [(1, "O'Neil"), (2, "O'Neil")]


@pytest.fixture(scope="module")
def tables():
    with Tables(DDL, **ROWS) as loaded:
        yield loaded


def check(rows, names, expected):
    assert [column.name for column in rows.columns] == (names.split() if isinstance(names, str) else names)
    assert bag(rows) == bag(expected)


@pytest.mark.parametrize(
    ("node", "names", "expected"),
    [
        ("input: people, description: all of it", "who name team", ROWS["people"]),
        ("input: PEOPLE, columns: [TEAM, {who: code}]", "team code", [(1, "a"), (2, "b")]),
        (
            "input: orders, columns: id, lookups: [{table: people, keys: who, columns: {team: t}},"
            " {table: teams, keys: {t: team}, columns: title, order_by: since DESC}]",
            "id t title",
            [(1, 1, "new"), (2, 1, "new"), (3, None, None), (4, None, None)],
        ),
        ("filter: teams, where: since <> 2001", "team title since", [(1, "new", 2009)]),
        (
            'formula: people, columns: {team: team * 10, part: {sql: team / 3, type: "DECIMAL(4,1)", label: A Third},'
            " name: RANK() OVER (ORDER BY part DESC)}",
            "who name team part",
            [("a", 2, 10, D("3.3")), ("b", 1, 20, D("6.7"))],
        ),
        ("select: people, keep: [team, {who: WHO}]", "team WHO", [(1, "a"), (2, "b")]),
        ("select: people, drop: name, rename: {who: team, team: who}", "team who", [("a", 1), ("b", 2)]),
        (f"join: [orders, people], {IDS}", "id name", PAIRS),
        (f"join: [orders, people], {IDS}, how: left", "id name", [*PAIRS, (3, None), (4, None)]),
        (f"join: [orders, people], {IDS}, how: right", "id name", [*PAIRS, (None, "Bo")]),
        (
            "join: [orders, people], how: full, keys: [who], left: [id, who]",
            "id who name team",
            [*((n, "a", "O'Neil", 1) for n in (1, 2)), (3, "z", None, None), (4, *[None] * 3), (None, "b", "Bo", 2)],
        ),
        (
            "join: [people, teams], how: lookup, keys: team, order_by: since, left: who, right: title",
            "who title",
            [("a", "old"), ("b", None)],
        ),
        (
            "join: [roles, roles], keys: {parent: id}, left: name, right: {name: boss}, multiplies: true",
            "name boss",
            [("mid", "top"), ("low", "mid"), ("self", "self")],
        ),
        (
            "append: [people, teams]",
            "who name team title since",
            [*((*row, None, None) for row in ROWS["people"]), *((None, None, *row) for row in ROWS["teams"])],
        ),
        (
            "aggregate: orders, by: {who: p}, values: {n: COUNT(*), s: {sql: SUM(amount * 2), type: INT}}",
            "p n s",
            [("a", 2, 21), ("z", 1, None), (None, 1, 4)],
        ),
        ("aggregate: orders, by: q", "q", [("Q1",), ("Q2",), (None,)]),
        ("aggregate: orders, values: {n: COUNT(who)}", "n", [(3,)]),
        (
            "pivot: orders, by: who, on: q, in: [Q1, {Q2: second}], values: {s: SUM(amount)}",
            "who Q1 second",
            [("a", 10, 0.5), ("z", None, None), (None, None, None)],
        ),
        (
            "pivot: orders, on: q, in: {Q1: a, null: b}, values: {n: COUNT(*), big: COUNT(*) FILTER (WHERE id > 1)}",
            "a_n a_big b_n b_big",
            [(2, 1, 1, 1)],
        ),
        ("sql: SELECT MAX(name) AS n FROM people SEMI JOIN orders USING (who)", "n", [("O'Neil",)]),
        (
            "hierarchy: roles, id: id, parent: parent",
            "id parent name path depth root",
            [
                (*row, *added)
                for row, added in zip(
                    ROWS["roles"], [("1", 1, 1), ("1/2", 2, 1), ("1/2/3", 3, 1), ("4", 1, 4), ("5", 1, 5)], strict=True
                )
            ],
        ),
    ],
)
def test_node(tables, node, names, expected):
    check(tables.rows(graph(f"{INPUTS}n: {{{node}}}")), names, expected)


@pytest.mark.parametrize(
    ("column", "fields", "names", "expected"),
    [
        ("tags", "", "id tags", [(1, "x"), (1, "y"), (2, None)]),
        ("tags", "as: tag, position: nth, keep_empty: false", "id tag nth", [(1, "x", 1), (1, "y", 2)]),
        ("place", "prefix: at_", "id at_x at_y", [(1, 1, 2), (2, None, None)]),
        (
            "items",
            'type: "STRUCT(sku VARCHAR, qty INT)[]", prefix: item_, position: line',
            "id item_sku item_qty line",
            [(1, "s", 2, 1), (1, "t", None, 2), (2, None, None, None)],
        ),
    ],
)
def test_flatten(tables, column, fields, names, expected):
    text = graph(f"a: {{input: docs, columns: [id, {column}]}}\nn: {{flatten: a, column: {column}, {fields}}}")
    check(tables.rows(text), names, expected)


def test_json_without_a_type_flattens_to_json(tables):
    rows = tables.rows(graph("a: {input: docs}\nn: {flatten: a, column: items, keep_empty: false}"))
    assert sorted(row["items"]["sku"] for row in rows) == ["s", "t"]


def test_a_hierarchys_columns_can_be_named(tables):
    text = graph("""
        a: {input: roles}
        b: {hierarchy: a, id: id, parent: parent, label: name, separator: " '> ", path: p, depth: d, root: r}
        n: {sql: "SELECT p, d, r FROM b WHERE id = 3"}""")
    assert tables.rows(text) == [{"p": "top '> mid '> low", "d": 3, "r": 1}]


@pytest.mark.parametrize(
    ("change", "words"),
    [('parent: "COALESCE(parent, 3)"', "3 rows.*cycle"), ("id: id // 2", "repeated"), ("id: parent", "is NULL")],
)
def test_a_broken_hierarchy_fails(tables, change, words):
    nodes = f"a: {{input: roles}}\nb: {{formula: a, columns: {{{change}}}}}\n"
    with pytest.raises(RunFailed, match=f"(?s)the node n failed.*{words}"):
        tables.rows(graph(nodes + "n: {hierarchy: b, id: id, parent: parent}"))


def test_python(tables):
    text = graph("""
        a: {input: people}
        b: {input: teams}
        n:
          python: [a, b]
          function: count
          timeout: 2 minutes
          columns: {who: VARCHAR, teams: BIGINT}
          code: |
            def count(people, teams):
                return people.append_column("teams", [[len(teams)] * len(people)])""")
    check(tables.rows(text), "who teams", [("a", 3), ("b", 3)])


def test_outputs_map_fields_and_qualify_keys_in_sequence(tables):
    text = """
    nodes:
      p: {input: people}
      all: {input: orders}
      o: {filter: all, where: id < 4}
      late:
        {output: p, to: both, primary_key: [id, who], fields: {team: id, who: who}, key_qualifier: origin, sequence: 10}
      early: {output: o, to: both, fields: [id, who], key_qualifier: {origin: shop}, sequence: 9}
    """
    assert [output.name for output in tables.plan(text).outputs] == ["early", "late"]
    from_orders = [(*row[:2], "shop") for row in ROWS["orders"][:3]]
    check(tables.run(text), "id who origin", [(1, "a", "people"), (2, "b", "people"), *from_orders])


@pytest.mark.parametrize(
    ("node", "words"),
    [
        ("join: [orders, roles], keys: {id: parent}", "both sides have a column named id"),
        ("join: [orders, people], keys: {id: who}, right: name", "INT.*VARCHAR"),
        ("join: [orders], keys: id", "two nodes"),
        ("join: [orders, people], keys: who, order_by: name", "how: lookup"),
        ("input: orders, lookups: {table: people, keys: [], columns: name}", "needs a key"),
        ("append: [orders]", "two or more"),
        ("select: orders", "needs `keep`"),
        ("formula: orders, columns: {s: SUM(amount)}", "Use an aggregate node"),
        ("aggregate: orders, values: {s: amount}", "no aggregate function"),
        ("aggregate: orders, values: {s: SUM(amount) OVER ()}", "no aggregate function"),
        ("flatten: orders, column: who", "has no parts"),
        ("flatten: docs, column: place, position: n", "is a struct"),
        ("hierarchy: roles, id: id, parent: parent, path: name", "a column name already"),
        ("python: orders, code: x = 1, columns: {a: INT}", "defines no function"),
        ("filter: orders, select: orders", "both filter and select"),
        ("filtr: orders", "Did you mean filter"),
        ("filter: orders, where: id > $least", "no variable least"),
    ],
)
def test_refused_node(tables, node, words):
    with pytest.raises(Refused, match=words):
        tables.plan(graph(f"{INPUTS}n: {{{node}}}"))


VARIABLES = graph(
    "a: {input: people}\nb: {filter: a, where: name = $name}\nn: {sql: 'SELECT who, $day AS d, $rate AS r FROM b'}",
    'variables: {name: VARCHAR, day: {type: DATE, default: 2031-01-02}, rate: {type: "DECIMAL(4,2)", default: 1.10}}',
)


@pytest.mark.parametrize("name", ["x' OR '1'='1", "'; DROP TABLE people; --", "$day", "{0}", "\\", ""])
def test_a_variable_stays_a_value(tables, name):
    assert tables.rows(VARIABLES, name=name) == []


def test_variables_are_typed(tables):
    assert tables.rows(VARIABLES, NAME="O'Neil") == [{"who": "a", "d": date(2031, 1, 2), "r": D("1.10")}]
    assert tables.rows(VARIABLES, name="Bo", rate="0.125")[0]["r"] == D("0.13")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({}, "--set name"),
        ({"name": "", "day": "soon"}, "valid DATE"),
        ({"name": "", "day": "31-01-02"}, "valid DATE"),
        ({"name": "", "rat": "1"}, "Did you mean rate"),
    ],
)
def test_wrong_variables(tables, given, words):
    with pytest.raises(BadInput, match=words):
        recompile(tables.plan(VARIABLES).transform, given)


def test_a_local_time_passes_through_nodes_and_a_declared_type_is_a_columns(tables):
    nodes = """
        a: {input: people}
        b: {filter: a, where: name = 'Bo'}
        c:
          formula: b
          columns:
            wall: {sql: $at AT TIME ZONE 'Asia/Tokyo', type: TIMESTAMP}
            read: {sql: "'2031-01-15 ' || '10:00'", type: TIMESTAMP}
        d: {append: [c, c]}
        e: {aggregate: d, by: [read], values: {wall: MAX(wall)}}
        n:
          sql: SELECT HOUR(wall AT TIME ZONE 'Asia/Tokyo') AS back, HOUR(read AT TIME ZONE 'Asia/Tokyo') AS h FROM e
    """
    text = graph(nodes, "variables: {at: TIMESTAMP}")
    assert tables.rows(text, at="2031-01-15 10:00") == [{"back": 10, "h": 19}]


def test_odd_names_pass_through_every_step(tables):
    so = 'it\'s "so"'
    nodes = {
        "from": {"input": "odd one"},
        'a "b".c': {"formula": "from", "columns": {"group by": '"a.b" + größe + "{0}"', "🙂": "'🙂'"}},
        "Größe": {"aggregate": 'a "b".c', "by": [so, "🙂"], "values": {"null": 'SUM("group by")'}},
        "on": {"join": ["from", "größe"], "keys": [so], "left": ["select", so, {"a.b": "*"}]},
        "it's": {"filter": "on", "where": '"select" = 2'},
        "out put": {"output": "it's", "to": "odd result", "primary_key": ["select", "🙂"]},
    }
    check(tables.run(f"nodes: {json.dumps(nodes)}"), ["select", so, "*", "🙂", "null"], [(2, "x", 6, "🙂", 27)])


def test_yaml_scalars_mean_what_they_say(tables):
    text = graph("no: {input: odd one}\nn: {pivot: no, on: on, in: [no, 1.10, 010], values: {n: SUM(größe)}}")
    check(tables.rows(text), "no 1.10 010", [(2, 5, None)])


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_anchors_merges_and_block_scalars(tables, newline):
    text = graph("""
        a: {input: people, columns: &both [who, team]}
        b: &scaled
          formula: a
          columns: &columns
            team: |
              team -- a comment ends with its line
                * 10
        c: {<<: *scaled, formula: b}
        d:
          formula: c
          columns:
            more: >-
              team
              + 1
            <<: *columns
        n: {select: d, keep: [more]}
        e: {select: d, keep: *both}""")
    check(tables.rows(text.replace("\n", newline)), "more", [(1001,), (2001,)])


def test_a_mapping_that_merges_itself_ends():
    pairs = read_document(Source("g.yaml", "&a {<<: [*a, *a], x: 1}")).pairs()
    assert [key.text for key, _ in pairs] == ["x"]


def diamonds(count):
    """Each splits its input in two and brings the halves together again, which doubles the paths."""
    nodes = ["n0: {input: orders, columns: [id, {id: v}]}"]
    for n in range(count):
        if n % 3:
            nodes += [f"{s}{n}: {{filter: n{n}, where: id % 2 = {rest}}}" for rest, s in enumerate("ab")]
            nodes += [f"n{n + 1}: {{append: [a{n}, b{n}]}}"]
        else:
            nodes += [f"a{n}: {{formula: n{n}, columns: {{v: v + 1}}}}", f"b{n}: {{select: n{n}, keep: id}}"]
            nodes += [f"n{n + 1}: {{join: [a{n}, b{n}], keys: id, multiplies: true}}"]
    return "nodes:\n  " + "\n  ".join([*nodes, f"out: {{output: n{count}, to: deep{count}, primary_key: id}}"])


def test_work_grows_with_the_nodes_and_not_the_paths(tables, monkeypatch):
    sent, execute = [], Session.rows
    monkeypatch.setattr(Session, "rows", lambda session, sql: sent.append(len(sql)) or execute(session, sql))
    work = []
    for count in (24, 51):
        sent.clear()
        check(tables.run(diamonds(count)), "id v", [(n, n + count // 3) for n in (1, 2, 3, 4)])
        work.append(sum(sent))
    assert work[1] < 3 * work[0]
