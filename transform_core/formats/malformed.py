"""Why bytes aren't a record, in words that help to find their producer."""

from __future__ import annotations

import re
from collections.abc import Sequence

import msgspec
import numpy as np

from transform_core import limits

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_STEP = np.zeros(256, np.int8)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1


def why_malformed(value: bytes, error: Exception) -> str:
    if value.startswith(b"Obj\x01"):
        return "not JSON: this is an Avro container"
    if value.startswith(b"\x00") and len(value) > 5:
        return "not JSON: this looks like Avro or Protobuf, with a schema registry's header"
    if isinstance(error, msgspec.ValidationError):
        return "not a JSON object"
    if not value.strip():
        return "not JSON: the record is empty"
    if re.search(rb"[\x00-\x08\x0e-\x1f]", value[:100]):
        return "not JSON: these are binary bytes, perhaps Avro or Protobuf"
    return f"not JSON: {str(error).removeprefix('JSON is malformed: ').lower()}"


def over_limits(values: Sequence[bytes]) -> dict[int, str]:
    """The records that are too large or too deeply nested to be parsed."""
    reasons = {}
    sizes = np.fromiter(map(len, values), np.int64, len(values))
    # Well-formed nesting takes two bytes a level.
    for index in np.flatnonzero(sizes > 2 * limits.RECORD_NESTING).tolist():
        value = values[index]
        if len(value) > limits.RECORD_BYTES:
            reasons[index] = f"the record has {len(value):,} bytes, over the limit of {limits.RECORD_BYTES:,}"
        elif value.count(b"{") + value.count(b"[") > limits.RECORD_NESTING:
            depths = _STEP[np.frombuffer(_STRING.sub(b"", value), np.uint8)].cumsum(dtype=np.int32)
            if depths.max(initial=0) > limits.RECORD_NESTING:
                reasons[index] = f"the record is nested over the limit of {limits.RECORD_NESTING} levels"
    return reasons
