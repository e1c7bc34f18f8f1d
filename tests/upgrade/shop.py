"""A workspace with every kind of transform, records for it, and plain DuckDB as the judge of its targets."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import product
from random import Random

import duckdb

START = datetime.now(UTC).replace(microsecond=0) - timedelta(days=1)
TIMED = "WITH (partitions = 2, time_column = 'ts', max_lateness = '5 seconds')"
SOURCES = f"""
CREATE STREAM events (id INT, kind INT) WITH (partitions = 2);
CREATE STREAM accounts (id VARCHAR PRIMARY KEY, owner INT, balance INT) WITH (partitions = 2);
CREATE STREAM owners (id INT PRIMARY KEY, name VARCHAR);
CREATE STREAM orders (id INT, ts TIMESTAMP) {TIMED};
CREATE STREAM payments (id INT, ts TIMESTAMP) {TIMED};
CREATE STREAM kept_events (id INT);
CREATE STREAM kinds (kind INT PRIMARY KEY, label VARCHAR);
CREATE TABLE rates (kind INT PRIMARY KEY, rate INT);
"""
KINDS = [{"kind": kind, "label": f"kind {kind}"} for kind in range(5)]
RATES = [{"kind": kind, "rate": 10 * kind} for kind in range(4)]
# By name: what stands before the query, and the query.
TRANSFORMS = {
    "keyless": ("CREATE STREAM keyless", "SELECT id FROM events UNION ALL SELECT -id FROM events WHERE kind = 1"),
    "paused": ("CREATE STREAM paused", "SELECT id FROM kept_events"),
    "keyed": ("CREATE STREAM keyed (PRIMARY KEY (id))", "SELECT id, balance FROM accounts WHERE balance > 30"),
    "elected": ("CREATE STREAM elected (PRIMARY KEY (id))", "SELECT UPPER(id) AS id, balance FROM accounts"),
    "joined": (
        "CREATE STREAM joined (PRIMARY KEY (id))",
        "SELECT a.id, a.balance, o.name FROM accounts a LEFT JOIN owners o ON o.id = a.owner",
    ),
    "windowed": (
        "CREATE STREAM windowed",
        """SELECT o.id, p.id IS NOT NULL AS is_paid FROM orders o
        LEFT JOIN payments p ON p.id = o.id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL 30 SECOND WHERE o.id >= 0""",
    ),
    "looked_up": (
        "-- weir.lookup: kinds\nCREATE STREAM looked_up",
        "SELECT id, label, rate FROM events JOIN kinds USING (kind) LEFT JOIN rates USING (kind)",
    ),
    "log_table": ("CREATE TABLE log_table", "SELECT id, kind FROM events"),
    "key_table": ("CREATE TABLE key_table (PRIMARY KEY (id))", "SELECT id, owner, balance FROM accounts"),
    "totals": (
        "-- weir.schedule: on_change\nCREATE TABLE totals (PRIMARY KEY (owner))",
        "SELECT owner, SUM(balance) AS total FROM key_table GROUP BY owner",
    ),
}
COLUMNS = {
    "events": "id INT, kind INT",
    "kept_events": "id INT",
    "accounts": "id VARCHAR, owner INT, balance INT",
    "owners": "id INT, name VARCHAR",
    "orders": "id INT, ts TIMESTAMP",
    "payments": "id INT, ts TIMESTAMP",
    "kinds": "kind INT, label VARCHAR",
    "rates": "kind INT, rate INT",
}


def write_files(folder):
    folder.mkdir()
    (folder / "sources.sql").write_text(SOURCES)
    for name, (head, query) in TRANSFORMS.items():
        (folder / f"{name}.sql").write_text(f"{head} AS {query}")
    return folder


class Shop:
    """Publishes with a plain Kafka producer, and remembers the rows that each source is left with."""

    def __init__(self, kafka):
        self._kafka, self._random, self._next = kafka, Random(1), 0
        self._rows = {name: {} for name in COLUMNS} | {"kinds": dict(enumerate(KINDS)), "rates": dict(enumerate(RATES))}
        self.unreadable = 0

    async def publish(self, count):
        """Events, orders of which most are paid, and changes to earlier accounts and owners."""
        random = self._random
        async with self._kafka.producer(linger_ms=20) as self._producer:
            for n in range(self._next, self._next + count):
                await self._append("events", {"id": n + 1, "kind": n % 6})
                await self._append("kept_events", {"id": n})
                await self._append("orders", {"id": n, "ts": _time(n)}, n % 2)
                if n >= 20 and n % 3:
                    await self._append("payments", {"id": n - 20, "ts": _time(n)}, n % 2)
                account = {"id": f"a{random.randrange(150)}", "owner": random.randrange(12), "balance": n % 100}
                await self._change("accounts", account, deletes=random.random() < 0.2)
                if n % 10 == 0:
                    await self._change("owners", {"id": random.randrange(10), "name": f"o{n}"}, random.random() < 0.2)
            await self._producer.send("events", b"not JSON")
        self._next, self.unreadable = self._next + count, self.unreadable + 1

    async def close_windows(self):
        async with self._kafka.producer() as self._producer:
            for name, partition in product(("orders", "payments"), range(2)):
                await self._append(name, {"id": -1, "ts": _time(self._next + 1_000)}, partition)

    def expected(self):
        """By target, its rows in any order."""
        judge = duckdb.connect()
        for name, rows in self._rows.items():
            judge.execute(f"CREATE TABLE {name} ({COLUMNS[name]})")
            judge.execute(
                f"INSERT INTO {name} VALUES {', '.join(repr(tuple(r.values())) for r in rows.values())}".replace(
                    ",)", ")"
                )
            )
        for name, (_, query) in TRANSFORMS.items():
            judge.execute(f"CREATE TABLE {name} AS {query}")
        return {name: Counter(judge.execute(f"FROM {name}").fetchall()) for name in TRANSFORMS}

    async def _append(self, name, row, partition=None):
        self._rows[name][len(self._rows[name])] = row
        await self._producer.send(name, json.dumps(row).encode(), partition=partition)

    async def _change(self, name, row, deletes):
        self._rows[name].pop(row["id"], None)
        self._rows[name] |= {} if deletes else {row["id"]: row}
        await self._producer.send(name, None if deletes else json.dumps(row).encode(), str(row["id"]).encode())


def _time(seconds):
    return f"{START + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%S}"
