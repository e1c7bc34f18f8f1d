"""What people write out of habit from ksqlDB or Flink, and how Weir spells it."""

from __future__ import annotations

from collections.abc import Sequence

from sqlglot.tokenizer_core import Token, TokenType

from transform_core.errors import Refused
from transform_core.syntax.source import Source

_WINDOWS = {
    ("TUMBLING", "TUMBLE"): "TUMBLE(rows, time, size)",
    ("HOPPING", "HOP"): "HOP(rows, time, slide, size)",
    ("SESSION", "SESSION"): "SESSION(rows, time, gap, key)",
}
_KEY = "Write CREATE STREAM name (PRIMARY KEY (column)) AS SELECT …, or add PRIMARY KEY to a declared column."
_TIME = "Write WITH (time_column = 'ts', max_lateness = '5 seconds')."
# By their words.
_CLAUSES = {
    "EMIT CHANGES": ("a transform always emits its changes.", "Leave EMIT CHANGES out."),
    "EMIT FINAL": (
        "a window is written once, when it closes, unless the target declares a key.",
        "Leave EMIT FINAL out. With a key, write `-- weir.emit: final` above the statement.",
    ),
    **{
        phrase: (
            "a window is a function in FROM, of a name and plain columns.",
            f"Write FROM {call} with intervals such as INTERVAL 5 MINUTE, and GROUP BY window_start.",
        )
        for (adjective, function), call in _WINDOWS.items()
        for phrase in (f"WINDOW {adjective}", f"{function} ( TABLE")
    },
    "CUMULATE ( TABLE": ("there is no CUMULATE.", "Take a running SUM(…) OVER (… ORDER BY window_start) of TUMBLE."),
    "WITHIN": (
        "a join has no WITHIN.",
        "Bound time in ON. For an hour either way: b.ts BETWEEN a.ts - INTERVAL 1 HOUR AND a.ts + INTERVAL 1 HOUR.",
    ),
    "WATERMARK FOR": ("event time is a setting.", _TIME),
    "NOT ENFORCED": ("a key is always enforced.", "Leave NOT ENFORCED out."),
    **{
        f"TO {unit} )": ("there is no FLOOR(… TO …).", f"Write DATE_TRUNC('{unit.lower()}', ts).")
        for unit in ("SECOND", "MINUTE", "HOUR", "DAY")
    },
    "MINUS": ("there is no MINUS.", "Write EXCEPT."),
    "SELECT TOP": ("there is no TOP.", "End the SELECT with ORDER BY … LIMIT n."),
}
# These are habits only in this many brackets. Deeper, they are plain SQL.
_AT_DEPTH = {
    ("PARTITION BY", 0): (
        "only a key picks a row's partition, and joins and groups need no repartitioning.",
        f"Leave it out, unless only each key's latest row is wanted. {_KEY}",
    ),
    ("KEY", 1): ("a key is declared as in SQL.", "Write PRIMARY KEY."),
}
SETTINGS = {
    **dict.fromkeys(("value_format", "value.format"), "Write format = 'json' or 'debezium'. JSON is the default."),
    "kafka_topic": "Write topic = '…'.",
    **dict.fromkeys(("timestamp", "grace_period"), _TIME),
    "retention_ms": "Write retention = '7 days'.",
    "connector": "Leave it out: a stream is always a Kafka topic.",
}


def habit_in(tokens: Sequence[Token], source: Source) -> Refused | None:
    """For a statement that can't be parsed."""
    words = [
        token.text.upper() if token.token_type not in (TokenType.STRING, TokenType.IDENTIFIER) else ""
        for token in tokens
    ]
    depth = 0
    for start, word in enumerate(words):
        depth += (word == "(") - (word == ")")
        for end in range(start + 1, min(start + 3, len(words)) + 1):
            phrase, following = " ".join(words[start:end]), words[end : end + 1]
            advice = _CLAUSES.get(phrase) or _AT_DEPTH.get((phrase, depth))
            is_plain = following == ["GROUP"] or (
                phrase == "KEY" and (words[start - 1] in ("(", ",") or "AS" in words[:start])
            )
            if advice and not is_plain:
                return source.refuse((tokens[start].start, tokens[end - 1].end + 1), *advice)
    return None
