"""Random relational statements over the streams or tables a, b and c, whose meaning in DuckDB is free of chance.

Every query gives the integer columns x, y and z, so that any can stand inside any other.
"""

from collections import Counter

from tests.support.histories import judge

_COLUMNS = "id INT, k INT, j INT, v INT"


async def check_runs(workspace, random, depth=4):
    """Runs a batch transform, and twice more after changes."""
    query = Statements(random).query(random.randint(1, depth))
    query = (
        f"SELECT COALESCE(x, -1) AS x, COALESCE(y, -1) AS y, COUNT(*) AS n, SUM(z) AS z FROM ({query}) GROUP BY 1, 2"
    )
    tables = "".join(f"CREATE TABLE {name} ({_COLUMNS}, PRIMARY KEY (id));" for name in "abc")
    await workspace.deploy(sql=f"{tables} CREATE TABLE o (PRIMARY KEY (x, y)) AS {query}")
    rows = {name: [] for name in "abc"}
    for changed in ("abc", random.choice("ab"), random.sample("abc", 2)):
        for name in changed:
            staying = {row["id"]: row for row in rows[name] if random.random() < 0.8}
            new = (
                {"id": random.randrange(9)} | {c: random.choice([None, 0, 0, 1, 1, 2]) for c in "kjv"}
                for _ in range(2 if staying else 7)
            )
            rows[name] = list((staying | {row["id"]: row for row in new}).values())
            await workspace.load(name, rows[name], mode="replace")
        run = await workspace.run("o")
        found = Counter(tuple(row.values()) for row in await workspace.query("o"))
        assert found == judge(query, _COLUMNS, rows), (query, run.reason, rows)


class Statements:
    def __init__(self, random):
        self._random = random

    def keyed(self, depth):
        """One that has a key to infer, whatever is below it."""
        inner = self.query(depth - 1)
        return self._pick(
            f"SELECT x, y, z, COUNT(*) AS copies FROM ({inner}) GROUP BY ALL",
            f"SELECT x, y, z, COUNT(*) AS copies FROM ({inner}) GROUP BY ALL",
            f"SELECT x, y, z, ROW_NUMBER() OVER (PARTITION BY x ORDER BY y, z DESC) AS place FROM ({inner})",
        )

    def query(self, depth):
        if depth <= 0:
            columns = self._random.sample("kjv", 3)
            return f"SELECT {columns[0]} AS x, {columns[1]} AS y, {columns[2]} AS z FROM {self._pick(*'aabbc')}"
        kinds = (self._calc, self._join, self._grouped, self._grouped, self._stacked, self._ranked, self._subquery)
        kind = self._pick(*kinds, self._subquery)
        return kind(self.query(depth - 1), lambda: self.query(self._random.randint(0, min(depth - 1, 1))))

    def _pick(self, *choices):
        return self._random.choice(choices)

    def _calc(self, rows, _):
        return self._pick(
            f"SELECT y AS x, (x + z) % 3 AS y, z FROM ({rows}) t "
            f"WHERE {self._pick('t.x < 3', 't.y IS NOT NULL', 't.x <> t.z')}",
            f"SELECT DISTINCT x, y, 1 AS z FROM ({rows})",
            f"SELECT x, u.e AS y, z FROM ({rows}) t, UNNEST([y, z]) u(e)",
            f"SELECT x, y, e AS z FROM ({rows}) t JOIN (VALUES (0, 1), (1, 2), (1, 2)) w(d, e) ON d = z",
            f"WITH w AS ({rows}) SELECT x, y, z FROM w WHERE x > 0 UNION ALL SELECT z, y, x FROM w",
        )

    def _join(self, rows, other):
        on = self._pick("l.x = r.x", "l.x = r.y AND l.z <= r.z", "l.y IS NOT DISTINCT FROM r.y", "l.x + 1 = r.z")
        kind = self._pick("INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI", "comma", "ASOF", "ASOF LEFT")
        if kind in ("SEMI", "ANTI"):
            return f"SELECT l.* FROM ({rows}) l {kind} JOIN ({other()}) r ON {on}"
        if kind == "comma":
            return f"SELECT l.x, r.y, s.z FROM ({rows}) l, ({other()}) s, ({other()}) r WHERE {on} AND s.x = r.x"
        if kind.startswith("ASOF"):
            on = f"l.x = r.x AND l.y {self._pick('>=', '>', '<', '<=')} r.y"
        return f"SELECT l.x, r.y, l.z FROM ({rows}) l {kind} JOIN ({other()}) r ON {on}"

    def _aggregate(self):
        column = self._pick("y", "z")
        call = self._pick(
            *(f"{name}({column})" for name in ("COUNT", "SUM", "MIN", "MAX", "BIT_OR")),
            *(f"{name}(DISTINCT {column})" for name in ("COUNT", "SUM")),
            "COUNT(*)",
            f"FIRST(y ORDER BY z {self._pick('DESC', 'NULLS FIRST')}, y)",
            "LAST(y ORDER BY z, y)",
            f"QUANTILE_DISC({column}, 0.5)",
        )
        return call + self._pick("", "", " FILTER (WHERE z > 0)")

    def _grouped(self, rows, _):
        both = f"{self._aggregate()} AS y, {self._aggregate()} AS z"
        return self._pick(
            f"SELECT x, {both} FROM ({rows}) GROUP BY x",
            f"SELECT x, {both} FROM ({rows}) GROUP BY x HAVING COUNT(*) {self._pick('>', '<')} 2",
            f"SELECT COUNT(x) AS x, {both} FROM ({rows})",
            f"SELECT x, y, {self._aggregate()} + GROUPING(x, y) AS z FROM ({rows}) "
            f"GROUP BY {self._pick('ROLLUP', 'CUBE')} (x, y)",
            f"SELECT x, CAST(ROUND(AVG(y) * 7 + 0.01) AS INT) AS y, CAST(ROUND(VAR_POP(z) * 7 + 0.01) AS INT) AS z "
            f"FROM ({rows}) GROUP BY x",
        )

    def _stacked(self, rows, other):
        return f"({rows}) {self._pick('UNION', 'EXCEPT', 'INTERSECT')} {self._pick('', 'ALL')} ({other()})"

    def _ranked(self, rows, _):
        partition = self._pick("PARTITION BY x", "PARTITION BY x", "")
        order = f"ORDER BY y {self._pick('', 'DESC', 'DESC NULLS FIRST')}"
        rank = self._pick(
            f"ROW_NUMBER() OVER ({partition} {order}, z, x)",
            f"{self._pick('RANK', 'DENSE_RANK')}() OVER ({partition} {order})",
        )
        over = self._pick(
            f"SUM(z) OVER ({partition} {order})",
            f"LAG(z) OVER ({partition} {order}, z, x)",
            f"COUNT(*) OVER ({partition})",
        )
        return self._pick(
            f"SELECT x, y, z FROM ({rows}) QUALIFY {rank} {self._pick('<= 2', '= 1', '< 4', '= 2')}",
            f"SELECT x, y, n AS z FROM (SELECT *, {rank} AS n FROM ({rows})) WHERE n <= 3",
            f"SELECT x, y, z FROM ({rows}) {order}, z, x LIMIT {self._pick(1, 3)} OFFSET {self._pick(0, 0, 1)}",
            f"SELECT DISTINCT ON (x) x, y, z FROM ({rows}) ORDER BY x, y DESC, z",
            f"SELECT x, y, {over} AS z FROM ({rows})",
        )

    def _subquery(self, rows, other):
        link = self._pick(
            "true", "r.x = l.x", "r.x = l.x", "r.x = l.y AND r.z <> l.z", "r.z > l.z", "(r.x = l.x OR l.y IS NULL)"
        )
        inner = f"FROM ({other()}) r WHERE {link}"
        value = self._pick(
            f"(SELECT {self._pick('COUNT(*)', 'MAX(r.y)', 'SUM(r.y) + COUNT(r.z)')} {inner})",
            f"(SELECT r.y {inner} ORDER BY r.z DESC, r.y LIMIT 1)",
            f"(SELECT MAX(n) FROM (SELECT COUNT(*) AS n {inner} UNION ALL SELECT r.y {inner}))",
            f"(SELECT SUM(n) FROM (SELECT RANK() OVER (ORDER BY r.y) AS n {inner}))",
        )
        test = self._pick(
            f"{self._pick('', 'NOT')} EXISTS (SELECT 1 {inner})",
            f"{self._pick('', 'NOT')} EXISTS (SELECT r.y {inner} GROUP BY r.y HAVING COUNT(*) > 1)",
            f"EXISTS (SELECT 1 {inner} AND r.y IN (SELECT s.y FROM ({other()}) s WHERE s.z = l.z))",
            f"l.y {self._pick('', 'NOT')} IN (SELECT r.y {inner})",
            f"l.y {self._pick('=', '<>', '<', '>=')} {self._pick('ANY', 'ALL')} (SELECT r.y {inner})",
            f"l.y < {value}",
        )
        return self._pick(
            f"SELECT x, y, z FROM ({rows}) l WHERE {test}",
            f"SELECT l.x, l.y, CAST({test} AS INT) AS z FROM ({rows}) l",
            f"SELECT l.x, l.y, {value} AS z FROM ({rows}) l",
        )
