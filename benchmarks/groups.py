"""What one change costs in a group of a million rows, against one of a thousand. It runs in this process, on RocksDB.

Each change takes away the group's largest value and adds another row, so the result must be looked for afresh.
"""

import json
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.harness.command import add_scale, judge, options
from stream_service.deploy.project import Context, read_project
from stream_service.planner.planner import plan_transform
from stream_service.runtime.simulation import Simulation
from stream_service.state.stores import RocksStore
from transform_core.syntax.source import Source

_SOURCE = "CREATE STREAM s (id INT PRIMARY KEY, g INT, v BIGINT)"
_STATEMENTS = {
    "max": "SELECT g, MAX(v) AS found FROM s GROUP BY g",
    "count-distinct": "SELECT g, COUNT(DISTINCT v) AS found FROM s GROUP BY g",
    "top-10": "SELECT g, id, v AS found FROM s QUALIFY ROW_NUMBER() OVER (PARTITION BY g ORDER BY v DESC) <= 10",
}
_CHANGES, _SMALL, _LOADED_AT_ONCE = 300, 1000, 20_000


def seconds_per_change(name: str, rows: int, folder: Path) -> float:
    statements = [Source("s.sql", _SOURCE), Source("o.sql", f"CREATE STREAM o AS {_STATEMENTS[name]}")]
    project, store = read_project(statements, Context()).checked(), RocksStore(folder)
    simulation = Simulation(project.streams, [plan_transform(project.transforms["o"])], new_store=lambda: store)

    def change(values: dict[int, int]) -> float:
        simulation.publish("s", [json.dumps({"id": n, "g": 1, "v": v}).encode() for n, v in values.items()])
        began = time.process_time()
        simulation.settle()
        return time.process_time() - began

    for start in range(0, rows, _LOADED_AT_ONCE):
        change({n: n for n in range(start, min(start + _LOADED_AT_ONCE, rows))})
    times = [change({rows - 1 - turn: -1 - turn}) for turn in range(_CHANGES)]
    expected = rows if name == "count-distinct" else rows - 1 - _CHANGES
    assert max(row["found"] for row in simulation.rows("o")) == expected
    store.close()
    return median(times)


def main() -> None:
    parser = options(__doc__, list(_STATEMENTS))
    add_scale(parser)
    given = parser.parse_args()
    for name in given.only:
        with TemporaryDirectory(prefix="weir-bench-") as folder:
            sizes = (_SMALL, max(int(1_000_000 * given.scale), _SMALL + 1))
            small, large = (seconds_per_change(name, rows, Path(folder, str(rows))) for rows in sizes)
        judge(f"{name}: {large * 1000:.1f} ms / {small * 1000:.1f} ms", large / small, "at most", 2)


if __name__ == "__main__":
    main()
