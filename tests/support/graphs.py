"""Random node graphs over random tables, and what each gives, worked out in plain Python.

    graph = Graph(random)
    rows = graph.rows(random)       # by table; `table.row(random)` makes one more
    graph.ddl, graph.yaml           # the graph replaces the keyed table `result`
    normal(target) == normal(graph.expected(rows))

No run can fail, and no result depends on how a tie is broken.
"""

import json
import operator
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal
from itertools import count

# A column's kind is one of these or, if it can only be passed on, "other".
INT, TEXT, MONEY = "INT", "VARCHAR", "DECIMAL(8,2)"
VALUES = {INT: [0, 1, 2, 3], TEXT: ["a", "b", "it's", ""], MONEY: [Decimal(v) for v in ("0.01", "0.10", "-2.35", "7")]}
MOST_WEIGHT = 3


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict
    key: tuple

    @property
    def ddl(self):
        key = f", PRIMARY KEY ({', '.join(self.key)})" if self.key else ""
        return f"CREATE TABLE {self.name} ({', '.join(f'{n} {kind}' for n, kind in self.columns.items())}{key});"

    def row(self, random):
        """Its key may well be an earlier row's."""
        row = {n: None if random.random() < 0.2 else random.choice(VALUES[kind]) for n, kind in self.columns.items()}
        return row | {name: random.randrange(12 if len(self.key) == 1 else 4) for name in self.key}

    def rows(self, random, most=10):
        rows = [self.row(random) for _ in range(0 if random.random() < 0.05 else random.randint(most // 2, most))]
        return list({pick(row, self.key): row for row in rows}.values()) if self.key else rows


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    columns: dict
    # Columns that tell its rows apart, if any do. Where it is empty, there is one row.
    key: tuple | None
    inputs: tuple
    # From its inputs' rows or, for an input node, the rows by table.
    compute: Callable
    # How many tables' rows may be multiplied in it.
    weight: int


class Graph:
    def __init__(self, random, size=None):
        self._random, self._pick = random, random.choice
        self._numbers = count()
        self._nodes, self._written = [], {}
        self.tables = [self._table(f"t{number}") for number in range(random.randint(1, 3))]
        for table in self.tables:
            key = table.key or None
            self._add({"input": table.name}, table.columns, key, (), operator.itemgetter(table.name), 1)
        kinds = [self._filter, self._formula, self._select, self._append, self._pivot, self._window]
        for _ in range(size or random.randint(1, 7)):
            rows = self._nodes[-1] if random.random() < 0.7 else self._pick(self._nodes)
            self._pick([*kinds, self._aggregate, self._join, self._join, self._join])(rows)
        self._last = self._keyed(self._nodes[-1])
        self.key = ("id",)

    @property
    def ddl(self):
        return "\n".join(table.ddl for table in self.tables)

    @property
    def yaml(self):
        nodes = {node.name: self._written[node] for node in self._used()}
        nodes["out"] = {"output": self._last.name, "to": "result", "primary_key": list(self.key), "mode": "replace"}
        return "nodes:\n" + "".join(f"  {name}: {json.dumps(fields)}\n" for name, fields in nodes.items())

    def rows(self, random):
        return {table.name: table.rows(random) for table in self.tables}

    def expected(self, rows_by_table):
        """The target's rows, without `id`, whose spelling is COMPOSITE_KEY's business."""
        done = {}
        for node in self._used():
            done[node] = node.compute(*([done[inner] for inner in node.inputs] or [rows_by_table]))
        return done[self._last]

    def _used(self):
        used = {self._last}
        for node in reversed(self._nodes):
            used.update(node.inputs if node in used else ())
        return [node for node in self._nodes if node in used]

    def _name(self):
        return f"c{next(self._numbers)}"

    def _table(self, name):
        key = tuple(self._name() for _ in range(self._pick([0, 1, 1, 2])))
        return Table(name, dict.fromkeys(key, INT) | {self._name(): kind for kind in (INT, INT, TEXT, MONEY)}, key)

    def _add(self, fields, columns, key, inputs, compute, weight=None):
        weight = weight or max(inner.weight for inner in inputs)
        self._nodes.append(Node(f"n{len(self._nodes)}", columns, key, inputs, compute, weight))
        self._written[self._nodes[-1]] = fields
        return self._nodes[-1]

    def _column(self, node, *kinds):
        """Every node has an INT column."""
        return self._pick([name for name, kind in node.columns.items() if kind in kinds])

    def _some(self, node, least, most):
        names = [name for name, kind in node.columns.items() if kind in VALUES]
        return self._random.sample(names, min(len(names), self._random.randint(least, most)))

    def _condition(self, node):
        name, other = self._column(node, *VALUES), self._column(node, INT)
        value = self._pick(VALUES[node.columns[name]])
        return self._pick(
            [
                (f"{name} IS NOT NULL", lambda r: r[name] is not None),
                (f"{name} <> {literal(value)}", lambda r: r[name] not in (None, value)),
                (f"{name} IS NULL OR {name} >= {literal(value)}", lambda r: r[name] is None or r[name] >= value),
                (f"{other} <> 0 AND 6 // {other} <> 3", lambda r: bool(r[other]) and int(6 / r[other]) != 3),
            ]
        )

    def _filter(self, node):
        sql, test = self._condition(node)
        self._add({"filter": node.name, "where": sql}, node.columns, node.key, (node,), lambda a: [*filter(test, a)])

    def _formula(self, node):
        a, b, any_ = self._column(node, INT), self._column(node, INT), self._column(node, *VALUES)
        (condition, test), default = self._condition(node), self._pick(VALUES[node.columns[any_]])
        sql, kind, value = self._pick(
            [
                (f"{a} - {b}", INT, lambda r: None if None in (r[a], r[b]) else r[a] - r[b]),
                (f"ABS({a}) % 2", INT, lambda r: None if r[a] is None else abs(r[a]) % 2),
                (f"CASE WHEN {condition} THEN {a} ELSE 1 END", INT, lambda r: r[a] if test(r) else 1),
                (f"'x' || {a}", TEXT, lambda r: None if r[a] is None else f"x{r[a]}"),
                (
                    f"COALESCE({any_}, {literal(default)})",
                    node.columns[any_],
                    lambda r: default if r[any_] is None else r[any_],
                ),
            ]
        )
        replaces = kind == INT and a not in (node.key or ()) and self._random.random() < 0.3
        name = a if replaces else self._name()
        fields = {"formula": node.name, "columns": {name: sql}}
        self._add(fields, node.columns | {name: kind}, node.key, (node,), lambda a: [r | {name: value(r)} for r in a])

    def _select(self, node):
        kept = dict.fromkeys([*(node.key or ()), self._column(node, INT), *self._some(node, 1, 3)])
        names = {old: self._pick([old, self._name()]) for old in kept}
        columns = {new: node.columns[old] for old, new in names.items()}
        key = node.key and tuple(map(names.get, node.key))
        self._add({"select": node.name, "keep": names}, columns, key, (node,), lambda a: [renamed(r, names) for r in a])

    def _append(self, node):
        other = self._pick(self._nodes)
        columns = node.columns | other.columns
        blank = dict.fromkeys(columns)
        fields = {"append": [node.name, other.name]}
        self._add(fields, columns, None, (node, other), lambda a, b: [blank | row for row in (*a, *b)])

    def _join(self, left):
        right, how = self._pick(self._nodes), self._pick(["inner", "left", "right", "full", "lookup"])
        how = how if left.weight + right.weight <= MOST_WEIGHT else "lookup"
        keys = {self._column(left, INT): self._column(right, INT)}
        if right.key and self._random.random() < 0.5 and all(right.columns[name] == INT for name in right.key):
            keys = dict(zip([n for n, kind in left.columns.items() if kind == INT], right.key, strict=False))
        # A lookup's order covers every column that it takes, so a tie makes no difference.
        taken = self._some(right, 1, 2) if how == "lookup" else [*(right.key or ()), *self._some(right, 1, 3)]
        names = {old: self._name() for old in taken}
        fields = {"join": [left.name, right.name], "how": how, "keys": keys, "right": names}
        fields |= {"order_by": ", ".join(f"{name} DESC" for name in names)} if how == "lookup" else {}

        def compute(lefts, rights):
            result, matched = [], set()
            for row in lefts:
                wanted = pick(row, keys)
                found = [n for n, r in enumerate(rights) if None not in wanted and pick(r, keys.values()) == wanted]
                matched.update(found)
                partners = [renamed(rights[n], names) for n in found]
                partners = ordered(partners, names.values(), True)[:1] if how == "lookup" else partners
                alone = [dict.fromkeys(names.values())] * (how in ("left", "full", "lookup"))
                result += [row | partner for partner in partners or alone]
            unmatched = [r for n, r in enumerate(rights) if n not in matched and how in ("right", "full")]
            return result + [dict.fromkeys(left.columns) | renamed(row, names) for row in unmatched]

        columns = left.columns | {new: right.columns[old] for old, new in names.items()}
        # In a full join, a row without a partner could be taken for a pair whose keys are NULL.
        is_keyed = left.key is not None and right.key is not None and how != "full"
        key = left.key if how == "lookup" else (*left.key, *map(names.get, right.key)) if is_keyed else None
        self._add(fields, columns, key, (left, right), compute, left.weight + right.weight * (how != "lookup"))

    def _measure(self, node):
        """An aggregate: its SQL with {} for a FILTER or OVER, its kind, and its value for some rows."""
        name = self._column(node, *VALUES)
        kind = node.columns[name]
        choices = [
            ("COUNT(#){}", INT, len),
            ("COUNT(DISTINCT #){}", INT, lambda v: len(set(v))),
            ("COUNT_IF(# IS NOT NULL){}", INT, len),
            ("MIN(#){}", kind, lambda v: min(v, default=None)),
            ("MAX(#){}", kind, lambda v: max(v, default=None)),
        ]
        if kind == TEXT:
            choices += [
                ("STRING_AGG(#, '-' ORDER BY # DESC){}", TEXT, unless_empty(lambda v: "-".join(sorted(v)[::-1]))),
                ("BOOL_AND(# <> 'a'){}", "other", unless_empty(lambda v: "a" not in v)),
                ("BOOL_OR(# = 'a'){}", "other", unless_empty(lambda v: "a" in v)),
            ]
        else:
            exact = kind == MONEY
            choices += [
                ("SUM(#){}", "other" if exact else INT, unless_empty(sum)),
                ("SUM(DISTINCT #){}", "other" if exact else INT, unless_empty(lambda v: sum(set(v)))),
                ("AVG(#){}", "other", unless_empty(lambda v: (six_places if exact else float)(sum(v) / len(v)))),
                ("MEDIAN(#){}", "other", unless_empty(statistics.median)),
                ("VAR_POP(#){}", "other", unless_empty(lambda v: statistics.pvariance(map(float, v)))),
                ("STDDEV(#){}", "other", lambda v: statistics.stdev(map(float, v)) if len(v) > 1 else None),
            ]
        if self._random.random() < 0.1:
            return "COUNT(*){}", INT, len
        if self._random.random() < 0.05:
            sql = f"ARRAY_AGG({name} ORDER BY {name}){{}}"
            return sql, "other", unless_empty(lambda rows: [row[name] for row in ordered(rows, [name])])
        sql, kind, value = self._pick(choices)
        return sql.replace("#", name), kind, lambda rows: value([r[name] for r in rows if r[name] is not None])

    def _aggregate(self, node, by=None):
        values = {self._name(): ("COUNT(*)", INT, len)}
        for _ in range(self._random.randint(0, 3)):
            (sql, kind, value), (condition, test) = self._measure(node), self._condition(node)
            filtered = (sql.format(f" FILTER (WHERE {condition})"), kind, only(test, value))
            values[self._name()] = filtered if self._random.random() < 0.25 else (sql.format(""), kind, value)
        by = by or self._some(node, self._random.random() < 0.9, 2)
        fields = {"aggregate": node.name, "by": by, "values": {name: sql for name, (sql, _, _) in values.items()}}
        return self._grouped(fields, node, {name: rest for name, (_, *rest) in values.items()})

    def _pivot(self, node):
        on, rows, other = self._column(node, INT, TEXT), self._name(), self._name()
        sql, kind, value = self._measure(node)
        headings = {listed: self._name() for listed in self._random.sample(VALUES[node.columns[on]], 2)}
        values = {}
        for listed, heading in headings.items():

            def test(row, listed=listed):
                return row[on] == listed

            values |= {f"{heading}_{rows}": (INT, only(test, len)), f"{heading}_{other}": (kind, only(test, value))}
        fields = {"pivot": node.name, "by": self._some(node, 1, 2), "on": on, "in": headings}
        self._grouped(fields | {"values": {rows: "COUNT(*)", other: sql.format("")}}, node, values)

    def _grouped(self, fields, node, values):
        by = fields["by"]

        def compute(rows):
            groups = grouped(rows, by) if by else {(): rows}
            return [
                dict(zip(by, key, strict=True)) | {name: value(own) for name, (_, value) in values.items()}
                for key, own in groups.items()
            ]

        columns = {name: node.columns[name] for name in by} | {name: kind for name, (kind, _) in values.items()}
        return self._add(fields, columns, tuple(by), (node,), compute)

    def _window(self, node):
        """Only a key can say which of two tied rows is first, so the functions that count rows need one."""
        partition, order, name = self._some(node, 1, 2), self._some(node, 1, 1), self._name()
        read, (sql, kind, value) = self._column(node, *VALUES), self._measure(node)

        def peers(rows, at):
            return [n for n, row in enumerate(rows) if pick(row, order) == pick(rows[at], order)]

        choices = [
            (sql.format(" OVER (P)"), kind, lambda rows, at: value(rows)),
            (sql.format(" OVER (P O)"), kind, lambda rows, at: value(rows[: peers(rows, at)[-1] + 1])),
            ("RANK() OVER (P O)", INT, lambda rows, at: peers(rows, at)[0] + 1),
            ("DENSE_RANK() OVER (P O)", INT, lambda rows, at: len(grouped(rows[: at + 1], order))),
        ]
        if node.key is not None and self._random.random() < 0.5:
            order += node.key
            choices = [
                ("ROW_NUMBER() OVER (P O)", INT, lambda rows, at: at + 1),
                (f"LAG({read}) OVER (P O)", node.columns[read], lambda rows, at: rows[at - 1][read] if at else None),
                (f"FIRST_VALUE({read}) OVER (P O)", node.columns[read], lambda rows, at: rows[0][read]),
                (sql.format(" OVER (P O ROWS 1 PRECEDING)"), kind, lambda r, at: value(r[max(0, at - 1) : at + 1])),
            ]
        text, own_kind, result = self._pick(choices)
        text = text.replace("(P O", f"(P ORDER BY {', '.join(order)}")
        text = text.replace("OVER (P", f"OVER (PARTITION BY {', '.join(partition)}")

        def compute(rows):
            partitions = [ordered(own, order) for own in grouped(rows, partition).values()]
            return [row | {name: result(own, at)} for own in partitions for at, row in enumerate(own)]

        fields = {"formula": node.name, "columns": {name: text}}
        self._add(fields, node.columns | {name: own_kind}, node.key, (node,), compute)

    def _keyed(self, node):
        node = node if node.key is not None else self._aggregate(node, self._some(node, 2, 6))
        sql = f"COMPOSITE_KEY({', '.join(node.key)})" if node.key else "'all'"
        return self._add({"formula": node.name, "columns": {"id": sql}}, node.columns, node.key, (node,), list)


def normal(rows):
    """For comparing expected rows with a target's: in one order, without `id`, and with floats rounded."""

    def plain(value):
        if isinstance(value, list):
            return [*map(plain, value)]
        is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
        return f"{value:.7f}".replace("-0.0000000", "0.0000000") if is_number else value

    return sorted(([(name, plain(row[name])) for name in sorted(row) if name != "id"] for row in rows), key=repr)


def literal(value):
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return f"{value:.2f}" if isinstance(value, Decimal) else str(value)


def pick(row, names):
    return tuple(row[name] for name in names)


def renamed(row, names):
    return {new: row[old] for old, new in names.items()}


def grouped(rows, names):
    groups = {}
    for row in rows:
        groups.setdefault(pick(row, names), []).append(row)
    return groups


def ordered(rows, names, descending=False):
    """NULL comes last either way."""
    return sorted(rows, key=lambda r: [((v is None) != descending, v) for v in pick(r, names)], reverse=descending)


def only(test, value):
    return lambda rows: value([row for row in rows if test(row)])


def unless_empty(function):
    return lambda values: function(values) if values else None


def six_places(value):
    return value.quantize(Decimal("0.000001"), ROUND_HALF_UP)
