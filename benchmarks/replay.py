"""The most state that a replay holds: of a month against that of a day, through one-minute windows.

Readings come every second, and settings every minute. Each reading is joined to the setting of its window.
"""

import asyncio
import json
from dataclasses import replace

from benchmarks.harness import kafka
from benchmarks.harness.broker import Broker, local_kafka
from benchmarks.harness.command import add_scale, judge, options
from benchmarks.harness.oracle import Oracle
from benchmarks.harness.output import Output
from benchmarks.harness.run import new_run
from benchmarks.harness.weir import Weir
from benchmarks.workloads.workload import Source, Workload

_DAY = 86_400
_SELECT = """SELECT r.window_start, s.level, COUNT(*) AS n
FROM TUMBLE($readings, ts, INTERVAL 1 MINUTE) AS r
JOIN TUMBLE($settings, ts, INTERVAL 1 MINUTE) AS s USING (window_start) GROUP BY ALL"""
# A window closes once both sources, on all their partitions, have a later record.
_ANSWER = """SELECT s.ts AS window_start, s.level, count(*) AS n
FROM $readings AS r JOIN $settings AS s ON date_trunc('minute', r.ts) = s.ts WHERE s.ts < '2021-01-01' GROUP BY ALL"""
_PARTITIONS = 4


def _every(name: str, seconds: int, count: int) -> Source:
    time = f"IF(n < {count}, TIMESTAMP '2020-01-01' + to_seconds(n * {seconds}), TIMESTAMP '2021-01-01')"
    rows = f"SELECT n, n % 7, {time} FROM numbers"
    return Source(name, "level INT, ts TIMESTAMP", lambda: rows, count=count + _PARTITIONS, time="ts")


async def most_rows_held(broker: Broker, seconds: int) -> int:
    readings, settings = _every("readings", 1, seconds), _every("settings", 60, seconds // 60)
    workload = Workload("replay", replace(readings, count=0), _SELECT, readings.count, preloaded=settings)
    oracle = Oracle(replace(workload, duckdb=_ANSWER, partitions=_PARTITIONS), readings.count)
    async with new_run(broker, oracle, readings.count) as run:
        with Weir()(run) as engine:
            await Output(run, engine).completed(readings.count)
        async with kafka.admin_client(broker.address) as admin:
            (name,) = (name for name in await admin.list_topics() if name.endswith(".positions"))
        # Each commit leaves its counters there.
        positions, most = kafka.Topic(broker.address, name, 1), 0
        async with kafka.watching(positions) as ends:
            async for records in kafka.read(positions, [0], await ends()):
                most = max([most, *(sum(json.loads(value).get("held", {}).values()) for value in records.values)])
    return most


def main() -> None:
    parser = options(__doc__, ["replay"])
    add_scale(parser)
    days = 30 * parser.parse_args().scale
    with local_kafka() as broker:
        day, month = (asyncio.run(most_rows_held(broker, int(count * _DAY) // 60 * 60)) for count in (1, days))
    judge(f"rows of state: {month:,} for {days:g} days / {day:,} for one", month / day, "at most", 2)


if __name__ == "__main__":
    main()
