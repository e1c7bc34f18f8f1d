"""Batch runs against hand-written code and dbt-duckdb, and incremental runs against full ones.

writeback  accounts are joined and rolled up, and written back to a tenth as many clients
dbt        the same roll-up as a dbt model, and both timed as whole commands
large      writeback, and then once with ten times the accounts and WEIR_MEMORY=2GB
changes    the same after 0.1%, 1%, 3% and 20% of the accounts have changed
daily      a daily roll-up of ten times as many sales, after one more day

Each run is a process of its own on a copy of the workspace, timed after its imports. The best of three counts.
"""

import asyncio
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness.command import add_scale, judge, options, prepare
from benchmarks.harness.engine import peak_rss
from benchmarks.harness.peers import PEERS, own_python
from benchmarks.harness.weir import Weir
from benchmarks.workloads import accounts
from stream_service import Settings, Workspace

Job = Callable[[Path], str | None]


@dataclass(frozen=True, order=True)
class Timed:
    seconds: float
    peak_rss: int
    mode: str


def run(home: Path, full: bool = False, memory: str | None = None) -> str:
    return asyncio.run(Workspace(Settings(home, memory=memory)).run("transform", full=full)).mode


def by_hand(home: Path) -> None:
    accounts.write_back_by_hand(home / "lake")


def deploy(home: Path, tables: str, file: str, transform: str) -> None:
    (home / file).write_text(transform)
    asyncio.run(Workspace(Settings(home)).deploy(home / file, sql=tables))


def best(label: str, job: Job, home: Path, verify: Callable[[Path], None], times: int = 3) -> Timed:
    results = []
    for _ in range(times):
        with TemporaryDirectory() as folder, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            copy = shutil.copytree(home, Path(folder, "home"))
            results.append(pool.submit(_timed, job, copy).result())
            verify(copy / "lake")
    found = min(results)
    print(f"{label:24}{found.seconds:7.2f} s {found.peak_rss / 1e6:7,.0f} MB peak  {found.mode}", flush=True)
    return found


def _timed(job: Job, home: Path) -> Timed:
    import_module("batch.stores.delta_commit")
    import_module("pyarrow.dataset")
    began = time.perf_counter()
    mode = job(home) or ""
    return Timed(time.perf_counter() - began, peak_rss(), mode)


def with_accounts(home: Path, count: int) -> Path:
    accounts.make_accounts(home / "lake", count)
    deploy(home, accounts.WRITEBACK, "transform.yaml", accounts.WRITEBACK_GRAPH)
    return home


def writeback(folder: Path, count: int, large: bool) -> None:
    home = with_accounts(folder / "writeback", count)
    hand, weir = (best(n, job, home, accounts.verify_clients) for n, job in (("by hand", by_hand), ("weir", run)))
    judge("weir / by hand", weir.seconds / hand.seconds, "under", 2, "x")
    if large:
        home = with_accounts(folder / "large", 10 * count)
        tenfold = best("ten times the rows", partial(run, memory="2GB"), home, accounts.verify_clients, times=1)
        judge("its time / weir's", tenfold.seconds / weir.seconds, "under", 15, "x")
        judge("its peak RSS", tenfold.peak_rss / 1e9, "under", 4, " GB")


def against_dbt(folder: Path, count: int) -> None:
    """dbt writes its result whole, as Parquet. Weir compares it with the Delta table, and commits a change feed."""
    home, dbt = with_accounts(folder / "dbt", count), own_python("dbt").with_name("dbt")
    options = ["--project-dir", PEERS / "dbt", "--profiles-dir", PEERS / "dbt", "--vars", accounts.files(home / "lake")]
    commands = {"weir": [*Weir().command, "run", "transform"], "dbt-duckdb": [dbt, "run", *options]}
    seconds = {name: [] for name in commands}
    for name, command in [*commands.items()] * 3:
        with TemporaryDirectory() as scratch:
            copy = shutil.copytree(home, Path(scratch, ".weir"))
            env = {"PATH": os.environ["PATH"], "DBT_LOG_PATH": scratch, "DBT_TARGET_PATH": scratch}
            began = time.perf_counter()
            subprocess.run(command, cwd=scratch, env=env, check=True, capture_output=True)
            seconds[name].append(time.perf_counter() - began)
            accounts.verify_clients(copy / "lake", None if name == "weir" else Path(scratch, "totals.parquet"))
    for name, own in seconds.items():
        print(f"{name:24}{min(own):7.2f} s to {max(own):.2f} s", flush=True)


def changes(folder: Path, count: int) -> None:
    base = with_accounts(folder / "changes", count)
    run(base)
    for share in (0.001, 0.01, 0.03, 0.2):
        home = shutil.copytree(base, folder / f"changed-{share}")
        accounts.change_accounts(home / "lake", share)
        _against_full(f"{share:.1%} changed", home, accounts.verify_clients, 1.5 if share == 0.001 else 1 / 1.2)


def daily(folder: Path, count: int) -> None:
    home, per_day = folder / "daily", max(count // accounts.DAYS, 1)
    accounts.add_sales(home / "lake", 0, accounts.DAYS, per_day)
    deploy(home, accounts.DAILY, "transform.sql", accounts.DAILY_SQL)
    run(home)
    accounts.add_sales(home / "lake", accounts.DAYS, 1, per_day)
    _against_full("one more day", home, accounts.verify_daily, 20)


def _against_full(label: str, home: Path, verify: Callable[[Path], None], target: float) -> None:
    full, chosen = best(f"{label}, --full", partial(run, full=True), home, verify), best(label, run, home, verify)
    judge("full / chosen", full.seconds / chosen.seconds, "at least", target, "x")


def main() -> None:
    parser = options(__doc__, ["writeback", "dbt", "large", "changes", "daily"])
    add_scale(parser)
    given = parser.parse_args()
    prepare({"Weir": Weir()})
    count = max(int(8_000_000 * given.scale), 1)
    with TemporaryDirectory(prefix="weir-bench-") as folder:
        if {"writeback", "large"} & set(given.only):
            writeback(Path(folder), count, "large" in given.only)
        if "dbt" in given.only:
            against_dbt(Path(folder), count)
        if "changes" in given.only:
            changes(Path(folder), count)
        if "daily" in given.only:
            daily(Path(folder), 10 * count)


if __name__ == "__main__":
    main()
