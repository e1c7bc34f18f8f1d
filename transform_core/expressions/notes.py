"""What the compiler notes on an expression, for those who deploy it."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from enum import Enum

from transform_core.errors import Place
from transform_core.secrets import variable_of


class Change(Enum):
    """A change of meaning since version 0.1.0, which can give a statement other rows. Its name is its id."""

    AT_TIME_ZONE = "AT TIME ZONE now takes a local time to an instant, where it took every time for an instant."
    ZONE_ABBREVIATIONS = "A zone's abbreviation is now a fixed offset, or fails if it names several zones."
    ZONE_IN_STRFTIME = "STRFTIME now writes %Z of an instant as UTC, where it wrote nothing."
    INFINITY_IN_STRPTIME = "STRPTIME now reads 'infinity' and '-infinity' as the ends of the years 1 to 9999."
    TEXT_TO_TIME = (
        "Text cast to a DATE or TIMESTAMP is now read as a column reads it: a year has four digits, infinity is the "
        "end of the year 9999, and a zone's abbreviation is a fixed offset."
    )
    TEXT_TO_DOUBLE = "Text beyond the range of a DOUBLE now fails its cast, where it gave infinity."
    MORE_SPELLINGS = "TRY_CAST and TRY now give a value, and not NULL, for every spelling that a column reads."
    TEXT_TO_JSON = "Text is now JSON only if a column would read it: not with NaN or a trailing comma."
    REPEATED_KEYS = "A key that is repeated in a JSON object now has its last value, where it had its first."
    KEYS_LIKE_PATHS = "A JSON key is now found even if it is empty, starts with / or $, or holds a quote and a slash."
    JSON_TO_NESTED = (
        "JSON cast to a STRUCT or an array is now read as a column reads it: null is NULL, and a field fails if it "
        "breaks NOT NULL or has two spellings."
    )
    JSON_CONTAINS = "JSON_CONTAINS now compares every digit of a number."
    DEBEZIUM_BASE64 = (
        "Without Debezium's wrapper, a DECIMAL in Base64 is now a problem, unless the stream declares "
        "decimal_encoding = 'base64'."
    )
    DEBEZIUM_EPOCH_UNIT = (
        "Without Debezium's wrapper, a time within weeks of 1970 is now a problem, unless its column has an EPOCH_UNIT."
    )
    DEBEZIUM_LOGICAL_TYPES = (
        "In Debezium's wrapper, a time of day, a duration or bits in a text or JSON column, and any logical type in a "
        "STRUCT or in JSON, now read as what they stand for."
    )

    @property
    def id(self) -> str:
        return self.name.lower().replace("_", "-")


@dataclass(frozen=True)
class Widened:
    """The expression now has a value where it failed. That is a change only inside TRY, where it gave NULL."""

    change: Change


@dataclass(frozen=True)
class Doubt:
    """Why a new statement is refused. One that is deployed goes on with the meaning that it had.

    With a `variable`, that is so only while the environment has one of that name.
    """

    cause: str
    way_out: str
    variable: str | None = None
    place: Place | None = None


Note = Change | Widened | Doubt


def inside_try(notes: tuple[Note, ...]) -> tuple[Note, ...]:
    """The further notes that an expression has once it stands inside TRY."""
    return tuple(note.change for note in notes if isinstance(note, Widened))


def placed_at(notes: tuple[Note, ...], place: Place) -> tuple[Note, ...]:
    """Points the doubts that have no place yet at this one."""
    return tuple(replace(note, place=note.place or place) if isinstance(note, Doubt) else note for note in notes)


def unread_variables(literal: str) -> tuple[Doubt, ...]:
    """A setting reads `${NAME}` from the environment, so one may well expect a statement's text to."""
    return tuple(
        Doubt(
            f"${{{name}}} would stay as it is written: only a setting reads the environment.",
            f"For a salt or a key, write SECRET('{name}') in a hash or HMAC, and set {variable_of(name)}. "
            f"For this very text, write '$' || '{{{name}}}'.",
            name,
        )
        for name in re.findall(r"\$\{(\w+)(?::?-[^}]*)?\}", literal)
    )
