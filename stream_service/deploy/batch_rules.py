"""The rules for batch transforms: one writer for each column, no cycles, and a named mode for a database."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from batch.ownership import how_to_name_a_mode
from batch.plan import BatchPlan, Footprint
from transform_core.errors import Refused

# By transform id.
Footprints = Mapping[str, Footprint]


def second_writers(plans: Mapping[str, BatchPlan], footprints: Footprints) -> Iterator[Refused]:
    """Of two new transforms, the later is refused."""
    settled = {name: footprint for name, footprint in footprints.items() if name not in plans}
    for name, plan in plans.items():
        replaced: dict[tuple[str, tuple[str, str] | None], str] = {}
        for output in plan.outputs:
            rows = (output.target.id, output.qualifier)
            if output.mode == "replace" and (first := replaced.setdefault(rows, output.name)) != output.name:
                cause = f"{first} replaces {output.target.name} too, so this output would remove its rows."
                yield Refused(cause, "Append the two, or give each a `key_qualifier` of its own.", output.place)
            for other, footprint in settled.items():
                if output.is_apart_from(footprint.qualifiers.get(output.target.id, [None])):
                    continue
                if shared := sorted(output.owned & footprint.writes.get(output.target.id, frozenset())):
                    columns = ", ".join(f"{output.target.name}.{column}" for column in shared[:5])
                    way_out = "Write other columns with `mode: update`, or put both outputs in one transform."
                    yield Refused(f"a column has one writer, and {other} writes {columns}.", way_out, output.place)
        settled[name] = plan.footprint


def unnamed_modes(plans: Iterable[BatchPlan]) -> Iterator[Refused]:
    for plan in plans:
        for output in (output for output in plan.outputs if output.target.connection and not output.is_mode_written):
            cause = f"{output.target.name} is in a database, so the mode must be named: it may hold other rows."
            yield Refused(cause, how_to_name_a_mode(output, plan.transform.form), output.place)


def upstream(footprints: Footprints, of_targets: bool = False) -> dict[str, list[str]]:
    """For each transform, the others that write what it reads or, if asked, the rows that it updates."""
    return {
        name: [
            other
            for other, theirs in footprints.items()
            if other != name and (theirs.feeds(own) or (of_targets and theirs.rows & own.writes.keys()))
        ]
        for name, own in footprints.items()
    }


def run_order(footprints: Footprints) -> list[str]:
    """An update follows the transform that writes its rows, unless that one reads the update."""
    try:
        return list(TopologicalSorter(upstream(footprints, of_targets=True)).static_order())
    except CycleError:
        return list(TopologicalSorter(upstream(footprints)).static_order())


def derived_joins(plans: Mapping[str, BatchPlan], footprints: Footprints) -> Iterator[Refused]:
    """Warnings. Such a join counts the same facts twice, from two moments."""
    origins: dict[str, set[str]] = {}
    for footprint in footprints.values():
        for table in footprint.rows:
            origins.setdefault(table, set()).update(footprint.reads.keys() - {table})

    def all_origins(table: str) -> set[str]:
        found = list(origins.get(table, ()))
        for each in found:
            found += origins.get(each, set()).difference(found)
        return set(found)

    for plan in plans.values():
        for place, left, right in plan.joins:
            pairs = (
                (table, other)
                for one, two in ((left, right), (right, left))
                # Its own target is the last run's result, and is meant to be.
                for table in sorted(one - two - plan.footprint.writes.keys())
                for other in sorted(two - one)
            )
            if pair := next(((table, other) for table, other in pairs if other in all_origins(table)), None):
                cause = "{0} already derives from {1}, so this joins {1} to an older copy of itself.".format(*pair)
                yield Refused(cause, f"Carry the columns along into {pair[0]}, or run its transform first.", place)
