"""Tells what belongs to a SELECT from what belongs to its subqueries."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from sqlglot import exp

QUERIES = (exp.Query, exp.Values)


def query_of(node: exp.Expr) -> exp.Expr | None:
    """The query in a scalar subquery, an EXISTS, an IN, or a comparison with ANY or ALL."""
    inner: exp.Expr | None = node
    if isinstance(node, exp.Exists):
        inner = node.this
    elif isinstance(node, exp.In):
        listed = node.expressions[0] if len(node.expressions) == 1 else None
        inner = listed if isinstance(listed, exp.Values) else node.args.get("query")
    elif isinstance(node, exp.Predicate) and isinstance(node.expression, exp.Any | exp.All):
        inner = node.expression.this
    return inner if isinstance(inner, QUERIES) else None


def is_subquery(node: exp.Expr) -> bool:
    return query_of(node) is not None


def own_nodes(trees: Iterable[exp.Expr], prune: Callable[[exp.Expr], bool] = lambda _: False) -> Iterator[exp.Expr]:
    """Those of some expressions, each before its operands. A subquery is given, but nothing inside it."""
    for tree in trees:
        yield from tree.walk(prune=lambda node: isinstance(node, QUERIES) or prune(node))


def subqueries_in(trees: Iterable[exp.Expr]) -> list[exp.Expr]:
    """Each after those in its own left operand."""
    found = [node for node in own_nodes(trees) if is_subquery(node)]
    taken = {id(query_of(node)) for node in found if not isinstance(node, QUERIES)}
    return [node for node in reversed(found) if id(node) not in taken]
