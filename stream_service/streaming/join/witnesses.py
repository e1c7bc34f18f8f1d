"""A join's equality that can fail is asked only about the rows that the equalities before it have matched.

A row on which one fails has no join key to find such a match by. It is kept under the values of the earlier
equalities instead, and each row of the other side leaves a witness there. A row that meets a witness is a failing
pair; one that meets none is unmatched. Pairing on the earlier equalities alone would cost the square of their groups.
"""

from __future__ import annotations

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators.join.layout import SIDES
from transform_core.formats import binary

# A witness's row.
NO_COLUMNS = b"{}"

# Other join keys are JSON objects.
_MARK = b"!"


def meeting_keys(failing_side: int, equality: int, earlier: pa.Array) -> pa.Array:
    """The join keys for the rows of one side on which an equality fails, and for their witnesses."""
    return binary.joined(b"%b%b%d" % (_MARK, SIDES[failing_side], equality), earlier)


def is_witness(side: int, keys: pa.Array) -> np.ndarray:
    """Of rows' keys on one side."""
    return binary.flags(pc.starts_with(keys, SIDES[side] + _MARK + SIDES[1 - side]))


def with_reasons(rows: pa.Array, reasons: pa.Array) -> pa.Array:
    """Each row's JSON, with why its equality fails as one more field."""
    return binary.column(
        [
            msgspec.json.encode(msgspec.json.decode(row, type=dict[str, msgspec.Raw]) | {"reason": reason})
            for row, reason in zip(rows.to_pylist(), reasons.to_pylist(), strict=True)
        ]
    )


def reason_in(row: bytes) -> str:
    return msgspec.json.decode(msgspec.json.decode(row, type=dict[str, msgspec.Raw])["reason"], type=str)
