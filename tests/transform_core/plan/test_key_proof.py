"""When the compiler says that keys can't collide, none do. A wrong proof would lose rows silently."""

from itertools import product
from random import Random

from tests.support.histories import seeds
from tests.support.running import project_of
from transform_core.errors import Refused
from transform_core.plan.check_keys import keys_cannot_collide

TEXTS = ["", "a", "b", "ab", "ba", "|", "a|b", "\\", "\\N", "1"]


def composite(values):
    return "|".join("\\N" if v is None else v.replace("\\", "\\\\").replace("|", "\\|") for v in values)


def concatenated(values):
    return None if None in values else "".join(values)


def expression(shape, random, depth):
    """SQL, and its value given a row. Branches share `shape` and differ in constants, as near misses do."""
    if not depth or shape.random() < 0.25:
        name, text = shape.choice(["id", "id", "note", "", ""]), random.choice(TEXTS)
        return (name, lambda row: row[name]) if name else (f"'{text}'", lambda row: text)
    sqls, parts = zip(*(expression(shape, random, depth - 1) for _ in range(shape.randint(2, 3))), strict=True)
    if shape.random() < (0.6 if depth == 2 else 0.2):
        return f"COMPOSITE_KEY({', '.join(sqls)})", lambda row: composite([part(row) for part in parts])
    return f"({' || '.join(sqls)})", lambda row: concatenated([part(row) for part in parts])


def test_a_proof_holds_for_every_row():
    proved = 0
    for seed in seeds(150):
        random = Random(seed)
        branches = [expression(Random(random.choice([seed] * 4 + [-seed - 1]) * 7 + 1), random, 2) for _ in range(2)]
        query = " UNION ALL ".join(f"SELECT {sql} AS x FROM s" for sql, _ in branches)
        source = "CREATE STREAM s (id VARCHAR PRIMARY KEY, note VARCHAR)"
        try:
            (compiled,) = project_of(source, f"CREATE STREAM o (PRIMARY KEY (x)) AS {query}").transforms.values()
        except Refused as error:
            assert "too narrow" in error.cause
            continue
        if keys_cannot_collide(compiled.transform, compiled.plan):
            proved += 1
            owners = {}
            for branch, id_, note in product(range(2), TEXTS, [None, *TEXTS]):
                key = branches[branch][1]({"id": id_, "note": note})
                assert key is None or owners.setdefault(key, (branch, id_)) == (branch, id_), query
    assert proved
