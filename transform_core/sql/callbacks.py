"""The Python functions that compiled SQL calls.

DuckDB reads the usual spellings of a value itself, and passes the others here, to the code that reads a record's
columns. So a value has one reading. None of these raises for a bad value, which would be slow, and would put the value
in an error: it gives text that the cast around the call refuses.
"""

from __future__ import annotations

import hmac
import json
import re
from collections import deque
from collections.abc import Callable
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal, DecimalException
from functools import cache, lru_cache, wraps
from inspect import signature

import duckdb
import msgspec
from duckdb.sqltypes import VARCHAR

from transform_core.errors import Unavailable
from transform_core.formats.scalars import day_as_written, read_text
from transform_core.formats.surrogates import without_lone_surrogates
from transform_core.formats.zones import fixed_offset
from transform_core.secrets import read_secret
from transform_core.types import Kind, Type

INVALID = "!"

_failures: deque[Exception] = deque(maxlen=1)
_SHORT = 60
_EXACT = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)


def respell(text: str, type_name: str) -> str:
    """A value in the spelling of its type that DuckDB reads rightly."""
    return (_respell_short if len(text) <= _SHORT else _respell)(text, type_name)


def _respell(text: str, type_name: str) -> str:
    type_ = _named_type(type_name)
    try:
        if type_.kind == Kind.JSON:
            return bytes(msgspec.json.decode(without_lone_surrogates(text.encode()), type=msgspec.Raw)).decode()
        value = day_as_written(text) if type_.kind == Kind.DATE else read_text(text, type_)
    except (ValueError, RecursionError, msgspec.DecodeError):
        return INVALID
    return f"{value:f}" if isinstance(value, Decimal) else str(value)


_respell_short = lru_cache(4096)(_respell)


def utc_offset(zone: str) -> str:
    """In seconds."""
    offset = fixed_offset(zone)
    return INVALID if offset is None else str(offset)


def last_values(document: str) -> str:
    """JSON in which a repeated key has only its last value, as in a record."""
    return _rewritten(document, msgspec.Raw)


def comparable_json(document: str) -> str:
    """As `last_values`, with each fraction as a string that only an equal number shares. U+FDD0 is a noncharacter."""
    return _rewritten(document, lambda number: f"\ufdd0{Decimal(number).normalize(_EXACT)}")


def keyed_hash(text: str, key: str, algorithm: str) -> str:
    return hmac.digest(key.encode(), text.encode(), algorithm).hex()


_CALLBACKS: dict[str, Callable[..., str]] = {
    "weir_respell": respell,
    "weir_utc_offset": utc_offset,
    "weir_last_values": last_values,
    "weir_comparable_json": comparable_json,
    "weir_hmac": keyed_hash,
    "weir_secret": read_secret,
}


def register(connection: duckdb.DuckDBPyConnection) -> None:
    """Never on a connection that runs a user's SQL as written, which could then read the secrets."""
    for name, callback in _CALLBACKS.items():
        # They take one row at a time. TRY repeats a batch row by row when one fails, and Arrow costs too much for that.
        count = len(signature(callback).parameters)
        connection.create_function(name, _noting_failure(callback), [VARCHAR for _ in range(count)], VARCHAR)


def latest_failure() -> BaseException | None:
    """What a callback raised last, in any query. If that has changed during a query, its result can't be trusted.

    DuckDB takes such an exception, as for a lack of memory, for a bad value's, and TRY even makes it NULL.
    """
    return _failures[-1] if _failures else None


def _noting_failure(callback: Callable[..., str]) -> Callable[..., str]:
    @wraps(callback)
    def call(*arguments: str) -> str:
        try:
            return callback(*arguments)
        except Unavailable:
            # A secret is missing. DuckDB asks for it even to check a query, and `require_secrets` guards real rows.
            raise
        except Exception as error:
            _failures.append(error)
            raise

    return call


@cache
def _named_type(name: str) -> Type:
    kind, precision, scale = [*re.findall(r"\w+", name), "0", "0"][:3]
    return Type(kind=Kind(kind), precision=int(precision), scale=int(scale))


def _rewritten(document: str, fraction: Callable[[str], object]) -> str:
    try:
        return msgspec.json.encode(json.loads(document, parse_int=msgspec.Raw, parse_float=fraction)).decode()
    except (ValueError, RecursionError, DecimalException):
        return INVALID
