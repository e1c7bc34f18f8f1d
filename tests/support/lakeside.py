"""What the tests of tables and runs share. deltalake is their independent reader."""

import subprocess
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from tests.support.command import Ran
from tests.support.serve import WEIR, environment

ACCOUNTS = "CREATE TABLE accounts (id INT PRIMARY KEY, client VARCHAR, balance INT);"
PASSWORD = "battery-staple"
COLUMNS = "id INT PRIMARY KEY, client VARCHAR, balance INT"

# Each type with two values, as far apart as it allows.
EXTREMES = {
    "BOOLEAN": (False, True),
    "INT": (-(2**31), 2**31 - 1),
    "BIGINT": (-(2**63), 2**63 - 1),
    "DECIMAL(38,0)": (Decimal("-" + "9" * 38), Decimal("9" * 38)),
    "DECIMAL(38,37)": (Decimal("1e-37"), Decimal("9." + "9" * 37)),
    "DECIMAL(18,2)": (Decimal("9999999999999999.98"), Decimal("9999999999999999.99")),
    "DOUBLE": (5e-324, 1.7976931348623157e308),
    "VARCHAR": ("", 'it\'s "é" \\ \n 🌊 %s :x' + "z" * 100),
    "DATE": (date(1, 1, 1), date(9999, 12, 31)),
    "TIMESTAMP": (datetime(1, 1, 1, 0, 0, 0, 1, UTC), datetime(9999, 12, 31, 23, 59, 59, 999999, UTC)),
}


def accounts(*rows):
    return [dict(zip(("id", "client", "balance"), row, strict=True)) for row in rows]


def tuples(rows):
    return [tuple(row.values()) for row in rows]


def delta(workspace, name):
    lake = workspace.settings.lake or workspace.settings.home / "lake"
    return DeltaTable(f"{lake}/{name}", storage_options={"allow_http": "true"})


def stored(table):
    """A Delta table's rows, in the order of its first column."""
    return tuples(pa.table(QueryBuilder().register("t", table).execute("SELECT * FROM t ORDER BY 1")).to_pylist())


def feed(table):
    """The last commit's changes, each as its kind and the row."""
    rows = pa.table(table.load_cdf(starting_version=table.version())).to_pylist()
    names = ["_change_type", *(field.name for field in table.schema().fields)]
    return sorted((tuple(row[name] for name in names) for row in rows), key=lambda row: row[:2])


async def refusals(lake, run):
    return {row["row"]["id"]: row["reason"] for row in (await lake.run_details(run.run_id)).failed_rows}


def start(workspace, *words, command=WEIR):
    """`weir` in a process of its own."""
    variables = environment(workspace.settings) | {"WEIR_LAKE": workspace.settings.lake or ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*command, *words], env=variables, **pipes)


def finish(process):
    out, err = process.communicate(timeout=120)
    return Ran(process.returncode, out, err)
