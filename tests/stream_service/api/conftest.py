from dataclasses import replace

import httpx
import pytest

from stream_service import Worker, Workspace
from stream_service.catalog.access import Access
from stream_service.testing.live import WAIT_SECONDS, isolated_settings


class Served:
    """A worker with its HTTP server, and the same workspace through the Python API."""

    def __init__(self, worker, workspace):
        self.site, self.weir = worker.site, workspace
        self.clients = []
        self.admin_token = workspace.tokens.create("owner", Access(role="admin"))
        self.admin = self.client(self.admin_token)

    def token(self, role, *spaces):
        name = f"{role}-{len(self.weir.tokens.all())}"
        return self.weir.tokens.create(name, Access(role=role, spaces=frozenset(spaces) or None))

    def client(self, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.clients.append(httpx.AsyncClient(base_url=self.site.url, headers=headers, timeout=120, trust_env=False))
        return self.clients[-1]


@pytest.fixture
async def served(weir_kafka):
    async with isolated_settings(weir_kafka) as isolated:
        settings = replace(isolated, lake_only=False)
        async with Worker(settings, port=0) as worker, Workspace(settings, timeout=WAIT_SECONDS) as workspace:
            served = Served(worker, workspace)
            yield served
            for client in served.clients:
                await client.aclose()
