"""An old row id is the row's number, and then its record's id. An old record position is a new one."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from stream_service.operators import provenance
from stream_service.operators.provenance import NUMBER_BYTES


def record_ids_of(old_ids: pa.Array) -> pa.Array:
    return pc.binary_replace_slice(old_ids, 0, NUMBER_BYTES, b"")


def converted_ids(old_ids: pa.Array) -> pa.Array:
    return provenance.row_ids(provenance.numbers_of(old_ids), record_ids_of(old_ids))
