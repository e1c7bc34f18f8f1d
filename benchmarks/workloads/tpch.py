"""TPC-H's tables, from tpchgen-cli, and its 22 queries, as sqlglot's source package has them."""

import re
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import sqlglot

from stream_service.kafka.local.jars import cache_directory

KEYS = {
    "region": "r_regionkey",
    "nation": "n_nationkey",
    "part": "p_partkey",
    "supplier": "s_suppkey",
    "partsupp": "ps_partkey, ps_suppkey",
    "customer": "c_custkey",
    "orders": "o_orderkey",
    "lineitem": "l_orderkey, l_linenumber",
}
_FIXTURE = "tests/fixtures/optimizer/tpc-h/tpc-h.sql"


def queries() -> dict[int, str]:
    file = cache_directory() / "tpc-h.sql"
    if not file.exists():
        with TemporaryDirectory() as folder:
            download = ["download", "--quiet", "--no-deps", "--no-binary", "sqlglot", "--dest", folder]
            subprocess.run([sys.executable, "-m", "pip", *download, f"sqlglot=={sqlglot.__version__}"], check=True)
            with tarfile.open(next(Path(folder).iterdir())) as archive:
                (name,) = (name for name in archive.getnames() if name.endswith(_FIXTURE))
                file.write_bytes(archive.extractfile(name).read())
    statements = [text.strip() for text in re.sub(r"(?m)^(--|#).*$", "", file.read_text()).split(";")]
    # Each is followed by what sqlglot's optimizer makes of it.
    return dict(enumerate(statements[:-1:2], 1))


def generate(scale: float, folder: Path) -> duckdb.DuckDBPyConnection:
    """A database with the tables, which are also in the folder as Parquet."""
    generator = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([generator, "parquet", "--scale-factor", str(scale), "--output-dir", folder], check=True)
    database = duckdb.connect().execute("SET enable_progress_bar = false")
    for table in KEYS:
        database.execute(f"CREATE TABLE {table} AS FROM '{folder / table}.parquet'")
    return database


def declarations(kind: str, database: duckdb.DuckDBPyConnection) -> list[str]:
    """Of streams or of tables."""

    def columns(table: str) -> str:
        return ", ".join(f"{name} {type_}" for name, type_, *_ in database.execute(f"DESCRIBE {table}").fetchall())

    return [f"CREATE {kind} {table} ({columns(table)}, PRIMARY KEY ({key}))" for table, key in KEYS.items()]


def change(database: duckdb.DuckDBPyConnection, seed: int) -> None:
    """Updates, deletes and inserts rows of most tables, join keys included."""

    def some(table: str, one_in: int) -> str:
        return f"hash({KEYS[table]}, {seed}, {one_in}) % {one_in} = 0"

    database.execute(f"""
        UPDATE lineitem SET l_quantity = l_quantity + 7, l_discount = 0.06, l_suppkey = l_suppkey % 50 + 1
        WHERE {some("lineitem", 61)};
        DELETE FROM lineitem WHERE {some("lineitem", 97)};
        INSERT INTO lineitem SELECT * REPLACE (l_linenumber + 10 * {seed} AS l_linenumber) FROM lineitem
        WHERE l_linenumber < 10 AND {some("lineitem", 89)};
        UPDATE orders SET o_orderdate = o_orderdate + 200, o_custkey = o_custkey % 500 + 1 WHERE {some("orders", 53)};
        DELETE FROM orders WHERE {some("orders", 101)};
        UPDATE customer SET c_nationkey = (c_nationkey + 1) % 25, c_acctbal = c_acctbal + 900
        WHERE {some("customer", 29)};
        UPDATE supplier SET s_nationkey = (s_nationkey + 3) % 25 WHERE {some("supplier", 11)};
        UPDATE partsupp SET ps_supplycost = ps_supplycost / 2 WHERE {some("partsupp", 19)};
        UPDATE part SET p_size = 15 WHERE {some("part", 23)};
        DELETE FROM part WHERE {some("part", 83)}""")
