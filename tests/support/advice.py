"""Does what a message says, word for word."""

import asyncio
import re
import shlex

from tests.support.brokers import kafka_configs


async def follow(message, workspace, sql=None, *paths):
    """Runs each command that the message tells its reader to run. `sql` and `paths` are "its file"."""
    commands = re.findall(r"[Rr]un `([^`]+)`", message)
    assert commands, message
    for command in commands:
        match shlex.split(command):
            case ["kafka-configs.sh", *words]:
                await asyncio.to_thread(kafka_configs, *words)
            case ["weir", "deploy", *flags]:
                await workspace.deploy(*paths, sql=sql, **{flag[2:].replace("-", "_"): True for flag in flags})
            case ["weir", "resume", *flags, name]:
                await workspace.resume(name, **{flag[2:]: True for flag in flags})
            case ["weir", "delete", name]:
                await workspace.delete(name)
            case _:
                raise AssertionError(f"no test knows how to run {command}")


def ways(message):
    """Of a message that offers both: the way that keeps the rows, which comes first, and the one that loses them."""
    keeping, losing = re.search(
        r"(To keep the rows.*? its file\.) (To (?:lose|delete) .*)", message, re.DOTALL
    ).groups()
    return keeping, losing
