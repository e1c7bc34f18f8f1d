"""Batch work runs on a thread, so that the event loop stays free."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TypeVar

from batch.engine.session import Session

T = TypeVar("T")


async def cancellable(session: Session, work: Callable[[], T]) -> T:
    """Cancelling this stops the work, and waits until it has."""
    task = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        session.cancel()
        await asyncio.gather(task, return_exceptions=True)
        raise
