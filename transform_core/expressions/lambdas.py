"""The nodes that give a value a name, so that an expression can use it many times or under a guard."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from transform_core import types
from transform_core.expressions.expression import Expr, Parameter, share, variable
from transform_core.expressions.rewrite import in_place_of, rewrite
from transform_core.types import Type

Body = Callable[[Expr], Expr]

_numbers = count()


@dataclass(frozen=True, eq=False, repr=False)
class _Binding(Expr):
    """Its operands are a value and a body. The body's `parameter` gets its name in the SQL from the value's."""

    parameter: str

    def _write_body(self, name: str) -> str:
        def named(node: Expr) -> Expr:
            is_own = isinstance(node, Parameter) and node.name == self.parameter
            return in_place_of(node, Parameter(name, type=node.type)) if is_own else node

        return rewrite(self.operands[1], named).sql


class Let(_Binding):
    """A body that may mention the value many times."""

    def _write(self) -> str:
        return share(self.operands[0].sql, self._write_body)


class Before(_Binding):
    """A body that can't hide a failure of the value, even with TRY."""

    def _write(self) -> str:
        value = self.operands[0]
        if not value.failures:
            return self._write_body(value.sql)
        return f"list_transform([{value.sql}], lambda tried: {self._write_body('tried')})[1]"


class Each(_Binding):
    """An array of what the body makes of each of the value's elements."""

    def _write(self) -> str:
        array = self.operands[0]
        name = variable(array.sql)
        return f"list_transform({array.sql}, lambda {name}: {self._write_body(name)})"


def let(value: Expr, body: Body) -> Expr:
    name, result = _opened(body, value.type)
    return Let(name, type=result.type, operands=(value, result))


def before(value: Expr, body: Body) -> Expr:
    name, result = _opened(body, value.type)
    return Before(name, type=result.type, operands=(value, result))


def each(array: Expr, body: Body) -> Expr:
    name, result = _opened(body, array.type.item)
    return Each(name, type=types.array(result.type), operands=(array, result))


def _opened(body: Body, type_: Type) -> tuple[str, Expr]:
    """A new parameter's name, and the body over it."""
    name = f"parameter{next(_numbers)}"
    return name, body(Parameter(name, type=type_))
