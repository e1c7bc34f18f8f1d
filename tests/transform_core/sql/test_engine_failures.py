"""The engine's own failure is never blamed on a record."""

import duckdb
import pytest

from batch.engine.session import Session
from stream_service.streaming.plan import plan_transform
from stream_service.streaming.simulation import Simulation
from tests.support.running import compiled, play, project_of, run
from transform_core.errors import Unavailable
from transform_core.sql import callbacks, engine
from transform_core.sql.engine import Engine, EvaluationError

FAILURES = [
    duckdb.OutOfMemoryException("Out of Memory Error: failed to allocate"),
    duckdb.IOException("IO Error: No space left on device"),
    duckdb.InternalException("INTERNAL Error: a bug"),
    # As Arrow passes it on, in the middle of a result.
    OSError("Out of Memory Error: failed to allocate"),
    MemoryError(),
]


@pytest.mark.parametrize("failure", FAILURES, ids=lambda failure: type(failure).__name__)
@pytest.mark.parametrize(
    "query",
    [
        "SELECT id FROM a",
        "SELECT id FROM a JOIN b USING (id)",
        "SELECT a.id FROM a LEFT JOIN b ON a.id = b.id AND a.v = b.v",
    ],
)
def test_at_any_step_it_is_raised_and_makes_no_problem_record(monkeypatch, failure, query):
    streams = "CREATE STREAM a (id INT PRIMARY KEY, v INT); CREATE STREAM b (id INT PRIMARY KEY, v INT)"
    project = project_of(streams, f"CREATE STREAM o (PRIMARY KEY (id)) AS {query}")
    plans, fetch, calls = list(map(plan_transform, project.transforms.values())), Engine._fetch, []

    def failing_once(*arguments):
        calls.append(None)
        if len(calls) == fails_at:
            raise failure
        return fetch(*arguments)

    def play():
        for name, line in (("b", b'{"id":1}'), ("a", b'{"id":1}'), ("a", b'{"$delete":{"id":1}}')):
            simulation.publish(name, [line])
            simulation.settle()

    monkeypatch.setattr(Engine, "_fetch", failing_once)
    simulation, fails_at = Simulation(project.streams, plans), 0
    play()
    for fails_at in range(1, len(calls) + 1):
        simulation = Simulation(project.streams, plans)
        calls.clear()
        try:
            play()
        except Unavailable as error:
            assert "DuckDB failed" in error.cause
        else:
            # A smaller batch got through.
            assert (list(simulation.rows("o")), len(calls) > fails_at) == ([], True)
        assert simulation.problems == []


def test_a_real_lack_of_memory_and_a_real_bad_value_are_told_apart(monkeypatch):
    small = duckdb.connect(config={"memory_limit": "20MB", "temp_directory": "", "threads": 1})
    monkeypatch.setattr("transform_core.sql.engine._database", lambda: small)
    with pytest.raises(Unavailable, match="Out of Memory"):
        Engine().run("SELECT list(range) FROM range(50_000_000)")
    # This fails long after the first rows have been read.
    with pytest.raises(EvaluationError, match="convert"):
        Engine().run("SELECT CAST(CASE WHEN range = 3_000_000 THEN 'x' ELSE '1' END AS INT) FROM range(3_000_001)")


def test_a_record_that_alone_needs_more_than_all_the_memory_is_a_problem(monkeypatch):
    monkeypatch.setattr(engine, "_MEMORY", "30MB")
    monkeypatch.setattr(engine, "_database", engine._new_database)
    query = "SELECT UPPER(body || CAST(t AS VARCHAR)) AS n FROM s, UNNEST(tags) AS u(t)"
    records = [{"body": "x" * 100_000, "tags": list(range(2_000))}, {"body": "x", "tags": [1]}]
    rows, reasons = run("body VARCHAR, tags INT[]", query, records)
    assert rows == [{"n": "X1"}]
    assert "alone needs more" in reasons[0]


@pytest.mark.parametrize("expression", ["CAST(t AS BOOLEAN)", "TRY_CAST(t AS BOOLEAN)"])
def test_a_callbacks_failure_is_neither_a_problem_nor_null(monkeypatch, expression):
    def fail(*_):
        raise MemoryError

    project = compiled("t VARCHAR", f"SELECT {expression} AS b FROM s")
    monkeypatch.setattr(callbacks, "_respell_short", fail)
    with pytest.raises(Unavailable, match="MemoryError"):
        play(project, [{"t": "on"}])
    sql = project.transforms["o"].plan.values[0].sql
    with Session() as session, pytest.raises(Unavailable, match="MemoryError"):
        session.rows(
            f"SELECT {sql} FROM (VALUES ('on'), ('off')) AS s({project.transforms['o'].plan.values[0].reads[0].id})"
        )
