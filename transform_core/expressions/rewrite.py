"""Makes an expression again, with some of its nodes replaced."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from transform_core.expressions.expression import ColumnRef, Expr, Slot


def rewrite(root: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Gives each node to `change`, after its operands. What that returns takes its place, and isn't visited.

    The expressions in a node's facts are rewritten too. A part in which nothing changes stays the same object.
    """
    done: dict[int, Expr] = {}

    def new(node: Expr) -> Expr:
        return done[id(node)]

    for node in root.bottom_up():
        if all(new(each) is each for each in node.referred):
            done[id(node)] = change(node)
        else:
            done[id(node)] = change(
                replace(node, operands=tuple(map(new, node.operands)), facts=node.facts.mapped(new))
            )
    return new(root)


def substitute(root: Expr, values: Mapping[Slot, Expr]) -> Expr:
    """The expression with a value in the place of each of these columns. Each value has its column's type.

    A value is then evaluated only where its column was read: under a CASE, say, or inside TRY. So a pass that
    substitutes one that can fail must see to it that the same rows fail.
    """

    def change(node: Expr) -> Expr:
        if not isinstance(node, ColumnRef) or node.column not in values:
            return node
        value = values[node.column]
        if value.type.in_a_column != node.column.type.in_a_column:
            raise TypeError(f"{node.column.name} is {node.column.type}, and can't be replaced by {value.type}")
        return in_place_of(node, value)

    return rewrite(root, change)


def in_place_of(leaf: Expr, value: Expr) -> Expr:
    """The value with what the compiler had put on the leaf: its notes, and what its times are taken for."""
    return (value if value.type == leaf.type else replace(value, type=leaf.type)).noting(*leaf.own_notes)
