"""Whom a lookup waits for, and what the status says of that."""

from contextlib import aclosing
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from stream_service.query.status import _awaited
from stream_service.runtime.lookups.upstream import Upstream


def deployment(state="active", is_migrated=True):
    return SimpleNamespace(id="1", name="mid", state=state, is_migrated=is_migrated, inputs=())


async def test_a_lookup_waits_until_the_migration_has_ended():
    upstream = Upstream(AsyncMock(), Mock(), Mock())
    upstream._deployments = AsyncMock(return_value=[deployment(is_migrated=False)])
    async with aclosing(upstream.wait()) as waiting:
        assert [await anext(waiting, "done") for _ in range(3)] == [None] * 3
        upstream._deployments.return_value = []
        async for _ in waiting:
            pass


@pytest.mark.parametrize(
    ("upstream", "hidden", "lag", "awaited"),
    [
        (deployment(), (), 0, None),
        (deployment(is_migrated=False), (), 0, "mid"),
        (deployment("paused"), (), 1, "mid, which is paused"),
        (deployment("paused"), ("1",), 0, None),
        (deployment("paused"), ("1",), 1, "a transform in another data space"),
    ],
)
def test_the_status_names_only_what_the_caller_may_see(upstream, hidden, lag, awaited):
    assert _awaited([upstream], hidden, {"1": [SimpleNamespace(lag=lag)]}) == awaited
