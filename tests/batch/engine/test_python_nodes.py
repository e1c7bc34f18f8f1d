"""Python nodes, and the processes that they run in."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from textwrap import indent

import psutil
import pytest

from stream_service import WeirError
from tests.support.lakeside import ACCOUNTS, accounts, finish, start, tuples
from tests.support.waiting import until

GRAPH = """nodes:
  rows: {{input: accounts}}
  scored: {{python: [rows], file: score.py, columns: {{id: INT, score: "{type}"}}, timeout: {timeout}}}
  out: {{output: scored, to: scores, primary_key: [id]}}
"""
HANGING = """child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
pathlib.Path("{path}.new").write_text(f"{{os.getpid()}} {{child.pid}}")
os.rename("{path}.new", "{path}")
{then}"""


@pytest.fixture
def deploy(lake, file):
    async def deploying(body, type_="INT", timeout="2 minutes"):
        imports = "import datetime, decimal, os, pathlib, subprocess, sys, threading, time, pyarrow as pa"
        file("score.py", f"{imports}\ndef transform(rows):\n{indent(body, '    ')}\n")
        await lake.deploy(file("score.yaml", GRAPH.format(type=type_, timeout=timeout)), sql=ACCOUNTS)
        await lake.load("accounts", accounts((1, "a", 10)))

    return deploying


def returning(scores):
    return f"return pa.table({{'id': [1], 'score': {scores}}})"


def have_ended(path):
    for pid in path.read_text().split():
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                return False
    return True


async def test_the_deployed_code_runs_and_is_versioned(lake, deploy, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("WEIR_CONNECTION_CRM", "secret")
    checks = "print('noise')\nassert 'WEIR_CONNECTION_CRM' not in os.environ\nassert not sys.stdin.read()\n"
    await deploy(checks + returning("[rows['balance'][0].as_py() + 1]"), timeout="20 seconds")
    (tmp_path / "score.py").unlink()
    await lake.run("score")
    assert tuples(await lake.query("scores")) == [(1, 11)]
    assert "noise" not in capfd.readouterr().out
    await deploy(returning("[12]"), timeout="20 seconds")
    assert (await lake.run("score")).version == 2
    assert tuples(await lake.query("scores")) == [(1, 12)]
    assert "as_py() + 1" in (await lake.show("score", version=1))[0].facts["code"][-1]


@pytest.mark.parametrize(
    ("type_", "scores", "expected"),
    [
        ("TIMESTAMP", "[datetime.datetime.fromisoformat('2024-01-01T02:00+02:00')]", datetime(2024, 1, 1, tzinfo=UTC)),
        ("DECIMAL(9,2)", "[7]", Decimal(7)),
        ("STRUCT(a INT, b VARCHAR)[]", "[[{'b': 'x', 'a': 1}]]", [{"a": 1, "b": "x"}]),
        ("JSON", "['{\"a\": 1}']", {"a": 1}),
    ],
)
async def test_a_result_takes_the_declared_types(lake, deploy, type_, scores, expected):
    await deploy(returning(scores), type_)
    await lake.run("score")
    assert tuples(await lake.query("scores")) == [(1, expected)]


@pytest.mark.parametrize(
    ("body", "type_", "said"),
    [
        ("return 1 / 0", "INT", 'File "score.py", line 3.*return 1 / 0.*ZeroDivisionError'),
        ("print('é' * 5000 + '.')\nos._exit(3)", "INT", "exit status 3"),
        ("return [1]", "INT", "must return an Arrow table"),
        ("return rows", "INT", "one column score, and returned id, client, balance"),
        (returning("[1.5]"), "INT", "isn't INT"),
        (returning("[2**40]"), "INT", "isn't INT"),
        (returning("[1700000000]"), "TIMESTAMP", "isn't TIMESTAMP"),
        (returning("[{'typo': 1}]"), "STRUCT(a INT)", "isn't STRUCT"),
        (returning("['{']"), "JSON", "isn't JSON"),
        (returning("[['{']]"), "JSON[]", "isn't JSON"),
    ],
)
async def test_a_failure_names_the_node(lake, deploy, body, type_, said):
    await deploy(body, type_)
    with pytest.raises(WeirError, match=f"(?s)the node scored failed.*{said}"):
        await lake.run("score")
    assert await lake.query("scores") == []


async def test_the_time_limit(lake, deploy):
    await deploy("time.sleep(600)", timeout="1 second")
    with pytest.raises(WeirError, match="time limit of 1 s"):
        await lake.run("score")


async def test_what_the_function_leaves_running_ends_with_it(lake, deploy, tmp_path):
    then = "threading.Thread(target=time.sleep, args=[600]).start()\n" + returning("[1]")
    await deploy(HANGING.format(path=tmp_path / "pids", then=then), timeout="20 seconds")
    await lake.run("score")
    await until(lambda: have_ended(tmp_path / "pids"))


async def test_a_cancelled_run_leaves_no_process(lake, deploy, tmp_path):
    await deploy(HANGING.format(path=tmp_path / "pids", then="time.sleep(600)"))
    run = asyncio.create_task(lake.run("score"))
    await until((tmp_path / "pids").exists)
    run.cancel()
    await asyncio.wait([run])
    await until(lambda: have_ended(tmp_path / "pids"))
    assert [run["state"] for run in await lake.runs()] == ["cancelled"]


async def test_a_killed_run_leaves_no_process(lake, deploy, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    # This never lets go of the interpreter's lock, so no thread beside it can run.
    await deploy(HANGING.format(path=tmp_path / "pids", then="sum(range(10**10))\ntime.sleep(600)"))
    process = start(lake, "run", "score")
    try:
        await until((tmp_path / "pids").exists)
    finally:
        process.kill()
        finish(process)
    await until(lambda: have_ended(tmp_path / "pids"))
    assert [run["state"] for run in await lake.runs()] == ["interrupted"]
