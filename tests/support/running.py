"""Runs SQL text on records in memory."""

import json
from decimal import Decimal

from stream_service.deploy.project import Context, read_project
from stream_service.planner.planner import plan_transform
from stream_service.runtime.simulation import Simulation
from transform_core.syntax.source import Source


def compiled(columns, query):
    """A project with the stream `s`, and `o` made from it by the file o.sql."""
    sources = [Source("s.sql", f"CREATE STREAM s ({columns})"), Source("o.sql", f"CREATE STREAM o AS\n{query}")]
    return read_project(sources, Context()).checked()


def project_of(*statements):
    return read_project([Source(f"s{number}.sql", text) for number, text in enumerate(statements)], Context()).checked()


def plans_of(project):
    return list(map(plan_transform, project.transforms.values()))


def exact(text):
    return json.loads(text, parse_float=Decimal, parse_constant=lambda word: {}[f"{word} isn't strict JSON"])


def play(project, records, **batching):
    """The output records as bytes, and the problems' reasons by offset."""
    simulation = Simulation(project.streams, plans_of(project), **batching)
    simulation.publish("s", [r if isinstance(r, bytes) else json.dumps(r).encode() for r in records])
    simulation.finish()
    values = [value for batch in simulation.records("o") for value in batch.values.to_pylist()]
    return values, {problem.offset: problem.reason for problem in simulation.problems}


def run(columns, query, records, **batching):
    values, reasons = play(compiled(columns, query), records, **batching)
    return list(map(exact, values)), reasons
