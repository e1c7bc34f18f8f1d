"""The fields that a node gives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from batch.salesforce.objects import Cell, Sketch
from batch.salesforce.values import Value, sql_name
from transform_core.errors import Refused, nearest

Field = tuple[str, Cell]


@dataclass
class NodeOutput:
    """`node` is the Weir node that gives them."""

    node: str
    fields: dict[str, Field] = field(default_factory=dict)
    # The objects that are read with all their fields, which the definition doesn't list, by the prefix that those get.
    unlisted: dict[str, Sketch] = field(default_factory=dict)
    # After a node that was refused, any field will do, so that later nodes show only their own faults.
    is_unknown: bool = False

    def __iter__(self) -> Iterator[Field]:
        return iter(self.fields.values())

    def __contains__(self, name: str) -> bool:
        return name.lower() in self.fields

    def passed_to(self, node: str, fields: Iterable[Field]) -> NodeOutput:
        return NodeOutput(
            node, {name.lower(): (name, cell) for name, cell in fields}, dict(self.unlisted), self.is_unknown
        )

    def find(self, name: str) -> Field:
        if name in self:
            return self.fields[name.lower()]
        if prefixes := [prefix for prefix in self.unlisted if name.lower().startswith(prefix.lower())]:
            prefix = max(prefixes, key=len)
            # The next pass finds it where it belongs.
            if not self.unlisted[prefix].deployed:
                return name, self.unlisted[prefix].column(name[len(prefix) :])
        if self.is_unknown:
            return name, Cell()
        raise Refused(f"{self.node} has no field {name}.", nearest(name, [known for known, _ in self]))

    def value(self, name: str) -> Value:
        spelled, cell = self.find(name)
        return Value(sql_name(spelled), cell)

    def unused_name(self, wanted: str) -> str:
        return self.unused_name(f"{wanted}_") if wanted in self else wanted


def only(inputs: Sequence[NodeOutput]) -> NodeOutput:
    if len(inputs) != 1:
        raise Refused(f"it reads {len(inputs)} nodes, and one belongs there.")
    return inputs[0]
