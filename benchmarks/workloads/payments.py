"""Orders that got no payment within an hour. Most are old. The last tenth are new and paid, and hold windows open."""

from datetime import UTC, datetime

from benchmarks.workloads.workload import Source, Workload

IDLE_SECONDS = 5

_ORDERS = 10_000
_IS_NEW = f"n >= {_ORDERS * 9 // 10}"
_PLACED = f"IF({_IS_NEW}, TIMESTAMP '{datetime.now(UTC):%F %T}', TIMESTAMP '2020-01-01' + to_seconds(n))"


def _timed(name: str, time: str, rows: str, count: int = 0) -> Source:
    settings = f"time_column = '{time}', max_lateness = '5 seconds', idle_timeout = '{IDLE_SECONDS} seconds'"
    return Source(name, f"order_id BIGINT, {time} TIMESTAMP", lambda: rows, count=count, settings=settings)


UNPAID = Workload(
    "unpaid",
    _timed("orders", "placed_at", f"SELECT n, n, {_PLACED} FROM numbers"),
    """SELECT o.order_id, o.placed_at FROM $orders AS o LEFT JOIN $payments AS p
      ON p.order_id = o.order_id AND p.paid_at BETWEEN o.placed_at AND o.placed_at + INTERVAL 1 HOUR
    WHERE p.order_id IS NULL""",
    backlog=_ORDERS,
    preloaded=_timed(
        "payments", "paid_at", f"SELECT n, n, {_PLACED} FROM numbers WHERE {_IS_NEW} OR n % 3 > 0", _ORDERS
    ),
)
