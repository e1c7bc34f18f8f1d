"""A batch run gives what plain Python gives, and what the same statement gives on a stream."""

import os
import re
from collections import Counter
from random import Random

import pytest

from tests.support.evaluating import Tables
from tests.support.graphs import Graph, normal
from tests.support.queries import Queries, schema
from tests.support.running import compiled, exact, play
from tests.support.values import record
from transform_core.errors import RunFailed

EXAMPLES = int(os.environ.get("WEIR_EXAMPLES", "30"))


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_a_graph_gives_the_oracles_rows(seed):
    random = Random(seed)
    graph = Graph(random)
    rows = graph.rows(random)

    with Tables(graph.ddl, **rows) as tables:
        assert normal(tables.run(graph.yaml)) == normal(graph.expected(rows)), graph.yaml


@pytest.mark.parametrize("seed", range(EXAMPLES // 2))
def test_a_statement_means_the_same_over_a_table_as_on_a_stream(seed):
    random = Random(seed)
    columns = schema(random)
    query = Queries(random, columns).statement().sql
    records = [text for row, text in (record(random, columns) for _ in range(25)) if row is not None]
    declared = ", ".join(f"{name} {type_}" for name, type_ in columns)
    values, problems = play(compiled(declared, query), records)

    # On a stream, UNION removes duplicates only among one record's rows.
    collect = set if re.search("UNION (?!ALL)", query) else Counter

    with Tables(f"CREATE TABLE s ({declared})", s=[r for n, r in enumerate(records) if n not in problems]) as tables:
        assert collect(parsed(tables.rows(query).json_lines())) == collect(parsed(values)), query
    if problems:
        with Tables(f"CREATE TABLE s ({declared})", s=[records[min(problems)]]) as tables, pytest.raises(RunFailed):
            tables.rows(query)


def parsed(lines):
    return [repr(exact(line)) for line in lines]
