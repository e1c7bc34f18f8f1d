"""A row carries its source's key, which mustn't make a batch too large to handle."""

import json

from stream_service.streaming.plan import plan_transform
from stream_service.streaming.simulation import Simulation
from tests.support.running import project_of


def test_a_long_key_counts_for_each_row_that_copies_it():
    project = project_of(
        "CREATE STREAM s (id VARCHAR PRIMARY KEY, n INT)",
        "CREATE STREAM o (PRIMARY KEY (k, i)) AS SELECT MD5(id) AS k, i FROM s, UNNEST(RANGE(0, n)) AS u(i)",
    )
    simulation = Simulation(project.streams, [plan_transform(compiled) for compiled in project.transforms.values()])
    rows = [{"id": "a" * 300_000, "n": 8000}, {"id": "b", "n": 2}]
    simulation.publish("s", [json.dumps(row).encode() for row in rows])
    simulation.settle()
    assert [(problem.offset, "over the limit" in problem.reason) for problem in simulation.problems] == [(0, True)]
    assert len(simulation.rows("o")) == 2
