"""Typed rows come back as they went in, and equal rows are equal bytes."""

import struct
from datetime import date, datetime
from decimal import Decimal
from random import Random

import pyarrow as pa
import pytest

from stream_service.state.row_format import RowFormat

SCALARS = {
    pa.bool_(): [True, False],
    pa.int32(): [0, -(2**31), 7],
    pa.int64(): [2**63 - 1, -1],
    pa.float64(): [0.5, float("inf"), 1e-300],
    pa.decimal128(38, 2): [Decimal("-0.01"), Decimal("9" * 36 + ".99")],
    pa.string(): ["", "é\0", "x" * 300],
    pa.date32(): [date.min, date.max],
    pa.timestamp("us"): [datetime.min, datetime(2031, 5, 1, 3, 4, 5, 6)],
    pa.null(): [None],
}


def some_type(random, depth=0):
    luck = random.random() if depth < 3 else 1
    if luck < 0.2:
        return pa.list_(some_type(random, depth + 1))
    if luck < 0.4:
        return pa.struct([(f"f{n}", some_type(random, depth + 1)) for n in range(random.randint(1, 3))])
    return random.choice(list(SCALARS))


def some_value(random, type_):
    if random.random() < 0.2:
        return None
    if pa.types.is_list(type_):
        return [some_value(random, type_.value_type) for _ in range(random.randrange(4))]
    if pa.types.is_struct(type_):
        return {field.name: some_value(random, field.type) for field in type_}
    return random.choice(SCALARS[type_])


@pytest.mark.parametrize("seed", range(60))
def test_any_rows_read_back_whatever_their_neighbours(seed):
    random = Random(seed)
    types, count = [some_type(random) for _ in range(random.choice([1, 3, 17]))], random.choice([1, 5, 150])
    values = [[some_value(random, type_) for _ in range(count + 2)] for type_ in types]
    columns, row_format = [pa.array(own, type_)[2:] for own, type_ in zip(values, types, strict=True)], RowFormat(types)

    rows = row_format.encode(columns, count)
    decoded = row_format.decode(rows)
    for column in decoded:
        column.validate(full=True)
    assert [column.type for column in decoded] == types
    assert [column.to_pylist() for column in decoded] == [own[2:] for own in values]
    alone = row_format.encode([pa.array(own[-1:], type_) for own, type_ in zip(values, types, strict=True)], 1)
    assert alone[0] == rows[-1]


def test_what_lies_under_a_null_or_in_a_nan_makes_no_difference():
    other_nan = struct.unpack("<d", struct.pack("<Q", 0xFFF8_0000_0000_0001))[0]
    numbers = pa.Array.from_buffers(pa.int32(), 2, [pa.py_buffer(b"\0"), pa.py_buffer(struct.pack("<ii", 1, 2))])
    first, second = RowFormat([pa.int32(), pa.float64()]).encode([numbers, pa.array([float("nan"), other_nan])], 2)
    assert first == second
