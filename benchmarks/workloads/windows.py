"""Windows of event time, and how Flink and DuckDB spell them.

Times are whole seconds, and the lateness is half of one. So just the windows that end before the last record close.
"""

import re

from benchmarks.workloads.workload import Source, Workload

_WINDOW = re.compile(
    r"(TUMBLE|HOP|SESSION)\((\$?\w+), (\w+), INTERVAL (\d+) SECOND(?:, INTERVAL (\d+) SECOND|, (\w+))?\)"
)


def in_flink(query: str) -> str:
    def spelled(call: re.Match[str]) -> str:
        function, rows, time, *spans, key = call.groups()
        intervals = ", ".join(f"INTERVAL '{span}' SECOND({len(span)})" for span in spans if span)
        return (
            f"TABLE({function}(TABLE {rows}{f' PARTITION BY {key}' if key else ''}, DESCRIPTOR(`{time}`), {intervals}))"
        )

    return _WINDOW.sub(spelled, query)


def in_duckdb(query: str, latest: str) -> str:
    """With only the windows that end before the time `latest`."""

    def spelled(call: re.Match[str]) -> str:
        function, rows, _, first, size, key = call.groups()
        if function == "SESSION":
            opens = f"(ts > lag(ts) OVER (PARTITION BY {key} ORDER BY ts) + INTERVAL {first} SECOND)::INT"
            marked = f"SELECT *, coalesce({opens}, 0) AS opens FROM {rows}"
            numbered = f"SELECT *, sum(opens) OVER (PARTITION BY {key} ORDER BY ts) AS nth FROM ({marked})"
            start, end = (f"{pick}(ts) OVER (PARTITION BY {key}, nth)" for pick in ("min", "max"))
            windowed = (
                f"SELECT *, {start} AS window_start, {end} + INTERVAL {first} SECOND AS window_end FROM ({numbered})"
            )
        else:
            start = f"make_timestamp((epoch_ms(ts) // {first}000 - back) * {first}000000)"
            windowed = f"""SELECT *, {start} AS window_start,
                window_start + INTERVAL {size or first} SECOND AS window_end
                FROM {rows}, range({int(size or first) // int(first)}) AS r(back)"""
        return f"(FROM ({windowed}) WHERE window_end < {latest})"

    return _WINDOW.sub(spelled, query)


def windowed(name: str, source: Source, query: str, backlog: int) -> Workload:
    latest = f"(SELECT max(ts) FROM ${source.name})"
    return Workload(name, source, query, backlog, backlog // 4, flink=in_flink(query), duckdb=in_duckdb(query, latest))


_READINGS = Source(
    "readings",
    "sensor INT, amount BIGINT, ts TIMESTAMP",
    lambda: "SELECT n, hash(n) % 1000, hash(n, 1) % 500, TIMESTAMP '2020-01-01' + to_seconds(n // 1000) FROM numbers",
    time="ts",
)
_TOTALS = """SELECT sensor, window_start, COUNT(*) AS n, CAST(SUM(amount) AS BIGINT) AS total
    FROM {} GROUP BY sensor, window_start, window_end"""
TUMBLE = windowed("tumble", _READINGS, _TOTALS.format("TUMBLE($readings, ts, INTERVAL 60 SECOND)"), 4_000_000)
HOP = windowed(
    "hop", _READINGS, _TOTALS.format("HOP($readings, ts, INTERVAL 60 SECOND, INTERVAL 3600 SECOND)"), 4_000_000
)
