"""The engines that a run can use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Literal

from batch.engine.evaluate import Evaluation, EvaluationFactory
from transform_core.errors import Refused, Unavailable

EngineName = Literal["duckdb", "spark"]


@contextmanager
def open_engine(name: EngineName, master: str | None, memory: str | None) -> Iterator[EvaluationFactory]:
    if name == "duckdb":
        yield Evaluation
        return
    if name != "spark":
        raise Refused(f"there is no engine {name}.", "Use duckdb or spark.")
    if not find_spec("pyspark"):
        raise Unavailable("Spark isn't installed.", "Install Weir with its [spark] extra.")
    from batch.engine.spark import Spark

    spark = Spark(master, memory)
    try:
        yield spark.evaluation
    finally:
        spark.release()
