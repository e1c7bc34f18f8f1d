"""Does what a message says, word for word."""

import asyncio
import re
import shlex

from tests.support.brokers import kafka_configs


async def follow(message, workspace, sql=None):
    """Runs each command that the message tells its reader to run. `sql` is "its file"."""
    commands = re.findall(r"[Rr]un `([^`]+)`", message)
    assert commands, message
    for command in commands:
        match shlex.split(command):
            case ["kafka-configs.sh", *words]:
                await asyncio.to_thread(kafka_configs, *words)
            case ["weir", "deploy", *flags]:
                await workspace.deploy(sql=sql, **{flag[2:].replace("-", "_"): True for flag in flags})
            case ["weir", "resume", *flags, name]:
                await workspace.resume(name, skip=flags == ["--skip"])
            case ["weir", "delete", name]:
                await workspace.delete(name)
            case _:
                raise AssertionError(f"no test knows how to run {command}")
