"""A broker that wants TLS, a user, and the ACLs that the manual lists."""

import re
import subprocess
from pathlib import Path

import pytest
from aiokafka import TopicPartition

from stream_service import Settings, WeirError, Worker, Workspace
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.connection import Connection
from tests.support.kafka import Kafka, internal_topic
from tests.support.secure_kafka import PASSWORD, allow, secure_kafka
from tests.support.serve import WEIR, environment
from tests.support.waiting import until

pytestmark = pytest.mark.broker

TLS = "security.protocol=SSL\nssl.truststore.type=PEM\nssl.truststore.location=ca.pem\n"
SCRAM = f"""security.protocol=SASL_SSL
ssl.truststore.location=ca.pem
session.timeout.ms=45000
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\
    username="weir" password='{PASSWORD}';
"""
PLAIN = f"""security.protocol=sasl_ssl
ssl.ca.location=ca.pem
sasl.mechanisms=PLAIN
sasl.username=weir
sasl.password={PASSWORD}
"""
JOIN = """
CREATE STREAM orders (id INT PRIMARY KEY, customer INT);
CREATE STREAM customers (id INT PRIMARY KEY, name VARCHAR);
CREATE STREAM named (PRIMARY KEY (id)) AS SELECT o.id, name FROM orders o LEFT JOIN customers c ON customer = c.id
"""


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with secure_kafka(tmp_path_factory.mktemp("secure")) as broker:
        yield broker


@pytest.fixture
async def broker(started):
    async def answers():
        assert started.process.poll() is None, (started.folder / "log").read_text()
        try:
            async with Connection(started.admin).client() as client:
                return bool(client.cluster.brokers())
        except WeirError:
            return False

    await until(answers, every=0.2)
    return started


@pytest.fixture
def configured(broker, tmp_path):
    def settings(text, listener="sasl"):
        (broker.folder / "client.properties").write_text(text)
        return Settings(tmp_path, kafka=getattr(broker, listener), kafka_config=broker.folder / "client.properties")

    return settings


async def grant_what_the_manual_lists(broker):
    manual = (Path(__file__).parents[3] / "docs" / "security.md").read_text()
    names = {"prefix": ["weir.*"], "only reads": ["customers"], "other": ["orders", "named"]}
    rows = re.findall(r"^\| (Topic|Group|TransactionalId) \| (.+) \| (.+) \|$", manual, re.MULTILINE)
    for resource, which, operations in rows:
        for name in next(own for word, own in names.items() if word in which.lower()):
            await allow(broker.admin, resource, name, operations.split(", "))


async def test_a_join_lives_its_whole_life_with_only_the_documented_acls(broker, configured):
    await grant_what_the_manual_lists(broker)
    settings = configured(SCRAM)
    async with Worker(settings), Workspace(settings, timeout=120) as weir:
        kafka = Kafka(weir, broker.admin)
        await kafka.create("customers")
        await kafka.produce("customers", [{"id": 1, "name": "first"}, b"oops"], key=b"1")
        await kafka.produce("customers", [{"id": 2, "name": "second"}], key=b"2")
        await weir.deploy(sql=JOIN)
        await weir.publish("orders", [{"id": 7, "customer": 1}, {"id": 8, "customer": 2}])
        await weir.wait()
        assert {key: row["name"] for key, row in (await kafka.current("named")).items()} == {"7": None, "8": "second"}
        assert (len(await weir.query("named")), (await weir.retry("named")).failed_again) == (2, 1)

        # As a shard does with what it has read from another.
        async with Cluster.open(Connection.find(settings)) as cluster:
            await cluster.purge({TopicPartition(await internal_topic(weir, "named", "exchange.join"), 0): 0})
        assert (await weir.status()).faults == []
        with pytest.raises(WeirError, match="denies access to the topic payroll"):
            await weir.deploy(sql="CREATE STREAM payroll (n INT)")
        await weir.delete("named")
        for name in ("named", "orders", "customers"):
            await weir.drop(name)
        assert {topic for topic in await kafka.topics() if not topic.startswith("__")} == {"customers"}
    assert not any(PASSWORD.encode() in file.read_bytes() for file in settings.home.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    ("text", "listener"),
    [
        (PLAIN, "sasl"),
        (f"{TLS}ssl.keystore.location=locked.pem\nssl.key.password={PASSWORD}", "mutual"),
        (f"{TLS}ssl.certificate.location=client.pem\nssl.key.location=client.pem", "mutual"),
    ],
    ids=["plain", "java", "librdkafka"],
)
async def test_other_ways_in(configured, text, listener):
    async with Connection.find(configured(text, listener)).client() as client:
        assert len(client.cluster.brokers()) == 1


@pytest.mark.parametrize("command", ["serve", "status"])
async def test_a_wrong_password_is_named_and_never_shown(configured, command):
    settings = configured(SCRAM.replace(PASSWORD, "hunter22"))
    words = [command] if command == "serve" else [command, "--check"]
    ran = subprocess.run([*WEIR, *words], env=environment(settings), capture_output=True, text=True, timeout=120)
    assert (ran.returncode, "refuses the user name or the password" in ran.stderr) == (1, True)
    assert "hunter22" not in ran.stdout + ran.stderr


MISTAKES = {
    "refuses the user name or the password": (PLAIN.replace("weir", "other"), "sasl"),
    "doesn't offer this sasl.mechanism": (SCRAM.replace("512", "256"), "sasl"),
    "certificate that isn't trusted": (PLAIN.replace("ssl.ca.location=ca.pem", ""), "sasl"),
    "missing client certificate": (TLS, "mutual"),
    "another security.protocol": ("security.protocol=PLAINTEXT", "sasl"),
    "has no security.protocol": (PLAIN.split("\n", 1)[1], "sasl"),
    "Did you mean sasl.password": (PLAIN.replace("password", "pasword"), "sasl"),
    "lacks the mechanism, the user or the password": (PLAIN.replace("sasl.username=weir", ""), "sasl"),
    "Check ssl.key.password": (f"{TLS}ssl.keystore.location=locked.pem", "mutual"),
    "reads PEM files": (f"{TLS}ssl.truststore.password={PASSWORD}", "mutual"),
}


@pytest.mark.parametrize("cause", MISTAKES)
async def test_a_mistake_is_explained(configured, cause):
    with pytest.raises(WeirError, match=cause) as raised:
        async with Connection.find(configured(*MISTAKES[cause])).client():
            pass
    assert PASSWORD not in str(raised.value)
