"""A statement gives what a record-at-a-time interpreter gives, however its input is batched."""

import os
import re
from random import Random

from hypothesis import given, note, settings
from hypothesis import strategies as st

from tests.support.queries import Queries, schema
from tests.support.running import compiled, exact, play
from tests.support.values import Failed, Struct, record, shown

EXAMPLES = int(os.environ.get("WEIR_EXAMPLES", "100"))


def interpreted(query, rows):
    output, problems = [], set()
    for offset, row in enumerate(rows):
        try:
            if row is None:
                raise Failed
            output += [shown(result, Struct(query.columns)) for result in query.rows(row)]
        except Failed:
            problems.add(offset)
    return output, problems


@settings(max_examples=EXAMPLES, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32).map(Random), st.sampled_from([3, 16, 1000]))
def test_rows_and_problems_are_the_interpreters(random, batch_size):
    columns = schema(random)
    query = Queries(random, columns).statement()
    named = set(re.findall(r"\bc\d+\b", query.sql))
    # What an inner query names may be pruned.
    checked, unread = () if "(SELECT" in query.sql else named, dict(columns).keys() - named
    rows, records = zip(
        *(record(random, columns, checked, unread) for _ in range(min(60, 3 * batch_size))), strict=True
    )
    declared = ", ".join(f"{name} {type_}" for name, type_ in columns)
    note(f"{declared}\n{query.sql}\n{records}")

    values, reasons = play(compiled(declared, query.sql), records, batch_size=batch_size, shuffle=random)

    output, problems = interpreted(query, rows)
    assert set(reasons) == problems
    assert list(map(exact, values)) == output
    assert not [reason for reason in reasons.values() if reason.startswith("the statement failed")]
