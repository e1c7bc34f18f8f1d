"""The values of SECRET('NAME'). Compiled SQL holds only the name, and DuckDB asks for the value as it evaluates."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable

from transform_core.errors import Unavailable

PREFIX = "WEIR_SECRET_"


def variable_of(name: str) -> str:
    return PREFIX + name.upper()


def read_secret(name: str) -> str:
    variable = variable_of(name)
    if not (value := os.environ.get(variable)):
        raise Unavailable(f"the secret {name} isn't set.", f"Put it in {variable}, wherever the transform runs.")
    # Bytes that aren't UTF-8 arrive as surrogates, and the error for encoding those would quote one.
    if any("\ud800" <= character <= "\udfff" for character in value):
        raise Unavailable(f"the secret {name} isn't UTF-8 text.", f"Put it in {variable} in hex or Base64.")
    return value


def require_secrets(names: Iterable[str]) -> dict[str, str]:
    """The secrets, by their variables.

    Whoever evaluates a plan calls this first: later, a missing one would pass for the failure of each row.
    """
    return {variable_of(name): read_secret(name) for name in names}


def fingerprint(name: str) -> str:
    """Text that changes when the secret does. It is slow to compute, so that it is of no use for guessing one."""
    return hashlib.scrypt(read_secret(name).encode(), salt=variable_of(name).encode(), n=2**14, r=8, p=1).hex()
