"""Where in a query an aggregate or a window function may stand."""

from __future__ import annotations

from sqlglot import exp

from transform_core.plan.binding import windows
from transform_core.plan.binding.aggregates import is_aggregate
from transform_core.syntax.source import Source


def check_placement(tree: exp.Expr, source: Source) -> None:
    for node in tree.walk():
        name = node.name.upper() if isinstance(node, exp.Anonymous) else ""
        if name in windows.NAMES and not isinstance(node.parent, exp.Window):
            raise source.refuse(node, f"{name} needs a window.", "Add OVER (PARTITION BY … ORDER BY …).")
        if isinstance(node, exp.Window) and node.args.get("over") and not _is_after_grouping(node):
            way_out = "Compute it first, and filter on it with QUALIFY or in a later step."
            raise source.refuse(node, "a window function can't stand here.", way_out)
        if is_aggregate(node) and not _may_aggregate(node):
            way_out = "Compute it first, and filter on it with HAVING or in a later step."
            raise source.refuse(node, "an aggregate can't stand here, or inside another.", way_out)


def _may_aggregate(node: exp.Expr) -> bool:
    while node.parent and not isinstance(node.parent, exp.Select | exp.Pivot):
        is_own_filter = isinstance(node.parent, exp.Filter) and node.arg_key == "this"
        node = node.parent
        if is_aggregate(node) and not is_own_filter and not isinstance(node.parent, exp.Window):
            return False
    return _is_after_grouping(node)


def _is_after_grouping(node: exp.Expr) -> bool:
    while node.parent and not isinstance(node.parent, exp.Select | exp.Pivot):
        node = node.parent
    later = ("expressions", "having", "qualify", "order", "windows", "distinct", "using")
    return node.parent is not None and node.arg_key in later
