"""Orders, each joined to one customer."""

from dataclasses import replace

from benchmarks.workloads.contacts import COUNTRY
from benchmarks.workloads.workload import Source, Workload


def orders(customers: int = 100_000) -> Workload:
    rows = f"""
    SELECT n, printf('o%09d', n), printf('c%09d', CAST(hash(n) % {customers} AS BIGINT)),
      printf('SKU-%05d', n % 5003), n % 9 + 1, n % 991 + n % 97 * 0.01 FROM numbers"""
    people = f"""
    SELECT n, printf('c%09d', n), printf('Customer %07d', n * 7919 % 10000000), printf('c%09d@example.com', n),
      {COUNTRY} FROM numbers"""
    columns = "order_id VARCHAR, customer_id VARCHAR, product VARCHAR, quantity INT, amount DECIMAL(10, 2)"
    return Workload(
        "orders",
        Source("orders", columns, lambda: rows, "order_id"),
        """SELECT o.order_id, o.customer_id, o.product, o.quantity, o.amount, c.name, c.country
        FROM $orders AS o JOIN $customers AS c ON o.customer_id = c.id""",
        backlog=1_000_000,
        round=500_000,
        key="order_id",
        preloaded=Source(
            "customers", "id VARCHAR, name VARCHAR, email VARCHAR, country VARCHAR", lambda: people, "id", customers
        ),
        number="order_id[2:]",
    )


def enriched_orders(customers: int, is_table: bool) -> Workload:
    """A log of orders that look their customers up, in a table or in a keyed stream."""
    join = orders(customers)
    looked_up = replace(join.preloaded, is_table=is_table, is_lookup=not is_table)
    log = replace(join.source, key=None)
    return replace(join, name="lookup", source=log, preloaded=looked_up, key=None, backlog=200_000, round=400_000)
