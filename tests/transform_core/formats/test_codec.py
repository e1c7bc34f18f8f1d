"""The codec: bad bytes stay where they are, and its bulk and one-value paths agree."""

from random import Random

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.queries import any_type, schema
from tests.support.running import compiled, exact, play
from tests.support.values import Struct, shown, written, written_object
from transform_core import types
from transform_core.formats.decode import RowDecoder
from transform_core.formats.scalars import read_scalar

repeatable = settings(derandomize=True, deadline=None, database=None)
randoms = st.integers(0, 2**32).map(Random)

SPLINTERS = [b'"', b"\\", b"{", b"}", b"[", b"]", b",", b":", b"\n", b"\xff", b"\\ud800", b"-", b"e", b"9" * 40, b""]
NUMBER = r"-?(0|[1-9][0-9]{0,20})(\.[0-9]{1,20})?([eE][+-]?[0-9]{1,3})?"
DAY = r"(0000|0001|1969|2031|2032|9999)-(01|02|12|13)-(01|28|29|31)"
INSTANT = DAY + r"([T ](00|23|24):(00|59):(00|59|60)(\.[0-9]{1,9})?(Z|[+-](00|14|19):(00|30))?)?"
NUMBERS = st.from_regex(NUMBER, fullmatch=True) | st.from_regex(rf'"0?{NUMBER}"', fullmatch=True)
TIMES = st.from_regex(f'"{INSTANT}"', fullmatch=True)
OTHERS = st.sampled_from(["true", "false", '"TRUE"', '""', '"a\\u00e9"', '"é"', '"NaN"', "[]", "-0", '"\\ud800"'])
SCALARS = [types.BOOLEAN, types.INT, types.BIGINT, types.DOUBLE, types.VARCHAR, types.DATE, types.TIMESTAMP]
SCALARS += [types.decimal(5, 2), types.decimal(3, 3), types.decimal(38, 18), types.decimal(20, 0)]


def mutated(random, text):
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(text) + 1)
        text = text[:at] + random.choice(SPLINTERS) + text[at + random.randrange(3) :]
    return text


@settings(repeatable, max_examples=15)
@given(randoms, st.lists(st.binary(), max_size=5))
def test_bad_bytes_cost_their_neighbours_nothing(random, noise):
    columns = schema(random)
    good = [written_object(random, columns) for _ in range(20)]
    bad = [*noise, *(mutated(random, text.encode()) for _, text in good * 3)]
    mixed = [*((row, text.encode()) for row, text in good), *((None, text) for text in bad)]
    random.shuffle(mixed)
    project = compiled(", ".join(f"{name} {type_}" for name, type_ in columns), "SELECT _offset AS at, * FROM s")
    records = [text for _, text in mixed]

    values, reasons = play(project, records)

    by_offset = {row.pop("at"): row for row in map(exact, values)}
    expected = {at: shown(row, Struct(columns)) for at, (row, _) in enumerate(mixed) if row}
    assert {at: by_offset.get(at) for at in expected} == expected
    assert sorted([*by_offset, *reasons]) == list(range(len(mixed)))
    in_sevens, their_reasons = play(project, records, batch_size=7)
    assert (in_sevens, set(their_reasons)) == (values, set(reasons))


@settings(repeatable, max_examples=60)
@given(st.lists(NUMBERS | TIMES | OTHERS, min_size=1, max_size=12), st.sampled_from([None, "s", "ms", "us", "ns"]))
def test_the_bulk_decoder_agrees_with_the_one_value_one(tokens, unit):
    for type_ in SCALARS:
        decoder = RowDecoder([types.Column(name="v", type=type_)], unit)
        (array,), reasons = decoder.decode([f'{{"v":{token}}}'.encode() for token in tokens])
        for index, token in enumerate(tokens):
            try:
                alone = pa.scalar(read_scalar(token.encode(), type_, unit), type_.arrow)
            except ValueError:
                alone = None
            assert repr(None if index in reasons else array[index]) == repr(alone), (token, str(type_))


@settings(repeatable, max_examples=40)
@given(randoms)
def test_to_json_agrees_with_the_output(random):
    type_ = any_type(random, 3)
    pairs = [written(random, type_) for _ in range(20)]
    project = compiled(f"v {type_}", f"SELECT v, TO_JSON(v) AS json, CAST(TO_JSON([v]) AS {type_}[])[1] AS back FROM s")

    values, reasons = play(project, [f'{{"v":{text}}}'.encode() for _, text in pairs])

    assert reasons == {}
    assert list(map(exact, values)) == [dict.fromkeys(("v", "json", "back"), shown(v, type_)) for v, _ in pairs]
