"""Converts what Weir 0.1 stored for a streaming transform, in state format 1, to the present format.

There, each task had a transactional id and a local store of its own, and each stateful channel a changelog.
`migrate.py` has the steps. `sources.py`, `join.py` and `candidates.py` each know one kind of old task.
"""
