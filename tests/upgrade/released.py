"""The released Weir's workers and commands, on a workspace that this Weir looks at too."""

import asyncio
import json
import subprocess

from tests.support.serve import environment


class Released:
    def __init__(self, python, workspace, serve):
        self._python, self._serve, self.workspace = python, serve, workspace

    def serve(self, **options):
        return self._serve(self.workspace.settings, python=self._python, **options)

    async def weir(self, *words, rows=()):
        ran = await asyncio.to_thread(
            subprocess.run,
            [self._python, "-P", "-m", "stream_service.cli", *words],
            env=environment(self.workspace.settings),
            input="\n".join(map(json.dumps, rows)),
            capture_output=True,
            text=True,
        )
        assert ran.returncode == 0, ran.stderr
        return ran.stdout
