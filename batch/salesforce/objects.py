"""The objects that a definition uses. A column's type is the workspace's, or is learned from how it is used."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from transform_core import types
from transform_core.errors import Refused
from transform_core.expressions.coercion import common_type
from transform_core.objects import DataObject, Stream, Table
from transform_core.types import Column, Type

# A Salesforce number has at most 18 digits.
NUMBER = types.decimal(26, 8)
_AUDIT_TIMES = re.compile(r"(Created|LastModified|LastViewed|LastReferenced)Date|SystemModstamp")
_BY_NAME = (
    (r"(Date|Datetime|DateTime|Timestamp|Modstamp)$", types.TIMESTAMP),
    (r"^(Is|Has)[A-Z]", types.BOOLEAN),
    (r"(Amount|Price|Cost|Quantity|Revenue|Probability|Percent|SortOrder|Count|Balance)$|^NumberOf", NUMBER),
)


@dataclass(eq=False)
class Cell:
    """The type of one column, shared by every field that merely passes it on."""

    type: Type | None = None
    # Why it is a guess, if it is one.
    doubt: str = ""
    is_used_as_text: bool = False
    is_deployed: bool = False
    # A column that is only written takes its type from what is, and needs no guess.
    is_read: bool = False

    def learn(self, type_: Type | None, doubt: str) -> None:
        if self.type is None and type_ not in (None, types.NULL):
            self.type, self.doubt = type_, doubt

    def hold(self, type_: Type | None) -> None:
        """For a column that is written: it widens to take the values, unless it is deployed."""
        if self.type is None:
            self.learn(type_, "")
        elif type_ and not self.is_deployed and (type_.kind, self.type.kind) != (types.Kind.TIMESTAMP, types.Kind.DATE):
            self.type = common_type(self.type, type_) or self.type


@dataclass
class Sketch:
    """An object so far. Columns are by their names in lower case."""

    name: str
    kind: type[Stream | Table]
    deployed: DataObject | None
    columns: dict[str, tuple[str, Cell]] = field(default_factory=dict)
    key: tuple[str, ...] = ()
    key_doubt: str = ""

    def column(self, name: str, is_read: bool = True) -> Cell:
        if name.lower() not in self.columns:
            self.columns[name.lower()] = (name, Cell(types.TIMESTAMP if _AUDIT_TIMES.fullmatch(name) else None))
        cell = self.columns[name.lower()][1]
        cell.is_read |= is_read
        return cell

    def declare(self, name: str, type_: Type | None) -> Cell:
        cell = self.column(name)
        if type_ == NUMBER and re.search(r"(Latitude|Longitude)(__s)?$", name):
            type_ = types.decimal(18, 15)
        cell.learn(type_, "it is declared as a number, without its digits" if type_ and type_.scale else "")
        if (cell.type, type_) == (types.DATE, types.TIMESTAMP) and not cell.is_deployed:
            cell.type = type_
        return cell

    def key_by(self, *names: str) -> None:
        """Unless it is deployed, or has a key."""
        if not self.deployed and not self.key:
            self.key = tuple(self.columns[name.lower()][0] for name in names if self.column(name))


class Objects:
    def __init__(self, known: Mapping[str, DataObject]) -> None:
        self.known = known
        self.sketches: dict[str, Sketch] = {}
        self.space = "default"

    def use_space(self, name: str) -> None:
        self.space = _api_name(name)

    def use(self, name: str, kind: type[Stream | Table] = Table) -> Sketch:
        if _api_name(name).lower() not in self.sketches:
            sketch = self.sketches[name.lower()] = Sketch(name, kind, deployed := self.known.get(name.lower()))
            if deployed:
                sketch.name, sketch.key = deployed.name, deployed.key
                sketch.columns = {c.name.lower(): (c.name, Cell(c.type, is_deployed=True)) for c in deployed.columns}
        if kind is Table and isinstance(self.sketches[name.lower()].deployed, Stream):
            raise Refused(f"{name} is a stream in the workspace, and a batch transform uses tables.")
        return self.sketches[name.lower()]

    def record(self, name: str) -> Sketch:
        """A standard or custom object, whose key is its Id."""
        sketch = self.use(name)
        if not sketch.deployed:
            sketch.declare("Id", types.VARCHAR)
            sketch.key_by("Id")
        return sketch

    def dataset(self, name: str) -> Sketch:
        """A recipe often saves the object Account as the dataset Account, and those are two tables."""
        return self.use(name if "_" in name and not name.endswith("__c") else f"{name}_dataset")

    @property
    def state(self) -> object:
        """It stays the same once a pass over the definition has taught nothing."""
        return [(s.key, [(name, cell.type) for name, cell in s.columns.values()]) for s in self.sketches.values()]

    @property
    def width(self) -> int:
        return sum(len(sketch.columns) for sketch in self.sketches.values())

    def guess_by_name(self) -> None:
        for name, cell in self._cells():
            stem = re.sub(r"__c$", "", name.rpartition(".")[2])
            if not cell.is_used_as_text:
                cell.learn(
                    next((type_ for pattern, type_ in _BY_NAME if re.search(pattern, stem)), None), "of its name"
                )

    def guess_text(self) -> None:
        for _, cell in self._cells():
            cell.learn(types.VARCHAR, "nothing says otherwise")

    def guesses(self, sketch: Sketch) -> Iterator[str]:
        if sketch.key_doubt:
            yield f"{sketch.name}: its key guessed to be {', '.join(sketch.key)}, because {sketch.key_doubt}."
        alike: dict[tuple[Type | None, str], list[str]] = {}
        for name, cell in sketch.columns.values():
            alike.setdefault((cell.type, cell.doubt), []).append(name)
        for (type_, doubt), names in alike.items():
            if doubt:
                yield f"{sketch.name}: {', '.join(names)} guessed to be {type_}, because {doubt}."

    def definition(self, sketch: Sketch) -> DataObject:
        added = tuple(
            Column(name=name, type=cell.type or types.VARCHAR)
            for name, cell in sketch.columns.values()
            if not cell.is_deployed
        )
        if sketch.deployed:
            return sketch.deployed.model_copy(update={"columns": (*sketch.deployed.columns, *added)})
        is_model = all(each.name.lower().endswith("__dlm") for each in self.sketches.values())
        own = {"name": sketch.name, "columns": added, "key": sketch.key, "space": self.space}
        own["category"] = "model" if is_model else "lake"
        if sketch.kind is Table:
            return Table.model_validate(own | {"empty_text": "null"})
        return Stream.model_validate(own | {"topic": sketch.name, "key_format": "json" if sketch.key[1:] else "text"})

    def _cells(self) -> list[tuple[str, Cell]]:
        return [pair for sketch in self.sketches.values() for pair in sketch.columns.values() if pair[1].is_read]


def _api_name(name: str) -> str:
    """Such a name goes into a setting, where `${…}` would be read from the environment."""
    if "${" in name or not name.isprintable():
        raise Refused(f"{name!r} can't be the name of an object or a data space.")
    return name
