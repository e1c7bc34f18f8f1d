"""Random statements about time over the logs a and b, each also written for DuckDB, which has no windows in FROM.

Every query gives the integer columns k and v and the time ts, so that any can stand inside any other.
"""

from typing import NamedTuple

COLUMNS = "k INT, v INT, ts TIMESTAMP"


class Twice(NamedTuple):
    weir: str
    duckdb: str

    def within(self, template, **others):
        """The same statement around both."""
        return Twice(
            *(template.format(rows=self[n], **{name: other[n] for name, other in others.items()}) for n in (0, 1))
        )


def seconds(count):
    return f"INTERVAL {count} SECOND"


def hop(rows, slide, size):
    """Every window that starts within the size before the row."""
    start = f"make_timestamp((CAST(epoch(ts) AS BIGINT) // {slide} - back) * {slide} * 1000000)"
    bounds = f"{start} AS window_start, window_start + {seconds(size)} AS window_end"
    with_ends = f"SELECT *, {bounds} FROM ({rows.duckdb}), range({size}) r(back)"
    call = f"HOP(({rows.weir}), ts, {seconds(slide)}, {seconds(size)})"
    tumble = f"TUMBLE(({rows.weir}), ts, {seconds(size)})"
    return Twice(tumble if slide == size else call, f"({with_ends} WHERE ts < window_end)")


def session(rows, gap, by_key):
    """A session starts at a time that has none within the gap before it, and ends alike."""
    same = "{}.k IS NOT DISTINCT FROM {}.k" if by_key else "true"

    def edge(pick, side, near):
        alone = f"NOT EXISTS (SELECT 1 FROM r n WHERE {same.format('n', 'e')} AND {near})"
        return f"(SELECT {pick}(e.ts) FROM r e WHERE {same.format('e', 'r')} AND e.ts {side} r.ts AND {alone})"

    start = edge("max", "<=", f"n.ts < e.ts AND n.ts >= e.ts - {seconds(gap)}")
    end = edge("min", ">=", f"n.ts > e.ts AND n.ts <= e.ts + {seconds(gap)}")
    duckdb = (
        f"(WITH r AS ({rows.duckdb}) SELECT *, {start} AS window_start, {end} + {seconds(gap)} AS window_end FROM r)"
    )
    return Twice(f"SESSION(({rows.weir}), ts, {seconds(gap)}{', k' * by_key})", duckdb)


class TimeStatements:
    def __init__(self, random):
        self._random = random

    def query(self, depth):
        if depth <= 0:
            return Twice(*[f"SELECT k, v, ts FROM {self._pick(*'aab')}"] * 2)
        kinds = (self._calc, self._grouped, self._grouped, self._sessions, self._ranked, self._ordered, self._joined)
        return self._pick(*kinds)(self.query(depth - 1), lambda: self.query(self._random.randint(0, min(depth - 1, 1))))

    def _pick(self, *choices):
        return self._random.choice(choices)

    def _windows(self, rows):
        return hop(rows, *self._pick((10, 10), (7, 7), (5, 15), (4, 10)))

    def _calc(self, rows, other):
        template = self._pick(
            "SELECT v AS k, k AS v, ts - INTERVAL 3 SECOND AS ts FROM ({rows}) t WHERE t.v IS DISTINCT FROM 2",
            "SELECT * FROM ({rows}) UNION ALL SELECT * FROM ({other})",
            "SELECT DISTINCT k, v, TIME_BUCKET(INTERVAL 20 SECOND, ts) AS ts FROM ({rows})",
            "SELECT DISTINCT ON (k, v, ts) k, v, ts FROM ({rows})",
        )
        return rows.within(template, other=other())

    def _aggregate(self):
        return self._pick(
            "COUNT(*)", "SUM(v)", "MAX(v)", "COUNT(DISTINCT v)", "QUANTILE_DISC(v, 0.5)", "MIN(v) + COUNT(v)"
        )

    def _grouped(self, rows, _):
        if self._random.random() < 0.3:
            bucket = self._pick("DATE_TRUNC('minute', t.ts)", "TIME_BUCKET(INTERVAL 15 SECOND, t.ts)", "t.ts")
            return rows.within(f"SELECT k, {self._aggregate()} AS v, {bucket} AS ts FROM ({{rows}}) t GROUP BY 1, 3")
        bound, keys = self._pick("window_start", "window_end"), self._pick("1, 3", "1, window_start, window_end", "3")
        rest = self._pick("", "WHERE t.v > 0", "WHERE SECOND(window_end) <> 20")
        columns = f"{'MIN(k)' if keys == '3' else 'k'} AS k, {self._aggregate()} AS v, {bound} AS ts"
        return self._windows(rows).within(f"SELECT {columns} FROM {{rows}} t {rest} GROUP BY {keys}")

    def _sessions(self, rows, _):
        template = self._pick(
            f"SELECT k, {self._aggregate()} AS v, window_end AS ts FROM {{rows}} t GROUP BY 1, 3, window_start",
            "SELECT k, DATE_DIFF('second', window_start, t.ts) AS v, window_end AS ts FROM {rows} t",
        )
        return session(rows, self._pick(2, 6), self._random.random() < 0.8).within(template)

    def _ranked(self, rows, _):
        window = f"PARTITION BY {self._pick('', 'k,')} window_start"
        rank = self._pick(f"ROW_NUMBER() OVER ({window} ORDER BY v DESC, k)", f"RANK() OVER ({window} ORDER BY v)")
        template = self._pick(
            f"SELECT k, v, window_end AS ts FROM {{rows}} t QUALIFY {rank} <= 2",
            f"SELECT k, SUM(t.v) OVER ({window}) AS v, window_start AS ts FROM {{rows}} t",
        )
        return self._windows(rows).within(template)

    def _over(self):
        partition = self._pick("PARTITION BY k", "PARTITION BY k", "", "PARTITION BY k, DATE_TRUNC('minute', ts)")
        peers, rows = f"{partition} ORDER BY ts", f"{partition} ORDER BY ts, k, t.v"
        running = self._pick(
            "SUM(t.v)", "COUNT(t.v)", "MAX(t.v)", "MIN(t.v) FILTER (WHERE t.v > 0)", "COUNT(DISTINCT t.v)"
        )
        return self._pick(
            f"{running} OVER ({peers})",
            f"{running} OVER ({rows} ROWS {self._pick('UNBOUNDED', 2)} PRECEDING)",
            f"{running} OVER ({peers} RANGE INTERVAL 8 SECOND PRECEDING)",
            f"{self._pick('RANK', 'DENSE_RANK')}() OVER ({peers})",
            f"{self._pick('ROW_NUMBER()', 'LAG(t.v)', 'LAG(t.v, 2, 9)', 'FIRST_VALUE(t.v)')} OVER ({rows})",
            f"LAST_VALUE(t.v IGNORE NULLS) OVER ({rows} ROWS UNBOUNDED PRECEDING)",
        )

    def _ordered(self, rows, _):
        # Of equal rows, two windows needn't take the same for the first.
        distinct = "(SELECT DISTINCT * FROM ({rows})) t"
        return rows.within(
            self._pick(
                f"SELECT k, {self._over()} AS v, ts FROM ({{rows}}) t",
                f"SELECT k, ({self._over()}) + 3 * ({self._over()}) AS v, ts FROM {distinct}",
            )
        )

    def _joined(self, rows, other):
        kind, right = self._pick("INNER", "LEFT", "SEMI", "ANTI", "ASOF"), other()
        value = "l.v" if kind in ("SEMI", "ANTI") else "r.v"
        if kind == "ASOF":
            on, left = f"l.k = r.k AND l.ts {self._pick('>=', '>')} r.ts", self._pick("", "LEFT")
            nearest = f"SELECT r.v FROM ({right.duckdb}) r WHERE {on} ORDER BY r.ts DESC, r.v DESC NULLS FIRST LIMIT 1"
            return Twice(
                f"SELECT l.k, r.v, l.ts FROM ({rows.weir}) l ASOF {left} JOIN ({right.weir}) r ON {on}",
                f"SELECT l.k, n.v, l.ts FROM ({rows.duckdb}) l {left} JOIN LATERAL ({nearest}) n ON true",
            )
        if self._random.random() < 0.5:
            on = "l.k = r.k AND r.ts BETWEEN l.ts - INTERVAL 2 SECOND AND l.ts + INTERVAL 7 SECOND"
            return rows.within(
                f"SELECT l.k, {value}, l.ts FROM ({{rows}}) l {kind} JOIN ({{right}}) r ON {on}", right=right
            )
        on = "l.k = r.k AND l.window_start = r.window_start"
        template = f"SELECT l.k, {value}, l.window_end AS ts FROM {{rows}} l {kind} JOIN {{right}} r ON {on}"
        return hop(rows, 10, 10).within(template, right=hop(right, 5, 10))
