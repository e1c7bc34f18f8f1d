"""Fixtures for the tests of tables and runs, which need no broker."""

import os
import secrets

import psycopg
import pytest

from stream_service import Settings, Workspace
from tests.support.command import runner
from tests.support.lakeside import COLUMNS, PASSWORD


@pytest.fixture
def settings(tmp_path):
    return Settings(tmp_path / "home")


@pytest.fixture
async def lake(settings):
    """A workspace with no broker."""
    async with Workspace(settings) as workspace:
        yield workspace


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def cli(settings, monkeypatch, capsys, tmp_path):
    for name in [name for name in os.environ if name.startswith("WEIR_") and "CONNECTION" not in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WEIR_HOME", str(settings.home))
    monkeypatch.setenv("WEIR_LAKE", settings.lake or "")
    monkeypatch.chdir(tmp_path)
    return runner(monkeypatch, capsys)


@pytest.fixture
def crm(postgres, monkeypatch):
    """Runs SQL as the owner. In it, USER_NAME is the user of the connection `crm`."""
    user = f"user_{secrets.token_hex(4)}"
    monkeypatch.setenv("WEIR_CONNECTION_CRM", f"postgresql://{user}:{PASSWORD}@{postgres.partition('@')[2]}/postgres")
    with psycopg.connect(f"{postgres}/postgres", autocommit=True) as connection:

        def execute(sql):
            cursor = connection.execute(sql.replace("USER_NAME", user))
            return cursor.description and cursor.fetchall()

        execute(f"CREATE USER USER_NAME PASSWORD '{PASSWORD}'; ALTER USER USER_NAME SET TimeZone = 'Asia/Tokyo'")
        execute("SET TimeZone = 'UTC'; CREATE SCHEMA sales; GRANT USAGE ON SCHEMA sales TO USER_NAME")
        yield execute
        execute("DROP SCHEMA sales CASCADE")


@pytest.fixture
def writeback(lake, file, crm):
    """Deploys `write`, from the lake's `source` to the database's sales.t."""

    async def deploy(mode, theirs=COLUMNS, ours=COLUMNS, rights="ALL"):
        crm(f"CREATE TABLE sales.t ({theirs}); GRANT {rights} ON sales.t TO USER_NAME")
        graph = f"nodes:\n  rows: {{input: source}}\n  out: {{output: rows, to: target, mode: {mode}}}"
        target = f"CREATE TABLE target ({ours}) WITH (connection = 'crm', table = 'sales.t')"
        await lake.deploy(file("write.yaml", graph), sql=f"CREATE TABLE source ({ours}); {target}")

    return deploy
