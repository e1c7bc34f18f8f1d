"""No token reaches a worker's log."""

import asyncio
import os
import pty
import subprocess

import httpx
import pytest

from tests.support.serve import WEIR, environment

pytestmark = pytest.mark.broker


def role_of(link):
    url, _, token = link.partition("#token=")
    return httpx.get(f"{url}api/me", headers={"Authorization": f"Bearer {token}"}, trust_env=False).json().get("role")


async def test_redirected_output_has_no_token_and_the_command_prints_a_link(idle, serve):
    def console():
        return subprocess.run([*WEIR, "console"], env=environment(idle.settings), capture_output=True, text=True)

    assert "no worker" in console().stderr
    worker = await serve(idle.settings).ready()
    assert "weir_" not in (worker.folder / "out").read_text() + worker.log
    link = console().stdout.strip()
    assert link.startswith(worker.link)
    assert [role_of(link), role_of(link)] == ["admin", None]
    assert (await idle.console("https://weir.example/")).startswith("https://weir.example/#token=")


async def test_a_terminal_gets_a_link(idle):
    screen, terminal = pty.openpty()
    with subprocess.Popen([*WEIR, "serve"], env=environment(idle.settings), stdout=terminal) as worker:
        os.close(terminal)
        try:
            with os.fdopen(screen) as lines:
                await asyncio.to_thread(lines.readline)
                link = lines.readline().split()[3]
                assert [role_of(link), role_of(link)] == ["admin", None]
        finally:
            worker.terminate()
