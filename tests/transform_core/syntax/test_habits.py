"""What people write out of habit from ksqlDB or Flink either works, or is told Weir's spelling."""

import pytest

from stream_service import WeirError
from tests.support.running import project_of

SOURCE = "CREATE STREAM s (id INT, ts TIMESTAMP)"


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("CREATE STREAM o AS SELECT id FROM s EMIT CHANGES", "Leave EMIT CHANGES out"),
        ("CREATE STREAM o AS SELECT id, COUNT(*) AS n FROM s GROUP BY id EMIT FINAL", "Leave EMIT FINAL out"),
        (
            "CREATE TABLE o AS SELECT id, COUNT(*) FROM s WINDOW TUMBLING (SIZE 1 HOUR) GROUP BY id",
            r"FROM TUMBLE\(rows",
        ),
        (
            "CREATE STREAM o AS SELECT * FROM TABLE(TUMBLE(TABLE s, DESCRIPTOR(ts), INTERVAL '1' HOUR))",
            r"FROM TUMBLE\(rows",
        ),
        ("CREATE STREAM o AS SELECT a.id FROM s a JOIN s b WITHIN 1 HOURS ON a.id = b.id", "BETWEEN"),
        ("CREATE STREAM o AS SELECT id FROM s PARTITION BY id", "PRIMARY KEY"),
        ("CREATE STREAM o AS SELECT id FROM s WHERE id > 0 PARTITION BY id EMIT CHANGES", "PRIMARY KEY"),
        ("CREATE STREAM o (id INT KEY, n INT)", "Write PRIMARY KEY"),
        ("CREATE STREAM o (id INT) WITH (VALUE_FORMAT = 'JSON')", "format = 'json'"),
        ("CREATE STREAM o (id INT) WITH (kafka_topic = 'o')", "topic = "),
        ("CREATE TABLE o (id INT, PRIMARY KEY (id) NOT ENFORCED)", "Leave NOT ENFORCED out"),
        ("CREATE TABLE o (ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)", "max_lateness"),
        ("CREATE STREAM o AS SELECT TIMESTAMPDIFF(HOUR, ts, ts) AS n FROM s", "DATE_SUB"),
        ("CREATE STREAM o AS SELECT id, LATEST_BY_OFFSET(ts) AS ts FROM s GROUP BY id", "LAST"),
        ("CREATE STREAM o AS SELECT a.id FROM s a JOIN s FOR SYSTEM_TIME AS OF a.ts b ON a.id = b.id", "ASOF JOIN"),
        ("CREATE STREAM o AS SELECT id FROM s GROUP BY id WITH ROLLUP", r"ROLLUP \(a, b\)"),
        ("CREATE STREAM o AS SELECT id FROM s ORDER BY id FETCH FIRST 2 ROWS WITH TIES", "QUALIFY RANK"),
        ("CREATE STREAM o AS SELECT id FROM s MINUS SELECT id FROM s", "Write EXCEPT"),
        ("CREATE STREAM o AS SELECT TOP 3 id FROM s", "LIMIT n"),
        ("CREATE TABLE o AS SELECT COUNT(*) AS n FROM s", "1 AS id"),
        (
            "CREATE TABLE o (PRIMARY KEY (id, g)) AS SELECT id, GROUPING(id) AS g FROM s GROUP BY ROLLUP (id)",
            "COALESCE",
        ),
        ("CREATE TABLE o AS SELECT id, COUNT(*) AS n FROM s GROUP BY id", r"PRIMARY KEY \(id\)"),
    ],
)
def test_the_message_has_weirs_spelling(statement, advice):
    with pytest.raises(WeirError, match=advice):
        project_of(SOURCE, statement)


def test_if_not_exists_changes_nothing():
    project = project_of(SOURCE.replace("STREAM", "STREAM IF NOT EXISTS"), "CREATE STREAM IF NOT EXISTS o AS FROM s")
    assert list(project.streams) == ["s", "o"]
