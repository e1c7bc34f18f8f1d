"""Kafka nodes with settings of a test's own, and Kafka's own command-line tools."""

import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from stream_service.kafka import local
from stream_service.kafka.local import jars
from stream_service.kafka.local.java import find_java

LOCAL = Path(local.__file__).parent


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def java(*words):
    classpath = jars.classpath(jars.read_pins(LOCAL / "kafka.pins"), None)
    return [find_java(), "-Xmx384m", "-XX:TieredStopAtLevel=1", "-cp", classpath, *words]


def kafka_configs(*words):
    """`kafka-configs.sh`."""
    ran = subprocess.run(java("kafka.admin.ConfigCommand", *words), capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def start_node(folder, format_options=()):
    """From the folder's server.properties, with its data in `data`."""
    if not (folder / "data").exists():
        tool = [
            "kafka.tools.StorageTool",
            "format",
            "--cluster-id=c2VjdXJlLWthZmthLXRlcw",
            "--config=server.properties",
        ]
        subprocess.run(java(*tool, *format_options), cwd=folder, check=True, capture_output=True)
    with (folder / "log").open("a") as log:
        return subprocess.Popen(java("kafka.Kafka", "server.properties"), cwd=folder, stdout=log, stderr=log)


class ThreeBrokers:
    """A cluster with Kafka's own defaults: topics created on demand, one replica, and seven days' retention."""

    def __init__(self, folder):
        ports = free_ports(6)
        self.addresses = {node: f"127.0.0.1:{ports[node]}" for node in range(3)}
        self.address = ",".join(self.addresses.values())
        self._folders = {node: folder / str(node) for node in range(3)}
        for node, own in self._folders.items():
            own.mkdir()
            (own / "server.properties").write_text(
                f"""process.roles=broker,controller
node.id={node}
log.dirs=data
controller.listener.names=CONTROLLER
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
listeners=PLAINTEXT://{self.addresses[node]},CONTROLLER://127.0.0.1:{ports[3 + node]}
controller.quorum.voters={",".join(f"{other}@127.0.0.1:{ports[3 + other]}" for other in range(3))}
# Three nodes share one small machine.
log.cleaner.dedupe.buffer.size=8388608
offsets.topic.num.partitions=6
transaction.state.log.num.partitions=6
"""
            )
        with ThreadPoolExecutor() as threads:
            self._nodes = dict(enumerate(threads.map(start_node, self._folders.values())))

    @contextmanager
    def frozen(self, node):
        self._nodes[node].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._nodes[node].send_signal(signal.SIGCONT)

    def kill(self, node):
        self._nodes[node].kill()
        self._nodes[node].wait()

    def start(self, node):
        self._nodes[node] = start_node(self._folders[node])

    def close(self):
        for node in self._nodes:
            self.kill(node)
