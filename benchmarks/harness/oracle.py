"""A workload's records, and what DuckDB's own answer to its statement is."""

import json
from functools import cache, lru_cache

import duckdb
import numpy as np
import pyarrow as pa

from benchmarks.workloads.workload import Source, Workload

_DATABASE = duckdb.connect().execute("SET enable_progress_bar = false")
_INSTANT = r"""'"(\d{4}-\d\d-\d\d) ([\d:.]{8,})"', '"\1T\2Z"'"""


@lru_cache(4)
def _table(source: Source, count: int) -> pa.Table:
    _DATABASE.execute(f"CREATE OR REPLACE TABLE made (n BIGINT, {source.columns})")
    _DATABASE.execute(f"INSERT INTO made WITH numbers AS (FROM range({count}) AS r(n)) {source.rows()}")
    text = f"regexp_replace(to_json(struct_pack(*COLUMNS(* EXCLUDE n))), {_INSTANT}, 'g')"
    key, value = f"encode({source.key or 'NULL::VARCHAR'})", f"encode(IF({source.spoilt}, _text[:-9], _text))"
    rows = f"SELECT * EXCLUDE _text, {key} AS _key, {value} AS _value FROM (SELECT *, {text} AS _text FROM made)"
    return _DATABASE.sql(f"{rows} ORDER BY n").to_arrow_table()


class Oracle:
    def __init__(self, workload: Workload, count: int) -> None:
        self.workload = workload
        # Each engine spells a key of several columns in its own way.
        self._key = None if workload.is_updating else workload.key
        self._tables = {source: _table(source, source.count or count) for source in workload.sources}
        shape = self._answer(0)
        self.columns = dict(zip(shape.columns, map(str, shape.types), strict=True))
        self.expected = cache(self._expected)

    def records(self, source: Source, start: int, end: int) -> tuple[pa.ChunkedArray, pa.ChunkedArray]:
        part = self._tables[source][start:end]
        return part["_key"], part["_value"]

    def timestamps(self, source: Source, start: int, end: int) -> list[int] | None:
        """Kafka's, in milliseconds, unless they are the clock's."""
        if source.time != "_timestamp":
            return None
        return self._tables[source][start:end]["ts"].cast(pa.timestamp("ms")).cast(pa.int64()).to_pylist()

    def rows(self, source: Source) -> pa.Table:
        return self._tables[source].drop_columns(["n", "_key", "_value"])

    def read(self, keys: list[bytes | None], values: list[bytes | None], wanted: str | None = None) -> np.ndarray:
        """An expression's value for each output record: by default, a hash of its key and row."""
        _DATABASE.register(
            "output", pa.table({"_key": pa.array(keys, pa.binary()), "value": pa.array(values, pa.binary())})
        )
        shape = json.dumps(self.columns)
        rows = f"SELECT decode(_key) AS _key, unnest(from_json(decode(value), '{shape}')) FROM output"
        digest = self._digest("_key" if self._key else None)
        return _DATABASE.sql(f"SELECT {wanted or digest} AS found FROM ({rows})").fetchnumpy()["found"]

    def _expected(self, end: int) -> np.ndarray:
        """The sorted hashes of the rows that the records before `end` give."""
        found = self._answer(end).select(f"{self._digest(self._key)} AS digest")
        return np.sort(found.fetchnumpy()["digest"])

    def _digest(self, key: str | None) -> str:
        return f"hash({', '.join(filter(None, [key, *self.columns]))})"

    def _answer(self, end: int) -> duckdb.DuckDBPyRelation:
        for source, table in self._tables.items():
            _DATABASE.register(f"all_{source.name}", table[: source.count or end].drop_columns(["_key", "_value"]))
            rows = f"SELECT * EXCLUDE n FROM all_{source.name} WHERE NOT ({source.spoilt})"
            _DATABASE.execute(f"CREATE OR REPLACE VIEW own_{source.name} AS {rows}")
        return _DATABASE.sql(self.workload.statement("own", self.workload.duckdb))
