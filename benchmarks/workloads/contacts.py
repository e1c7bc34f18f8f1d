"""Contacts of 230 bytes, whose three phone columns fan out to 2.1 rows each."""

from dataclasses import replace

from benchmarks.workloads.workload import Source, Workload

COUNTRY = "['US', 'GB', 'DE', 'FR', 'JP', 'BR', 'IN', 'AU'][n % 8 + 1]"

_COLUMNS = (
    "id VARCHAR, name VARCHAR, email VARCHAR, street VARCHAR, country VARCHAR, visits INT, active BOOLEAN, "
    "mobile VARCHAR, home VARCHAR, work VARCHAR"
)


def _rows(people: int = 10**9, more: str = "") -> str:
    """Past that many people, each comes again with more visits."""
    return f"""
    SELECT record, printf('c%09d', n), 'Customer ' || digits, 'c' || digits || '@example.com',
      n % 997 || ' Long Meadow Road, Upper Springfield', {COUNTRY}, n % 997 + record // {people}, true,
      IF(hash(n, 1) % 10 < 9, '+1-415-' || digits, ''), IF(hash(n + 1, 2) % 10 < 7, '+1-212-' || digits, ''),
      IF(hash(n + 2, 3) % 10 < 5, '+1-650-' || digits, '') {more}
    FROM (SELECT *, printf('%07d', n * 7919 % 10000000) AS digits
      FROM (SELECT n, n % {people} FROM numbers) AS r(record, n))"""


_CONTACTS = Source("contacts", _COLUMNS, _rows)
_SELECT = """
SELECT id || '_mobile' AS phone_id, id AS customer_id, mobile AS number, 'mobile' AS kind, country, visits
FROM $contacts WHERE mobile <> ''
UNION
SELECT id || '_home', id, home, 'home', country, visits FROM $contacts WHERE home <> ''
UNION
SELECT id || '_work', id, work, 'work', country, visits FROM $contacts WHERE work <> ''
"""

UNION = Workload(
    "union",
    _CONTACTS,
    _SELECT,
    backlog=3_000_000,
    round=1_000_000,
    # The branches differ in `kind`, and Flink would keep every row to find that out.
    flink=_SELECT.replace("UNION", "UNION ALL").replace("work,", "`work`,").replace("work <>", "`work` <>"),
    number="customer_id[2:]",
)
KEYED_UNION = replace(
    UNION, name="union-keyed", source=replace(_CONTACTS, key="id"), key="phone_id", backlog=1_000_000, round=300_000
)
UPDATED_UNION = replace(KEYED_UNION, source=replace(KEYED_UNION.source, rows=lambda: _rows(100_000)))
# An array keeps records from being split in bulk.
TAGGED_UNION = replace(
    UNION, source=Source("contacts", f"{_COLUMNS}, tags INT[]", lambda: _rows(more=", range(n % 3)"))
)


def segment(number: int) -> Workload:
    """One of many transforms on the same contacts. Each has a column of its own, and keeps about half of them."""
    select = f"""SELECT id, UPPER(name) AS name, country, visits + {number} AS score FROM $contacts
    WHERE (visits + {number}) % 50 < 25"""
    return Workload(f"segment-{number}", _CONTACTS, select, backlog=0)
