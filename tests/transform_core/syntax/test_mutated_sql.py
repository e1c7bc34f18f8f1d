"""Damaged SQL is refused with a place, or runs. Nothing else is ever raised."""

import os
import re
from random import Random

from hypothesis import given, note, settings
from hypothesis import strategies as st

from tests.support.running import compiled, play
from transform_core.errors import Refused

EXAMPLES = int(os.environ.get("WEIR_EXAMPLES", "80"))
COLUMNS = "i INT, d DECIMAL(9,2), t VARCHAR, ts TIMESTAMP, j JSON, a INT[], st STRUCT(x INT, y DATE)"
STATEMENTS = [
    "SELECT * EXCLUDE (i) REPLACE (d + 1 AS d) RENAME (t AS u), st.* FROM s WHERE t LIKE 'a%' ESCAPE '!'",
    "WITH c(k) AS (SELECT i FROM s) SELECT k FROM c UNION ALL BY NAME SELECT q.k FROM (SELECT d FROM s) AS q(k)",
    "SELECT e, n FROM s LEFT JOIN UNNEST(a) WITH ORDINALITY AS u(e, n) ON true WHERE e IN (1, 2) OR n IS NOT NULL",
    "SELECT UNNEST(LIST_TRANSFORM(a[1:2], x -> x * 1.5e0)) AS v, {'p': [i, NULL]} AS w, j->'a'->>0 AS z FROM s",
    "SELECT CASE i WHEN 1 THEN CAST(t AS DECIMAL(5,1)) ELSE -d / 2 END AS v, t::STRUCT(x INT)[] AS w FROM s",
    "SELECT EXTRACT(hour FROM ts AT TIME ZONE 'UTC' + INTERVAL 1 DAY) BETWEEN 1 AND 2 AS v FROM s",
    "SELECT TRIM(BOTH 'x' FROM SUBSTRING(t FROM 1 FOR 2)) || ROUND(d, 1) AS v, IF(NOT i > 1, st.y, NULL) AS w FROM s",
]
TOKENS = [re.findall(r"'[^']*'|[\w.]+|->>?|::|\|\||\S", statement) for statement in STATEMENTS]
STRANGERS = [token for tokens in TOKENS for token in tokens] + [".", ";", "?", "$1", '""', "'", "--", "@", "1e", "''"]


def damaged(random):
    tokens = list(random.choice(TOKENS))
    for _ in range(random.choice([1, 1, 2])):
        at = random.randrange(len(tokens))
        tokens[at : at + random.choice([0, 1, 1, 2])] = random.choices(STRANGERS, k=random.choice([0, 1, 1]))
    return " ".join(tokens)


@settings(max_examples=EXAMPLES, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32).map(Random))
def test_damaged_sql_is_refused_or_runs(random):
    for query in (damaged(random) for _ in range(8)):
        note(query)
        try:
            project = compiled(COLUMNS, query)
        except Refused as error:
            assert re.match(r"o\.sql:\d+:\d+: ", str(error))
        else:
            assert set(play(project, [{"i": 1, "t": "a", "a": [1]}])[1]) <= {0}
