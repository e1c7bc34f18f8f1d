"""Makes a workspace look as if Weir 0.1 had written it, by taking out what that version didn't store."""

import json
import sqlite3
from contextlib import closing

_ADDED = {"token", "adopted", "adopt", "rules_version", "owns_rows", "qualifier", "weir.token"}


def _without_added(value):
    if isinstance(value, list):
        return [_without_added(each) for each in value]
    if not isinstance(value, dict):
        return value
    # A commit's note is JSON inside JSON.
    return {
        name: json.dumps(_without_added(json.loads(each))) if name == "weir" else _without_added(each)
        for name, each in value.items()
        if name not in _ADDED
    }


def as_released(workspace, replacing=()):
    """`replacing` maps texts in the catalog to those that it would have held, which today's deploy refuses."""
    home = workspace.settings.home
    with closing(sqlite3.connect(home / "catalog.db")) as catalog, catalog:
        for (table,) in catalog.execute("SELECT name FROM sqlite_master WHERE sql LIKE '%body%'").fetchall():
            for key, body in catalog.execute(f"SELECT id, body FROM {table}").fetchall():
                body = json.dumps(_without_added(json.loads(body)))
                for new, old in dict(replacing).items():
                    body = body.replace(json.dumps(new)[1:-1], json.dumps(old)[1:-1])
                catalog.execute(f"UPDATE {table} SET body = ? WHERE id = ?", (body, key))
        catalog.execute("UPDATE weir_revision SET number = number + 1")
    for entry in home.glob("lake/*/_delta_log/*.json"):
        actions = (_without_added(json.loads(line)) for line in entry.read_text().splitlines())
        entry.write_text("\n".join(map(json.dumps, actions)))
