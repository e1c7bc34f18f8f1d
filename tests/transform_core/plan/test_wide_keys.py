"""A key is wide enough if it determines the row, on streams and tables alike."""

import pytest

from tests.support.running import project_of
from transform_core.errors import Refused


@pytest.mark.parametrize("kind", ["STREAM", "TABLE"])
@pytest.mark.parametrize(
    ("query", "is_wide_enough"),
    [
        ("SELECT id, v FROM c WHERE t = 1", True),
        ("SELECT id, v FROM (SELECT * FROM c WHERE v > 0 AND 1 = t)", True),
        ("SELECT id, v FROM c WHERE t = id", True),
        ("SELECT x.id, y.v FROM c x LEFT JOIN c y ON y.id = x.v AND y.t = 2 WHERE x.t = 1", True),
        ("SELECT id, v FROM c WHERE t = 1 OR t = 2", False),
        ("SELECT id, v FROM c WHERE t = 1 UNION ALL SELECT id, v FROM c WHERE t > 1", False),
    ],
)
def test_a_key_column_that_a_condition_fixes_is_not_needed_in_the_key(kind, query, is_wide_enough):
    statements = (
        f"CREATE {kind} c (t INT, id INT, v INT, PRIMARY KEY (t, id))",
        f"CREATE {kind} o (PRIMARY KEY (id)) AS {query}",
    )
    if is_wide_enough:
        assert project_of(*statements).objects["o"].key == ("id",)
    else:
        with pytest.raises(Refused, match="too narrow"):
            project_of(*statements)


@pytest.mark.parametrize(
    ("query", "is_wide_enough"),
    [
        ("SELECT c.id, c.name, COUNT(*) AS n FROM c JOIN log ON log.id = c.id GROUP BY c.id, c.name", True),
        ("SELECT log.id, UPPER(name) AS name FROM log LEFT JOIN c ON log.id = c.id GROUP BY ALL", True),
        ("SELECT id, kind, COUNT(*) AS n FROM log WHERE kind = 'sale' GROUP BY id, kind", True),
        ("SELECT id, kind, COUNT(*) AS n FROM log GROUP BY id, kind", False),
        ("SELECT c.id, kind, COUNT(*) AS n FROM c JOIN log ON log.id = c.id GROUP BY c.id, kind", False),
        ("SELECT id % 2 AS id, name, COUNT(*) AS n FROM c GROUP BY c.id % 2, name", False),
    ],
)
def test_a_key_that_determines_the_other_grouped_columns_is_wide_enough(query, is_wide_enough):
    statements = (
        "CREATE TABLE c (id INT PRIMARY KEY, name VARCHAR); CREATE TABLE log (id INT, kind VARCHAR)",
        f"CREATE TABLE o (PRIMARY KEY (id)) AS {query}",
    )
    if is_wide_enough:
        assert project_of(*statements).objects["o"].key == ("id",)
    else:
        with pytest.raises(Refused, match="too narrow"):
            project_of(*statements)


def test_on_a_stream_a_condition_that_many_keys_meet_fixes_none():
    with pytest.raises(Refused, match="too narrow"):
        project_of(
            "CREATE STREAM c (id INT PRIMARY KEY, v INT)",
            "CREATE STREAM o (PRIMARY KEY (k)) AS SELECT 1 AS k, v FROM c WHERE id % 2 = 0",
        )


@pytest.mark.parametrize(
    ("query", "missing"),
    [
        ("SELECT _key AS k FROM a", None),
        ("SELECT part AS k FROM a, UNNEST(SPLIT(id, ',')) AS t(part)", None),
        ("SELECT a.id AS k FROM a JOIN b ON a.x = LOWER(b.id)", None),
        ("SELECT a.x AS k FROM a JOIN b ON a.x || a._partition = b.id AND a.id = b.x", None),
        # Each branch reaches b through another equality, and its own key through b.
        (
            "SELECT k FROM (SELECT x AS k, x AS p, id AS q FROM a UNION ALL SELECT x, id, x FROM a) u "
            "JOIN b ON u.p = b.id AND u.q = b.id",
            None,
        ),
        ("SELECT CAST(_offset AS VARCHAR) AS k FROM a", "a.id"),
        ("SELECT a.id AS k FROM a JOIN b ON a.x = b.x", "b.id"),
        ("SELECT a.x AS k FROM a JOIN b ON a.x = b.x", "a.id"),
        ("SELECT id AS k FROM a UNION ALL SELECT x FROM b", "b.id"),
    ],
)
def test_a_stream_key_must_mention_each_source_key_or_be_joined_to_it(query, missing):
    sources = [f"CREATE STREAM {name} (id VARCHAR PRIMARY KEY, x VARCHAR)" for name in "ab"]
    statements = (*sources, f"CREATE STREAM o (PRIMARY KEY (k)) AS SELECT k, NOW() AS seen FROM ({query})")
    if missing:
        with pytest.raises(Refused, match=f"differ only in {missing} would"):
            project_of(*statements)
    else:
        assert project_of(*statements).objects["o"].key == ("k",)
