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
        ("CREATE TABLE o AS SELECT id, COUNT(*) FROM s WINDOW TUMBLING (SIZE 1 HOUR) GROUP BY id", "TIME_BUCKET"),
        ("CREATE STREAM o AS SELECT * FROM TABLE(TUMBLE(TABLE s, DESCRIPTOR(ts), INTERVAL '1' HOUR))", "TIME_BUCKET"),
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
        ("CREATE TABLE o AS SELECT id, COUNT(*) AS n FROM s GROUP BY id", r"PRIMARY KEY \(id\)"),
    ],
)
def test_the_message_has_weirs_spelling(statement, advice):
    with pytest.raises(WeirError, match=advice):
        project_of(SOURCE, statement)


def test_if_not_exists_changes_nothing():
    project = project_of(SOURCE.replace("STREAM", "STREAM IF NOT EXISTS"), "CREATE STREAM IF NOT EXISTS o AS FROM s")
    assert list(project.streams) == ["s", "o"]
