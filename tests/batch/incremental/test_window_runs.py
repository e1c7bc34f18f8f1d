"""Generated statements with windows give DuckDB's answer over tables too, in full and after changes."""

from collections import Counter
from datetime import datetime, timedelta
from random import Random

import pytest

from tests.support.histories import judge, seeds
from tests.support.time_statements import COLUMNS, TimeStatements

COUNTED = """SELECT COALESCE(k, -1) AS k, COALESCE(v, -1) AS v, CAST(EPOCH(ts) AS BIGINT) AS t, COUNT(*) AS n
FROM ({rows}) GROUP BY 1, 2, 3"""


@pytest.mark.parametrize("seed", seeds(12))
async def test_the_target_is_the_statements_answer(lake, seed):
    random = Random(seed)
    query = TimeStatements(random).query(random.randint(1, 2)).within(COUNTED)
    tables = "".join(f"CREATE TABLE {name} ({COLUMNS});" for name in "ab")
    await lake.deploy(sql=f"{tables} CREATE TABLE o (PRIMARY KEY (k, v, t)) AS {query.weir}")
    rows = {"a": [], "b": []}
    for count in (14, 2):
        for name, own in rows.items():
            times = (datetime(2021, 3, 1) + timedelta(seconds=random.randrange(90)) for _ in range(count))
            new = [{"k": random.choice([None, 0, 1]), "v": random.randrange(4), "ts": str(time)} for time in times]
            own += new
            await lake.load(name, new, mode="append")
        await lake.run("o")
        found = Counter(tuple(row.values()) for row in await lake.query("o"))
        assert found == judge(query.duckdb, COLUMNS, rows), query.weir
