"""Which worker has which of a transform's partitions. Each change is a new generation."""

from __future__ import annotations

from typing import Self

import sqlalchemy as sa

from stream_service.catalog import tables
from stream_service.catalog.database import Database
from transform_core.types import Frozen


class Assignment(Frozen):
    """A shard is one worker's share: the partitions with these numbers, of every topic that the transform uses."""

    application_id: str
    generation: int = 0
    # By partition.
    owners: tuple[str, ...] = ()
    # The transactional ids of earlier generations that may not have been fenced yet.
    unfenced: tuple[str, ...] = ()

    @property
    def workers(self) -> list[str]:
        return list(dict.fromkeys(self.owners))

    @property
    def transactional_ids(self) -> list[str]:
        return list(map(self.transactional_id, self.workers))

    def transactional_id(self, worker: str) -> str:
        return f"{self.application_id}.{self.generation}.{self.workers.index(worker)}"

    def partitions_of(self, worker: str) -> frozenset[int]:
        return frozenset(partition for partition, owner in enumerate(self.owners) if owner == worker)

    def followed_by(self, owners: tuple[str, ...]) -> Self:
        unfenced = (*self.unfenced, *self.transactional_ids)
        return self.model_copy(update={"generation": self.generation + 1, "owners": owners, "unfenced": unfenced})


class Assignments:
    """They are apart from the catalog's revision, so that a worker's coming or going refuses no deploy."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> dict[str, Assignment]:
        """By application id."""
        if not self._database.is_current:
            return {}
        with self._database.reading() as connection:
            found = map(Assignment.model_validate_json, connection.scalars(sa.select(tables.assignments.c.body)))
            return {each.application_id: each for each in found}

    def current(self, application_id: str) -> Assignment:
        return self.all().get(application_id) or Assignment(application_id=application_id)

    def replace(self, old: Assignment, new: Assignment) -> bool:
        """Unless a later generation has taken the old one's place."""
        table, row = tables.assignments, {"generation": new.generation, "body": new.model_dump_json()}
        if not old.generation:
            return self._database.write(
                self._database.insert(table).values(id=new.application_id, **row).on_conflict_do_nothing()
            )
        return self._database.write(
            table.update().filter_by(id=old.application_id, generation=old.generation).values(row)
        )
