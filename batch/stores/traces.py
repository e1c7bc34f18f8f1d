"""Tells a table that has left the lake from one that was never written, by an empty file outside its folder."""

from __future__ import annotations

from contextlib import suppress

from batch.stores.claims import Claim
from batch.stores.lake import Lake


def leave_trace(lake: Lake, claim: Claim) -> None:
    """For a Delta table that Weir has just created."""
    if claim.token:
        with lake.reaching():
            if lake.is_local:
                lake.files.create_dir(_folder(lake))
            lake.files.open_output_stream(_path(lake, claim)).close()


def remove_trace(lake: Lake, claim: Claim) -> None:
    if claim.token:
        with lake.reaching(), suppress(FileNotFoundError):
            lake.files.delete_file(_path(lake, claim))


def has_existed(lake: Lake, claim: Claim) -> bool:
    """Whether the table is known to have had a Delta table. Of one that Weir 0.1 deployed, that isn't known."""
    return bool(claim.token) and (claim.was_there or bool(claim.adopted) or lake.has_files([_path(lake, claim)]))


def _folder(lake: Lake) -> str:
    return lake.path(f"{lake.root}/_weir/created")


def _path(lake: Lake, claim: Claim) -> str:
    """A table that is dropped and declared again has another token."""
    return f"{_folder(lake)}/{claim.token}"
