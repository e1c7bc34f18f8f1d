import pytest

from stream_service import Settings, Workspace
from tests.batch.salesforce.definitions import Importing


@pytest.fixture
async def imported(tmp_path):
    async with Workspace(Settings(tmp_path / "home")) as workspace:
        yield Importing(workspace, tmp_path)
