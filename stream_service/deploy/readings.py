"""The settings that say how an object's numbers are read: `epoch_unit`, a column's own, and `decimal_encoding`.

They change in place, since a problem record's reason may ask for just that. A transform takes them up with a successor.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from transform_core.objects import DataObject, Stream, Transform

Object = TypeVar("Object", bound=DataObject)

_SETTINGS = ("epoch_unit", "decimal_encoding")


def read_like(old: Object, new: DataObject) -> Object:
    """The old object, with the new one's readings."""
    if old.kind != new.kind:
        return old
    units = {column.name: column.epoch_unit for column in new.columns}
    columns = tuple(column.model_copy(update={"epoch_unit": units.get(column.name)}) for column in old.columns)
    settings = {name: getattr(new, name) for name in _SETTINGS if hasattr(new, name)}
    return old.model_copy(update={"columns": columns, **settings})


def with_current_readings(deployed: Transform, objects: Mapping[str, DataObject]) -> Transform:
    """A table's rows are typed already, so only its streams change."""

    def current(each: Object) -> Object:
        return read_like(each, objects.get(each.id, each)) if isinstance(each, Stream) else each

    read = {"sources": tuple(map(current, deployed.sources)), "lookups": tuple(map(current, deployed.lookups))}
    return deployed.model_copy(update=read)


def differently_read(old: Transform, new: Transform) -> list[str]:
    """The names of the streams that one statement reads in two ways."""
    if old.sql != new.sql:
        return []
    pairs = zip((*old.sources, *old.lookups), (*new.sources, *new.lookups), strict=False)
    return [before.name for before, after in pairs if read_like(before, after) != before]
