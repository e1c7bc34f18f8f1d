"""Delta tables for the batch benchmarks, made and checked with DuckDB and deltalake alone."""

import json
import sys
from pathlib import Path

import duckdb
from deltalake import DeltaTable, write_deltalake

ACCOUNTS_PER_CLIENT = 10
DAYS = 400
_FEED = {"delta.enableChangeDataFeed": "true"}

WRITEBACK = """
CREATE TABLE accounts (id BIGINT PRIMARY KEY, client_id BIGINT, kind VARCHAR, balance DECIMAL(16,2));
CREATE TABLE clients (id BIGINT PRIMARY KEY, name VARCHAR, total DECIMAL(18,2), accounts BIGINT) WITH (adopt = true);
"""
WRITEBACK_GRAPH = """
nodes:
  accounts: {input: accounts}
  clients: {input: clients, columns: [id]}
  owned: {join: [accounts, clients], keys: {client_id: id}, left: [client_id, balance], right: []}
  totals: {aggregate: owned, by: [client_id], values: {total: SUM(balance), accounts: COUNT(*)}}
  result:
    {output: totals, to: clients, mode: update, fields: [{client_id: id}, total, accounts],
     when_absent: {total: 0, accounts: 0}}
"""
DAILY = "CREATE TABLE sales (day DATE, store INT, amount DECIMAL(9,2))"
DAILY_SQL = """CREATE TABLE daily (PRIMARY KEY (day, store)) AS
SELECT day, store, SUM(amount) AS total, COUNT(*) AS sales FROM sales GROUP BY day, store"""

_TOTALS = """SELECT c.id, CAST(coalesce(sum(balance), 0) AS DECIMAL(18,2)) AS total, count(a.client_id) AS accounts
FROM {clients} c LEFT JOIN {accounts} a ON a.client_id = c.id GROUP BY c.id"""

duckdb.execute("SET enable_progress_bar = false")


def make_accounts(lake: Path, count: int) -> None:
    clients = max(count // ACCOUNTS_PER_CLIENT, 1)
    _write(
        lake / "accounts",
        f"""SELECT range AS id, CAST(hash(range) % {clients} AS BIGINT) AS client_id,
        ['loan', 'deposit', 'card'][range % 3 + 1] AS kind,
        CAST(hash(range, 1) % 10000000 * 0.01 AS DECIMAL(16,2)) AS balance FROM range({count})""",
    )
    _write(
        lake / "clients",
        f"""SELECT range AS id, 'client ' || range AS name, CAST(NULL AS DECIMAL(18,2)) AS total,
        CAST(NULL AS BIGINT) AS accounts FROM range({clients})""",
    )


def change_accounts(lake: Path, share: float) -> None:
    """Evenly spread, so that every file is touched."""
    DeltaTable(lake / "accounts").update({"balance": "balance + 1"}, predicate=f"id % {round(1 / share)} = 0")


def add_sales(lake: Path, first_day: int, days: int, per_day: int) -> None:
    _write(
        lake / "sales",
        f"""SELECT DATE '2020-01-01' + CAST(range // {per_day} AS INT) AS day, CAST(hash(range) % 100 AS INT) AS store,
        CAST(hash(range, 1) % 100000 * 0.01 AS DECIMAL(9,2)) AS amount
        FROM range({first_day * per_day}, {(first_day + days) * per_day})""",
    )


def write_back_by_hand(lake: Path) -> None:
    totals = duckdb.sql(_TOTALS.format(clients=_scan(lake / "clients"), accounts=_scan(lake / "accounts")))
    merge = DeltaTable(lake / "clients").merge(totals.to_arrow_table(), "t.id = s.id", "s", "t")
    differs = "(t.total IS DISTINCT FROM s.total) OR (t.accounts IS DISTINCT FROM s.accounts)"
    merge.when_matched_update({"total": "s.total", "accounts": "s.accounts"}, differs).execute()


def files(lake: Path) -> str:
    return json.dumps({name: DeltaTable(lake / name).file_uris() for name in ("accounts", "clients")})


def verify_clients(lake: Path, parquet: Path | None = None) -> None:
    clients = _scan(lake / "clients")
    found = f"SELECT id, total, accounts FROM {f'read_parquet({[str(parquet)]})' if parquet else clients}"
    _verify(found, _TOTALS.format(clients=clients, accounts=_scan(lake / "accounts")))


def verify_daily(lake: Path) -> None:
    expected = f"SELECT day, store, sum(amount), count(*) FROM {_scan(lake / 'sales')} GROUP BY ALL"
    _verify(f"SELECT day, store, total, sales FROM {_scan(lake / 'daily')}", expected)


def _verify(found: str, expected: str) -> None:
    both = f"WITH f AS MATERIALIZED ({found}), e AS MATERIALIZED ({expected})"
    if wrong := len(duckdb.sql(f"{both} (FROM f EXCEPT ALL FROM e) UNION ALL (FROM e EXCEPT ALL FROM f)")):
        sys.exit(f"Wrong output: {wrong:,} rows differ.")


def _write(table: Path, query: str) -> None:
    settings = None if table.exists() else _FEED
    write_deltalake(table, duckdb.sql(query).to_arrow_reader(), mode="append", configuration=settings)


def _scan(table: Path) -> str:
    return f"read_parquet({DeltaTable(table).file_uris()})"
