"""The oracle's types and values: what a record's field means, and how an output record spells it."""

import json
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from math import floor


class Failed(Exception):
    """The record is a problem."""


@dataclass(frozen=True)
class Dec:
    precision: int
    scale: int

    def __str__(self):
        return f"DECIMAL({self.precision},{self.scale})"


@dataclass(frozen=True)
class Array:
    item: object

    def __str__(self):
        return f"{self.item}[]"


@dataclass(frozen=True)
class Struct:
    fields: tuple

    def __str__(self):
        return f"STRUCT({', '.join(f'{name} {type_}' for name, type_ in self.fields)})"


BITS = {"INT": 31, "BIGINT": 63}
TEXTS = ["", "a", "Oak", " elm ", "12", "-7", "0", "n/a", "3000000000", "é😀", 'q"\\', "a,b", "l\nf", "%"]
# Each document's text, and what ->> gives for its field k.
DOCUMENTS = {
    '{"k":1.10}': "1.10",
    '{"j":"2.0\\"","k":12345678901234567890.123}': "12345678901234567890.123",
    '{"k":"12"}': "12",
    '{"k":[1.0,"a"]}': '[1.0,"a"]',
    '{"k":null}': None,
    "[1]": None,
}


def fit(number, type_):
    """An exact number in a type, rounded half away from zero."""
    scale = type_.scale if isinstance(type_, Dec) else 0
    digits = floor(abs(Fraction(number)) * 10**scale + Fraction(1, 2)) * (-1 if number < 0 else 1)
    if isinstance(type_, Dec):
        if abs(digits) >= 10**type_.precision:
            raise Failed
        return Fraction(digits, 10**scale)
    if not -(2 ** BITS[type_]) <= digits < 2 ** BITS[type_]:
        raise Failed
    return digits


def digits_of(number, scale):
    return format(Decimal(f"{int(number * 10**scale)}e-{scale}"), "f")


def shown(value, type_):
    """What an output record holds, once parsed with exact numbers."""
    if value is None:
        return None
    if isinstance(type_, Array):
        return [shown(element, type_.item) for element in value]
    if isinstance(type_, Struct):
        return {name: shown(inner, t) for (name, t), inner in zip(type_.fields, value, strict=True)}
    if isinstance(type_, Dec):
        return Decimal(digits_of(value, type_.scale))
    if type_ == "TIMESTAMP":
        return value.isoformat(timespec="microseconds").rstrip("0").rstrip(".") + "Z"
    if type_ == "JSON":
        return json.loads(value, parse_float=Decimal)
    return value.isoformat() if type_ == "DATE" else Decimal(repr(value)) if type_ == "DOUBLE" else value


def written(random, type_):
    """A value, and one of the ways in which a producer may write it."""
    pick = random.choice
    if random.random() < 0.15:
        return None, "null"
    if isinstance(type_, Array):
        pairs = [written(random, type_.item) for _ in range(random.randrange(4))]
        return tuple(value for value, _ in pairs), f"[{pick([',', ' , ']).join(text for _, text in pairs)}]"
    if isinstance(type_, Struct):
        return written_object(random, type_.fields)
    if isinstance(type_, Dec):
        top, scale = 10**type_.precision - 1, type_.scale
        value = Fraction(pick([0, 1, -5, min(top, 250), top, -top, random.randint(-top, top)]), 10**scale)
        nearly = digits_of(value - Fraction(5 if value > 0 else 4 if value == 0 else -5, 10 ** (scale + 1)), scale + 1)
        text = digits_of(value, scale)
        return value, pick([text, text, f'"{text}"', nearly, f"{int(value * 10**scale)}e-{scale}"])
    if type_ in BITS:
        value = pick([0, 0, 1, -1, 2, 3, -7, 12, 2 ** BITS[type_] - 1, -(2 ** BITS[type_])])
        return value, pick(["{}", "{}", '"{}"', "{}.0", "{}e0"]).format(value)
    if type_ == "TIMESTAMP":
        value = pick([datetime(2032, 2, 29, 23, 30), datetime(1969, 12, 31, 23, 59, 59, 999990), datetime(2031, 1, 1)])
        zoned = value.replace(tzinfo=UTC).astimezone(timezone(timedelta(minutes=pick([120, -570]))))
        return value, json.dumps(pick([str(value), value.isoformat() + "Z", zoned.isoformat()]))
    if type_ == "DATE":
        value = pick([date(2032, 2, 29), date(2031, 1, 1), date(987, 6, 5)])
        return value, f'"{value}"'
    if type_ == "JSON":
        text = pick(list(DOCUMENTS))
        return text, text
    if type_ == "VARCHAR" and random.random() < 0.1:
        text = pick(["1234", "true", "90000000000000000000001"])
        return text, text
    value = pick({"BOOLEAN": [True, False], "DOUBLE": [0.0, 0.1, -2.5, 3.0, 1e9], "VARCHAR": TEXTS}[type_])
    return value, json.dumps(value, ensure_ascii=pick([True, False]))


def written_object(random, fields):
    pairs = [written(random, type_) for _, type_ in fields]
    members = [
        f'"{random.choice([name, name, name.upper()])}":{text}'
        for (name, _), (value, text) in zip(fields, pairs, strict=True)
        if value is not None or random.random() < 0.5
    ]
    members += random.choice([[], [], ['"extra":[1e999,{"c0":1}]']])
    random.shuffle(members)
    return tuple(value for value, _ in pairs), "{" + random.choice([",", ",\n "]).join(members) + "}"


def wrong(random, type_):
    """JSON that a column of the type must refuse, or None if it takes any."""
    if isinstance(type_, Array):
        inner = wrong(random, type_.item)
        return random.choice(["{}", "1", f"[null,{inner}]" if inner else '"[]"'])
    if isinstance(type_, Struct):
        inner = wrong(random, type_.fields[0][1])
        return random.choice(["[]", "1", f'{{"{type_.fields[0][0]}":{inner}}}' if inner else "true"])
    own = {"INT": ["1.5", "2147483648"], "BIGINT": ["0.1", "9223372036854775808"], "DATE": ['"2031-02-30"']}
    own |= {"TIMESTAMP": ["1600000000", '"2031-02-30T00:00:00Z"'], "BOOLEAN": ["2"], "VARCHAR": []}
    return None if type_ == "JSON" else random.choice(["[]", "{}", *own.get(type_, ["1e999", '"many"', '""'])])


def record(random, fields, checked=None, unread=()):
    """A record's row, or None if it is a problem, and its bytes. Only `checked` and `unread` columns get bad values."""
    row, text = written_object(random, fields)
    name, type_ = random.choice(fields)
    misfit = wrong(random, type_) if checked is None or name in (*checked, *unread) else None
    if misfit and name in unread and random.random() < 0.3:
        return row, f'{text[:-1]}{"," * (text != "{}")}"{name}":{misfit}}}'.encode()
    if random.random() < 0.85:
        return row, text.encode()
    garbage = [text[:-1], text + text, f"[{text}]", "", "null", "\x00\x01"]
    misfits = [f'{{"{name}":{misfit}}}'] * (6 if misfit and name not in unread else 0)
    return None, random.choice([*garbage, *misfits]).encode()
