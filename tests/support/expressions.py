"""Random typed expressions: each is its SQL, and what the design says that it gives for a row."""

import operator
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from fractions import Fraction

from tests.support.values import BITS, DOCUMENTS, Array, Dec, Failed, Struct, digits_of, fit

MONEY = Dec(12, 2)
DECIMALS = [MONEY, Dec(4, 4), Dec(18, 3), Dec(30, 8)]
SCALARS = ["BOOLEAN", "INT", "BIGINT", "DOUBLE", "VARCHAR", "DATE", "TIMESTAMP", "JSON", *DECIMALS]
COMPARISONS = {"=": operator.eq, "<>": operator.ne, "<": operator.lt, ">=": operator.ge}
SUMS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


@dataclass(frozen=True)
class Node:
    sql: str
    type: object
    value: Callable


def strict(template, type_, function, *operands):
    """Evaluates every operand, and gives NULL if any is."""

    def value(row):
        values = [operand.value(row) for operand in operands]
        try:
            return None if any(value is None for value in values) else function(*values)
        except ZeroDivisionError:
            raise Failed from None

    return Node(template.format(*(operand.sql for operand in operands)), type_, value)


def attempt(function, *arguments):
    with suppress(Failed):
        return function(*arguments)
    return None


def whole(text, type_):
    if not re.fullmatch(r" *-?(\d+\.?\d*|\.\d+) *", text) or Fraction(text).denominator != 1:
        raise Failed
    return fit(Fraction(text), type_)


def conjunction(terms, row):
    """A term that isn't true excludes the row, so no later one fails on it."""
    result = True
    for term in terms:
        value = term.value(row) if result else attempt(term.value, row)
        if value is False:
            return False
        result = result and value
    return result


def disjunction(terms, row):
    result = False
    for term in terms:
        value = term.value(row)
        if value:
            return True
        result = None if value is None else result
    return result


def among(value, *choices):
    return None if value is None else value in choices or (None if None in choices else False)


def between(value, low, high):
    sides = [None if a is None or b is None else a <= b for a, b in ((low, value), (value, high))]
    return False if False in sides else None if None in sides else True


class Expressions:
    def __init__(self, random, columns):
        self.random, self.pick = random, random.choice
        self.leaves = [Node(name, type_, operator.itemgetter(name)) for name, type_ in columns]
        for leaf in self.leaves:
            if isinstance(leaf.type, Struct):
                fields = enumerate(leaf.type.fields)
                self.leaves += [strict(f"({{}}).{n}", t, operator.itemgetter(at), leaf) for at, (n, t) in fields]
            if isinstance(leaf.type, Array):
                self.leaves.append(strict("{}[2]", leaf.type.item, lambda a: a[1] if len(a) > 1 else None, leaf))

    def of(self, type_, depth):
        if depth <= 0 or self.random.random() < 0.15:
            return self.leaf(type_)
        own = "decimal" if isinstance(type_, Dec) else "array" if isinstance(type_, Array) else str(type_).lower()
        build = getattr(self, own.replace("bigint", "int"), self.choice)
        return (self.choice if self.random.random() < 0.2 else build)(type_, lambda t: self.of(t, depth - 1))

    def leaf(self, type_):
        leaves = [leaf for leaf in self.leaves if leaf.type == type_]
        if leaves and self.random.random() < 0.85:
            return self.pick(leaves)
        literals = {"BOOLEAN": [True, False], "VARCHAR": ["a", "12", ""], "DOUBLE": [0.5, 2.0]}
        value = self.pick([0, 1, 2] if type_ in BITS else literals.get(type_, [None]))
        value = Fraction(self.pick([0, 3, -75]), 100) if isinstance(type_, Dec) else value
        text = digits_of(value, 2) if isinstance(type_, Dec) else "NULL" if value is None else repr(value)
        if value is None or type_ == "VARCHAR":
            # Constants are judged early: a bad cast of one is refused, and `x + NULL` never evaluates x.
            text = f"IF(NOW() IS NULL, NULL, {text})"
        return Node(f"CAST({text} AS {type_})", type_, lambda row: value)

    def choice(self, type_, of):
        test, a, b = of("BOOLEAN"), of(type_), of(type_)
        if self.random.random() < 0.3:
            sql = f"COALESCE({a.sql}, {b.sql})"
            return Node(sql, type_, lambda row: b.value(row) if a.value(row) is None else a.value(row))
        sql = self.pick(["CASE WHEN {} THEN {} ELSE {} END", "IF({}, {}, {})"]).format(test.sql, a.sql, b.sql)
        return Node(sql, type_, lambda row: (a if test.value(row) else b).value(row))

    def boolean(self, type_, of):
        match self.random.randrange(8):
            case 5:
                a, b, c = of("INT"), of("INT"), of("INT")
                sql = self.pick(["({} IN ({}, {}))", "({} BETWEEN {} AND {})"])
                test = among if " IN " in sql else between
                return Node(
                    sql.format(a.sql, b.sql, c.sql), type_, lambda row: test(*(n.value(row) for n in (a, b, c)))
                )
            case 0 | 1 | 2:
                terms = [of(type_) for _ in range(self.pick([2, 2, 3]))]
                word, join = self.pick([(" AND ", conjunction), (" OR ", disjunction)])
                return Node(f"({word.join(term.sql for term in terms)})", type_, lambda row: join(terms, row))
            case 3:
                return strict("(NOT {})", type_, operator.not_, of(type_))
            case 4:
                a = of(self.pick(SCALARS))
                return Node(f"({a.sql} IS NULL)", type_, lambda row: a.value(row) is None)
        family = self.pick([["INT"], ["INT", "BIGINT", *DECIMALS], ["VARCHAR"], ["TIMESTAMP"], ["DATE"], ["DOUBLE"]])
        sign = self.pick(list(COMPARISONS))
        return strict(f"({{}} {sign} {{}})", type_, COMPARISONS[sign], of(self.pick(family)), of(self.pick(family)))

    def int(self, type_, of):
        sign = self.pick(list(SUMS))
        match self.random.randrange(7):
            case 0:
                return strict(
                    f"({{}} {sign} {{}})", type_, lambda a, b: fit(SUMS[sign](a, b), type_), of(type_), of("INT")
                )
            case 1 | 2:
                return strict("({} // {})", type_, lambda a, b: fit(int(Fraction(a, b)), type_), of(type_), of("INT"))
            case 3:
                return strict("({} % {})", type_, lambda a, b: a - b * int(Fraction(a, b)), of(type_), of("INT"))
            case 4:
                return strict(f"CAST({{}} AS {type_})", type_, lambda text: whole(text, type_), of("VARCHAR"))
            case 5:
                return strict(f"TRY_CAST({{}} AS {type_})", type_, lambda t: attempt(whole, t, type_), of("VARCHAR"))
        template, function, source = self.pick(
            [
                ("LENGTH({})", len, self.pick(["VARCHAR", Array("INT")])),
                ("YEAR({})", lambda day: day.year, "DATE"),
                ("HOUR({})", lambda time: time.hour, "TIMESTAMP"),
                ("{}", lambda number: fit(number, type_), self.pick(["BIGINT", *DECIMALS])),
            ]
        )
        return strict(f"CAST({template} AS {type_})", type_, function, of(source))

    def decimal(self, type_, of):
        a, b = of(self.pick(DECIMALS)), of(self.pick([*DECIMALS[:3], "INT"]))
        sign = self.pick("+-*//")
        scales = [getattr(node.type, "scale", 0) for node in (a, b)]
        between = Dec(38, {"*": sum(scales), "/": max(6, *scales)}.get(sign, max(scales)))
        function = SUMS.get(sign, operator.truediv)
        template = f"CAST({{}} {sign} {{}} AS {type_})"
        return strict(template, type_, lambda x, y: fit(fit(function(x, y), between), type_), a, b)

    def double(self, type_, of):
        if self.random.random() < 0.5:
            return strict("({} / {})", type_, operator.truediv, of("INT"), of("INT"))
        return strict("({} - {})", type_, operator.sub, of(type_), of(type_))

    def varchar(self, type_, of):
        template, function, *sources = self.pick(
            [
                ("({} || {})", operator.add, type_, type_),
                ("UPPER({})", str.upper, type_),
                ("TRIM({})", lambda text: text.strip(" "), type_),
                ("SUBSTRING({}, 2, 2)", lambda text: text[1:3], type_),
                ("REPLACE({}, 'a', {})", lambda text, new: text.replace("a", new), type_, type_),
                ("CAST({} AS VARCHAR)", str, self.pick(["INT", "DATE"])),
                ("CAST({} AS VARCHAR)", lambda number: digits_of(number, 4), Dec(4, 4)),
                ("({} ->> 'k')", DOCUMENTS.get, "JSON"),
            ]
        )
        return strict(template, type_, function, *map(of, sources))

    def date(self, type_, of):
        return strict("CAST({} AS DATE)", type_, datetime.date, of("TIMESTAMP"))

    def timestamp(self, type_, of):
        if self.random.random() < 0.5:
            return strict("({} + INTERVAL 90 MINUTE)", type_, lambda time: time + timedelta(minutes=90), of(type_))
        return strict("DATE_TRUNC('month', {})", type_, lambda day: datetime(day.year, day.month, 1), of("DATE"))

    def array(self, type_, of):
        a, b = of(type_.item), of(type_.item)
        if self.random.random() < 0.5:
            return Node(f"[{a.sql}, {b.sql}]", type_, lambda row: (a.value(row), b.value(row)))
        # An element's expression is evaluated only if there is an element.
        source = of(Array(self.pick(["INT", "VARCHAR"])))
        name = f"x{self.random.randrange(10**6)}"
        inner = Expressions(self.random, [(name, source.type.item)])
        inner.leaves = inner.leaves * 5 + self.leaves
        body = inner.of(type_.item, 2)

        def value(row):
            elements = source.value(row)
            return None if elements is None else tuple(body.value(row | {name: element}) for element in elements)

        return Node(f"LIST_TRANSFORM({source.sql}, lambda {name}: {body.sql})", type_, value)
