"""The key that a new stream gets if it declares none, and what `weir check` says that it keeps."""

import pytest

from stream_service import WeirError
from stream_service.planner.explain import explain
from tests.support.running import plans_of, project_of

SOURCES = """CREATE STREAM log (id INT, g VARCHAR, n INT);
CREATE STREAM orders (id INT PRIMARY KEY, customer INT, tags INT[], n INT);
CREATE STREAM customers (id INT PRIMARY KEY, name VARCHAR, city VARCHAR NOT NULL)"""

TOTAL = "(SELECT MAX(n) AS top FROM log)"
GROUPS = "(SELECT g, COUNT(*) AS n FROM log GROUP BY g)"


def project(query):
    return project_of(SOURCES, f"CREATE STREAM o AS {query}")


@pytest.mark.parametrize(
    ("query", "key", "key_format"),
    [
        ("SELECT g, COUNT(*) AS n FROM log GROUP BY g", "g", "json"),
        ("SELECT city, COUNT(*) AS n FROM customers GROUP BY city", "city", "text"),
        ("SELECT COUNT(*) AS n FROM log", "{}", "json"),
        ("SELECT id, name, COUNT(*) AS n FROM customers GROUP BY ALL", "id, name", "json"),
        ("SELECT DISTINCT name FROM customers", "name", "json"),
        ("SELECT DISTINCT g FROM log", "none", "text"),
        ("SELECT g, GROUPING(g) AS level, SUM(n) AS n FROM log GROUP BY ROLLUP (g)", "g, level", "json"),
        (
            "SELECT id, customer, ROW_NUMBER() OVER (PARTITION BY customer ORDER BY n) AS r FROM orders",
            "customer, r",
            "json",
        ),
        ("SELECT id, n FROM log QUALIFY ROW_NUMBER() OVER (PARTITION BY id ORDER BY n DESC) = 1", "id", "json"),
        (
            f"SELECT top, ROW_NUMBER() OVER (PARTITION BY top) AS r FROM orders LEFT JOIN {TOTAL} ON n = top",
            "top, r",
            "json",
        ),
        ("SELECT n, id FROM orders ORDER BY n LIMIT 3", "id", "text"),
        ("SELECT c.id AS buyer, o.id FROM orders o JOIN customers c ON c.id = o.customer", "id", "text"),
        ("SELECT c.id AS buyer, o.id FROM customers c LEFT JOIN orders o ON c.id = o.customer", "buyer, id", "json"),
        ("SELECT id, name, n FROM orders FULL JOIN customers USING (id)", "id", "json"),
        ("SELECT id, tag, place FROM orders, UNNEST(tags) WITH ORDINALITY u(tag, place)", "id, place", "json"),
        ("SELECT 'a' AS of, COUNT(*) AS n FROM log UNION ALL SELECT 'b', COUNT(*) FROM orders", "of", "text"),
        ("SELECT 1 AS of, id, n FROM orders UNION ALL SELECT 2, id, 0 FROM customers", "of, id", "json"),
        ("UNPIVOT (SELECT id, customer, n FROM orders) ON customer, n", "id, name", "json"),
        ("SELECT id, range, n FROM orders, RANGE(3)", "id, range", "json"),
        ("SELECT id, v, w FROM orders, (VALUES (1, 'x'), (1, 'y')) t(v, w)", "id, w", "json"),
        (
            f"SELECT l.g, r.g AS h FROM {GROUPS} l FULL JOIN {GROUPS} r ON l.g IS NOT DISTINCT FROM r.g",
            "g, h",
            "json",
        ),
    ],
)
def test_the_key(query, key, key_format):
    stream = project(query).streams["o"]
    assert (stream.key_text, stream.key_format) == (key, key_format)


@pytest.mark.parametrize(
    ("query", "way_out"),
    [
        ("SELECT COUNT(*) AS n FROM log GROUP BY g", "Select g unchanged, which then becomes the key"),
        ("SELECT g, SUM(n) AS n FROM log GROUP BY ROLLUP (g)", r"Select GROUPING\(g\)"),
        ("SELECT name FROM customers", "Select customers.id"),
        ("SELECT id FROM log ORDER BY n LIMIT 5", r"ROW_NUMBER\(\)"),
        (f"SELECT g, l.n FROM {GROUPS} l FULL JOIN {GROUPS} r USING (g)", "whose key is NULL"),
        ("SELECT 1 AS of, id, n FROM orders UNION ALL SELECT 1, id, 0 FROM customers", "Give it one"),
    ],
)
def test_without_one_the_way_out_is_named(query, way_out):
    with pytest.raises(WeirError, match=way_out):
        project(query)


def test_a_declared_key_may_leave_out_what_it_determines():
    query = "SELECT c.id, c.name, COUNT(*) AS n FROM customers c JOIN orders o ON o.customer = c.id GROUP BY ALL"
    assert project_of(SOURCES, f"CREATE STREAM o (PRIMARY KEY (id)) AS {query}").streams["o"].key == ("id",)
    with pytest.raises(WeirError, match="too narrow: rows that differ only in id"):
        project_of(SOURCES, f"CREATE STREAM o (PRIMARY KEY (name)) AS {query}")


@pytest.mark.parametrize(
    ("query", "line"),
    [
        ("SELECT SUM(n) AS n FROM log", "aggregate keeps one entry, which is bounded"),
        (
            "SELECT g, MAX(n) AS n FROM log GROUP BY g",
            "one entry for each group, which grows without bound if new groups",
        ),
        ("SELECT customer, SUM(n) AS n FROM orders GROUP BY 1", "each group, which is bounded by the sources' keys"),
        ("SELECT MEDIAN(n) AS n FROM log", "without bound with the records of log. For MEDIAN, a change recomputes"),
        ("SELECT g FROM log GROUP BY g HAVING NOW() > '2030-01-01'", "no row changes as time passes"),
        ("SELECT id FROM log WHERE n IN (SELECT n FROM log)", "aggregate keeps one entry for each group"),
        ("SELECT id FROM log UNION SELECT n FROM log", "its UNION compares only the rows of one record"),
        ("SELECT SUM(id) AS n FROM (SELECT id FROM log UNION SELECT n FROM log)", "its UNION compares all rows"),
    ],
)
def test_what_it_keeps(query, line):
    assert line in "\n".join(explain(*plans_of(project(query))))


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("SELECT o.id, c.id AS buyer FROM orders o, customers c", 1),
        ("SELECT o.id FROM orders o, customers c WHERE c.id = o.customer", 0),
        ("SELECT id FROM orders, (SELECT MAX(n) AS top FROM orders) WHERE n > top / 2", 0),
    ],
)
def test_a_join_without_an_equality_warns_unless_a_side_has_one_row(query, count):
    assert sum("runs on one partition" in str(warning) for warning in project(query).warnings) == count


def test_many_correlated_subqueries_are_few_steps():
    terms = (f"n < (SELECT MAX(n) + {number} FROM orders b WHERE b.customer > a.customer)" for number in range(8))
    (transform,) = project(f"SELECT id FROM orders a WHERE {' AND '.join(terms)}").transforms.values()
    assert transform.plan.steps < 8 * 20
