"""Random schemas and queries: each query is its SQL, and the rows that the design says one record gives."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from tests.support.expressions import SCALARS, Expressions
from tests.support.values import Array, Struct


@dataclass(frozen=True)
class Query:
    sql: str
    columns: tuple
    rows: Callable


def any_type(random, depth=2):
    kind = random.random() if depth else 1
    if kind < 0.15:
        return Array(any_type(random, depth - 1))
    if kind < 0.3:
        return Struct(tuple((f"f{n}", any_type(random, depth - 1)) for n in range(random.randint(1, 3))))
    return random.choice(SCALARS)


def schema(random):
    types = ["INT", "INT", "VARCHAR", "BOOLEAN", Array(random.choice(["INT", "VARCHAR"]))]
    types += [any_type(random) for _ in range(random.randint(1, 8))]
    return tuple((f"c{n}", type_) for n, type_ in enumerate(types))


class Queries:
    def __init__(self, random, columns):
        self.random = random
        self.tables = [Query("s", columns, lambda record: [record])]
        self.names = (f"n{number}" for number in count())

    def statement(self):
        ctes = []
        for _ in range(self.random.choice([0, 0, 1, 2])):
            query, name = self.query(self.types(), 1), next(self.names)
            ctes.append(f"{name} AS ({query.sql})")
            self.tables.append(Query(name, query.columns, query.rows))
        query = self.query(self.types(), 2)
        return Query(f"WITH {', '.join(ctes)} {query.sql}", query.columns, query.rows) if ctes else query

    def types(self):
        own = [type_ for _, type_ in self.tables[0].columns]
        return [self.random.choice([*own, any_type(self.random)]) for _ in range(self.random.randint(1, 3))]

    def query(self, types, depth):
        query = self.select(types, depth)
        while self.random.random() < 0.25:
            query = union(query, self.select(types, depth - 1), distinct=self.random.random() < 0.5)
        return query

    def table(self, depth):
        if depth <= 0 or self.random.random() < 0.7:
            return self.random.choice(self.tables)
        inner = self.query(self.types(), depth - 1)
        columns = tuple((next(self.names), type_) for _, type_ in inner.columns)
        return Query(f"({inner.sql}) AS t({', '.join(name for name, _ in columns)})", columns, inner.rows)

    def unnested(self, table):
        array = Expressions(self.random, table.columns).of(Array(self.random.choice(["INT", "VARCHAR"])), 1)
        element, position, outer = next(self.names), next(self.names), self.random.random() < 0.4
        unnest = f"UNNEST({array.sql}) WITH ORDINALITY AS u({element}, {position})"

        def rows(record):
            for row in table.rows(record):
                pairs = [(e, n) for n, e in enumerate(array.value(named(table, row)) or (), 1)]
                yield from ((*row, *pair) for pair in pairs or [(None, None)] * outer)

        sql = f"{table.sql} LEFT JOIN {unnest} ON true" if outer else f"{table.sql}, {unnest}"
        return Query(sql, (*table.columns, (element, array.type.item), (position, "BIGINT")), rows)

    def select(self, types, depth):
        table = self.table(depth)
        table = self.unnested(table) if self.random.random() < 0.25 else table
        expressions = Expressions(self.random, table.columns)
        where = expressions.of("BOOLEAN", self.random.randint(1, 3)) if self.random.random() < 0.5 else None
        items = [(next(self.names), expressions.of(type_, self.random.randint(0, 3))) for type_ in types]

        def rows(record):
            inputs = [named(table, row) for row in table.rows(record)]
            return [tuple(item.value(row) for _, item in items) for row in inputs if not where or where.value(row)]

        sql = f"SELECT {', '.join(f'{item.sql} AS {name}' for name, item in items)} FROM {table.sql}"
        return Query(sql + (f" WHERE {where.sql}" if where else ""), tuple((n, i.type) for n, i in items), rows)


def named(table, row):
    return {name: value for (name, _), value in zip(table.columns, row, strict=True)}


def union(first, second, distinct):
    def rows(record):
        both = [*first.rows(record), *second.rows(record)]
        return list(dict.fromkeys(both)) if distinct else both

    return Query(f"{first.sql} UNION {'' if distinct else 'ALL '}{second.sql}", first.columns, rows)
