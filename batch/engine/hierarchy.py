"""Follows parent links. A row whose parent is NULL, itself or not among the rows is a root."""

from __future__ import annotations

from collections.abc import Collection

from batch.engine.failures import fail_on
from batch.engine.session import Session
from transform_core import limits
from transform_core.expressions.expression import Slot
from transform_core.plan.relations import Hierarchy
from transform_core.sql.clauses import safe, select, typed
from transform_core.types import quote_text


def follow_links(session: Session, step: Hierarchy, needed: Collection[Slot], rows: str) -> str:
    links, _ = session.keep(
        f"SELECT *, {safe(step.id)} AS id, {safe(step.parent)} AS parent, coalesce({safe(step.label)}, '') AS label"
        f" FROM ({rows})"
    )
    shown = [(step.id.reads[0].name, "id"), (step.parent.reads[0].name, "parent")]
    is_repeated = "count(*) OVER (PARTITION BY id) > 1"
    doubt = f"CASE WHEN id IS NULL THEN 'the id is NULL' WHEN {is_repeated} THEN 'the id is repeated' END"
    fail_on(
        session, links, shown, doubt, "a hierarchy needs one row for each id, unlike {}", "Filter or aggregate first."
    )
    paths, _ = session.keep(f"""
        WITH RECURSIVE paths(id, path, depth, root) AS (
            SELECT id, label, 1, id FROM {links} AS child
            WHERE id = parent OR NOT EXISTS (FROM {links} WHERE id = child.parent)
            UNION ALL
            SELECT child.id, path || {quote_text(step.separator)} || label, depth + 1, root
            FROM paths JOIN {links} AS child ON child.parent = paths.id AND child.id <> paths.id
            WHERE depth < {limits.HIERARCHY_DEPTH}
        ) FROM paths""")
    both = f"{links} LEFT JOIN {paths} USING (id)"
    why = f"its parents form a cycle, or are over the limit of {limits.HIERARCHY_DEPTH:,} levels"
    fail_on(
        session,
        both,
        shown,
        f"CASE WHEN depth IS NULL THEN '{why}' END",
        "no root is found for {}",
        "Put the links right.",
    )
    added = [typed(name, slot) for name, slot in zip(("path", "depth", "root"), step.slots[-3:], strict=True)]
    return select([*(slot.id for slot in step.slots[:-3] if slot in needed), *added], both)
