"""Half of a UTF-16 pair, which a producer leaves where it cuts text through an emoji. It reads as U+FFFD."""

from __future__ import annotations

import re

# Every escape is matched, so that none is looked for inside another.
_ESCAPE = re.compile(rb"\\(?:ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?P<lone>ud[89a-f][0-9a-f]{2})|.)", re.I | re.S)


def without_lone_surrogates(json: bytes) -> bytes:
    """JSON text that a parser accepts. msgspec and DuckDB both refuse a whole document for one such escape."""
    if b"\\ud" not in json and b"\\uD" not in json:
        return json
    return _ESCAPE.sub(lambda escape: rb"\ufffd" if escape["lone"] else escape[0], json)
