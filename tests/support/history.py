"""A seeded, endless history for five transforms, and what DuckDB makes of it."""

import asyncio
import json
from collections import Counter
from datetime import datetime, timedelta

import duckdb
import pyarrow as pa

SOURCES = {
    "orders": "id INT PRIMARY KEY, customer INT, amount INT",
    "customers": "id INT PRIMARY KEY, mobile INT, home INT",
    "clicks": "id INT, page INT",
    "views": "id INT, page INT",
    "beats": "id INT, device INT, ts TIMESTAMP",
}
SETTINGS = {"beats": ", time_column = 'ts', max_lateness = '15 seconds'"}
# By target: its key, its sources and its statement.
TRANSFORMS = {
    "billed": (
        "(PRIMARY KEY (pair))",
        ["orders", "customers"],
        "SELECT COALESCE('o' || CAST(o.id AS VARCHAR), 'c' || CAST(c.id AS VARCHAR)) AS pair, o.amount, c.mobile "
        "FROM orders o FULL JOIN customers c ON o.customer = c.id",
    ),
    "phones": (
        "(PRIMARY KEY (phone))",
        ["customers"],
        "SELECT CAST(id AS VARCHAR) || '_mobile' AS phone, mobile AS number FROM customers WHERE mobile > 0 "
        "UNION SELECT CAST(id AS VARCHAR) || '_home', home FROM customers WHERE home > 0",
    ),
    "spent": (
        "(PRIMARY KEY (home))",
        ["orders", "customers"],
        "SELECT c.home, COUNT(*) AS n, SUM(o.amount) AS total, MAX(o.id) AS latest, COUNT(DISTINCT c.id) AS buyers "
        "FROM orders o JOIN customers c ON o.customer = c.id GROUP BY c.home",
    ),
    "visits": (
        "",
        ["clicks", "views"],
        "SELECT c.id AS click, v.id AS seen FROM clicks c JOIN views v ON c.page = v.page",
    ),
    "pulse": (
        "",
        ["beats"],
        "SELECT CAST(EPOCH(window_end) AS BIGINT) AS ends, device, COUNT(*) AS n, SUM(id) AS total "
        "FROM HOP(beats, ts, INTERVAL 10 SECOND, INTERVAL 20 SECOND) GROUP BY window_end, device",
    ),
}
# Where DuckDB needs other words. A window is closed once the latest beat is 15 seconds past it.
ORACLES = {
    "pulse": "SELECT CAST(epoch(CAST(ts AS TIMESTAMP)) AS BIGINT) + ahead AS ends, device, count(*), sum(id) "
    "FROM beats, (VALUES (10), (20)) v(ahead) GROUP BY 1, 2 "
    "HAVING ends <= (SELECT epoch(CAST(max(ts) AS TIMESTAMP)) - 15 FROM beats)"
}
SQL = "".join(
    [
        f"CREATE STREAM {name} ({columns}) WITH (partitions = 4{SETTINGS.get(name, '')});"
        for name, columns in SOURCES.items()
    ]
    + [f"CREATE STREAM {name} {key} AS {select};" for name, (key, _, select) in TRANSFORMS.items()]
)


class History:
    """The keys in use drift upwards, so that a later update seldom covers up a lost one."""

    def __init__(self, random):
        self._random = random
        self._rows = {name: {} for name in SOURCES}
        self.published = Counter()
        self.rounds = 0

    async def flow(self, kafka, stop):
        # An idempotent producer retries through a broker's restart, and doubles nothing.
        async with kafka.producer(enable_idempotence=True) as producer:
            while not stop.is_set():
                sent = [await producer.send(kafka.topic(name), value, key) for name, key, value in self._round()]
                await asyncio.gather(*sent)
                self.rounds += 1
                # This sets the rate. A round costs a transaction in every task, however few its records.
                await asyncio.sleep(1.5)

    def expected(self, target):
        with duckdb.connect() as database:
            for name, rows in self._rows.items():
                database.register(name, pa.Table.from_pylist(list(rows.values())))
            return Counter(database.execute(ORACLES.get(target) or TRANSFORMS[target][2]).fetchall())

    def _round(self):
        random = self._random

        def near():
            return self.rounds * 40 + random.randrange(200)

        def or_null(value):
            return None if random.random() < 0.1 else value

        for _ in range(100):
            yield self._change("orders", near(), customer=or_null(near()), amount=random.randrange(100))
            yield self._change("customers", near(), mobile=or_null(random.randrange(4)), home=random.randrange(4))
            for name in ("clicks", "views"):
                yield self._change(name, self.published[name], page=or_null(near()))
            time = datetime(2020, 1, 1) + timedelta(seconds=10 * (self.rounds - (random.random() < 0.2)))
            yield self._change("beats", self.published["beats"], device=random.randrange(20), ts=str(time))

    def _change(self, name, identity, **fields):
        self.published[name] += 1
        key = str(identity).encode()
        if "PRIMARY KEY" in SOURCES[name] and self._random.random() < 0.2:
            self._rows[name].pop(identity, None)
            return name, key, None
        row = self._rows[name][identity] = {"id": identity, **fields}
        return name, key, json.dumps(row).encode()
