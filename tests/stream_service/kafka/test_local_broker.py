"""The local broker's life. A start takes seconds, so each test follows one broker through several events."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from stream_service.kafka.local import LocalBroker, processes
from transform_core.errors import Unavailable

pytestmark = pytest.mark.broker

USER = """
import pathlib, sys
from stream_service.kafka.local import LocalBroker
broker = LocalBroker(pathlib.Path(sys.argv[1]))
print(broker.join(), flush=True)
sys.stdin.read()
broker.leave()
"""


@pytest.fixture
def directory(tmp_path):
    yield tmp_path / "a folder, oddly named"
    for folder in tmp_path.iterdir():
        processes.kill_strays(folder)


@pytest.fixture
def start_user(directory):
    users = []

    def start():
        command = [sys.executable, "-c", USER, directory]
        users.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return users[-1]

    yield start
    for user in users:
        with user:
            user.kill()


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def jvms(directory):
    return [process for pid in psutil.pids() if (process := processes.marked(pid, directory))]


def topics(address, create=()):
    async def ask():
        admin = AIOKafkaAdminClient(bootstrap_servers=address)
        await admin.start()
        try:
            if create:
                await admin.create_topics([NewTopic(name, 1, 1) for name in create])
            return await admin.list_topics()
        finally:
            await admin.close()

    return asyncio.run(ask())


def test_looking_creates_nothing_and_imports_no_jgo(directory):
    look = USER.replace("print(broker.join()", "print(broker.address(), broker.pid(), 'jgo' in sys.modules")
    output = subprocess.check_output([sys.executable, "-c", look, directory], input="", text=True)
    assert output == "None None False\n"
    assert not directory.exists()


def test_one_broker_serves_everyone_until_the_last_live_user_leaves(directory, start_user):
    polite, killed = start_user(), start_user()
    first, second = LocalBroker(directory), LocalBroker(directory)
    address = first.join()
    assert {polite.stdout.readline().strip(), killed.stdout.readline().strip(), second.join()} == {address}
    [jvm] = jvms(directory)
    assert first.pid() == jvm.pid == os.getsid(jvm.pid)
    assert {held.laddr.ip for held in jvm.net_connections() if held.status == "LISTEN"} == {"127.0.0.1"}

    polite.communicate()
    killed.kill()
    wait_until(lambda: psutil.Process(killed.pid).status() == psutil.STATUS_ZOMBIE)
    assert first.join() == address
    first.leave()
    first.leave()
    assert second.pid() == jvm.pid
    second.leave()
    assert (second.address(), jvms(directory)) == (None, [])

    # The recorded pid now belongs to some other program.
    record = directory / "broker.json"
    record.write_text(json.dumps({**json.loads(record.read_text()), "pid": os.getpid()}))
    assert second.address() is None


def test_survives_interrupted_starts_a_killed_user_and_a_crash(directory, start_user):
    for stage in ("kafka.tools.StorageTool", "kafka.Kafka"):
        user = start_user()
        wait_until(
            lambda stage=stage: any(
                stage in " ".join(jvm.as_dict(["cmdline"])["cmdline"] or []) for jvm in jvms(directory)
            )
        )
        user.kill()
    user = start_user()
    address = user.stdout.readline().strip()
    user.kill()
    [orphan] = jvms(directory)

    broker = LocalBroker(directory)
    assert (broker.join(), broker.pid()) == (address, orphan.pid)
    topics(address, create=["kept"])
    os.kill(orphan.pid, signal.SIGKILL)
    wait_until(lambda: broker.address() is None)
    assert broker.join() == address
    assert topics(address) == ["kept"]


def test_a_copy_is_a_stranger_and_a_move_keeps_the_data(directory):
    original = LocalBroker(directory)
    topics(original.join(), create=["kept"])
    copy = LocalBroker(shutil.copytree(directory, directory.with_name("copy"), ignore=shutil.ignore_patterns("data")))
    assert copy.address() is None
    copy.leave()
    assert original.address()

    moved = LocalBroker(directory.rename(directory.with_name("moved")))
    with pytest.raises(Unavailable, match="moved or deleted"):
        original.join()
    assert topics(moved.join()) == ["kept"]
    assert not jvms(directory)


def test_a_broker_that_dies_at_start_names_its_log(directory):
    (directory / "data").mkdir(parents=True)
    with pytest.raises(Unavailable, match=r"stopped as it started.*meta\.properties") as failure:
        LocalBroker(directory).join()
    assert str(directory / "logs" / "server.log") in failure.value.way_out


def test_a_newer_layout_is_refused(directory):
    directory.mkdir()
    (directory / "format").write_text("2\n")
    with pytest.raises(Unavailable, match="format 2"):
        LocalBroker(directory).join()
