"""A broker with an authorizer, and listeners for SASL over TLS, for mutual TLS, and for its own admin."""

from contextlib import contextmanager
from types import SimpleNamespace

import trustme
from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.admin import CreateAclsRequest
from cryptography.hazmat.primitives import serialization

from tests.support.brokers import LOCAL, free_ports, start_node

PASSWORD = "tr0ub4dor-and-3"
_RESOURCES = {"Topic": 2, "Group": 3, "TransactionalId": 5}
_OPERATIONS = {
    "Read": 3,
    "Write": 4,
    "Create": 5,
    "Delete": 6,
    "Describe": 8,
    "DescribeConfigs": 10,
    "AlterConfigs": 11,
}
_LITERAL, _PREFIXED, _ALLOW = 3, 4, 3


@contextmanager
def secure_kafka(folder):
    """Gives the listeners' addresses. The folder gets ca.pem, client.pem and, with PASSWORD, locked.pem."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    client = authority.issue_cert("weir", common_name="weir")
    client.private_key_and_cert_chain_pem.write_to_path(folder / "client.pem")
    _write_pkcs8(client, folder / "locked.pem", serialization.BestAvailableEncryption(PASSWORD.encode()))
    _write_pkcs8(authority.issue_cert("127.0.0.1"), folder / "broker.pem", serialization.NoEncryption())
    names = ("ADMIN", "SASL", "MUTUAL", "CONTROLLER")
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    listeners = [f"{name}://127.0.0.1:{port}" for name, port in ports.items()]
    modules = "org.apache.kafka.common.security"
    (folder / "server.properties").write_text(
        f"""{(LOCAL / "server.properties").read_text()}
log.dirs=data
listeners={",".join(listeners)}
advertised.listeners={",".join(listeners[:-1])}
controller.quorum.voters=1@127.0.0.1:{ports["CONTROLLER"]}
inter.broker.listener.name=ADMIN
listener.security.protocol.map=ADMIN:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL:SASL_SSL,MUTUAL:SSL
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
ssl.keystore.type=PEM
ssl.keystore.location=broker.pem
ssl.truststore.type=PEM
ssl.truststore.location=ca.pem
listener.name.mutual.ssl.client.auth=required
sasl.enabled.mechanisms=SCRAM-SHA-512,PLAIN
listener.name.sasl.scram-sha-512.sasl.jaas.config={modules}.scram.ScramLoginModule required;
listener.name.sasl.plain.sasl.jaas.config={modules}.plain.PlainLoginModule required user_weir="{PASSWORD}";
"""
    )
    broker = start_node(folder, format_options=[f"--add-scram=SCRAM-SHA-512=[name=weir,password={PASSWORD}]"])
    try:
        addresses = {name.lower(): f"127.0.0.1:{port}" for name, port in ports.items()}
        yield SimpleNamespace(folder=folder, process=broker, **addresses)
    finally:
        broker.kill()
        broker.wait()


async def allow(address, resource, name, operations):
    """For the user weir. A name that ends in * is a prefix."""
    client = AIOKafkaClient(bootstrap_servers=address)
    await client.bootstrap()
    pattern = _PREFIXED if name.endswith("*") else _LITERAL
    for operation in operations:
        acl = (_RESOURCES[resource], name.rstrip("*"), pattern, "User:weir", "*", _OPERATIONS[operation], _ALLOW)
        response = await client.send(client.get_random_node(), CreateAclsRequest(*acl))
        assert response.creation_responses[0][0] == 0, response
    await client.close()


def _write_pkcs8(certificate, path, encryption):
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    encoded = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)
    path.write_bytes(encoded + certificate.cert_chain_pems[0].bytes())
