"""Tells the stores which Delta tables are this workspace's."""

from __future__ import annotations

from dataclasses import replace

from batch.stores.claims import Claim
from batch.stores.stores import Stores
from stream_service.catalog.catalog import Catalog
from stream_service.settings import Settings
from transform_core.objects import Table


def claimed_stores(catalog: Catalog, settings: Settings) -> Stores:
    """The stores for anything that writes the lake. `settings.stores` alone would take its tables for others'."""

    def claim_on(table: Table) -> Claim:
        stored = catalog.snapshot().stored_tables.get(table.id)
        return stored.claim if stored else Claim(was_there=True)

    return replace(settings.stores, claim_on=claim_on)
