"""The objects that a query names."""

from __future__ import annotations

from sqlglot import exp


def objects_read(query: exp.Expr) -> set[str]:
    """The ids of what a query names in FROM, apart from its own CTEs."""
    return {table.name.lower() for table in query.find_all(exp.Table) if _is_named(table) and not _names_cte(table)}


def objects_named(query: exp.Expr) -> set[str]:
    """The same, CTEs included."""
    return {table.name.lower() for table in query.find_all(exp.Table) if _is_named(table)}


def _is_named(table: exp.Table) -> bool:
    return isinstance(table.this, exp.Identifier)


def _names_cte(table: exp.Table) -> bool:
    node: exp.Expr = table
    while node.parent:
        clause = node.parent if isinstance(node.parent, exp.With) else node.parent.args.get("with_")
        if clause and clause is not node:
            # A CTE sees those before it, and itself only if it is recursive.
            inside = node.index if clause is node.parent and not clause.args.get("recursive") else None
            if any(cte.alias.lower() == table.name.lower() for cte in clause.expressions[:inside]):
                return True
        node = node.parent
    return False
