"""After any changes to any input, an incremental run gives an oracle's answer for the tables as they are."""

from collections import Counter
from random import Random

import pytest

from stream_service import Settings, WeirError, Workspace
from tests.support.graphs import Graph, normal
from tests.support.statements import TABLES, Statement, change, random_row


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--statements")))


async def test_the_target_follows(seed, tmp_path):
    random = Random(seed)
    async with Workspace(Settings(tmp_path)) as weir:
        while True:
            statement = Statement(random)
            try:
                await weir.deploy(sql=TABLES + statement.sql)
                break
            except WeirError as error:
                # The check can't follow every way in which a generated key is unique.
                assert "too narrow" in str(error), statement.sql
        used = [name for name in ("a", "b", "log") if "result" in (await weir.show(name))[0].facts["read by"]]
        tables = {name: [random_row(random, n) for n in range(random.choice([0, 5, 7, 7]))] for name in used}
        changed = used
        for number in range(5):
            for name in changed:
                await weir.load(name, tables[name], mode="replace")
            run = await weir.run("result")
            found = Counter((row["k"], row["x"], row["y"]) for row in await weir.query("result"))
            if found != statement.expected(tables):
                pytest.fail(f"{statement.sql}\nafter {number} changes, {run.reason}: {tables}\n{found}")
            assert (run.mode == "full") == (number == 0), (run.reason, statement.sql)
            changed = random.sample(used, random.randint(1, len(used)))
            tables |= {name: change(random, tables[name], name != "log") for name in changed}


async def test_a_graphs_target_follows(seed, lake, tmp_path):
    random = Random(seed)
    graph = Graph(random)
    (tmp_path / "graph.yaml").write_text(graph.yaml)
    await lake.deploy(tmp_path / "graph.yaml", sql=graph.ddl)
    rows, changed = graph.rows(random), graph.tables
    for number in range(3):
        for table in changed:
            await lake.load(table.name, rows[table.name], mode="replace")
        run = await lake.run("graph")
        assert normal(await lake.query("result")) == normal(graph.expected(rows)), (number, run.reason, graph.yaml)
        assert (run.mode == "full") == (number == 0), (run.reason, graph.yaml)
        changed = random.sample(graph.tables, random.randint(1, len(graph.tables)))
        for table in changed:
            mixed = [*(row for row in rows[table.name] if random.random() < 0.7), *table.rows(random)[:3]]
            by_key = {tuple(row[name] for name in table.key) or n: row for n, row in enumerate(mixed)}
            rows[table.name] = list(by_key.values())
