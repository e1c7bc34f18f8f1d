"""Makes the broker really compact a topic, and looks at the batches that it leaves."""

from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.memory_records import MemoryRecords

from tests.support.waiting import until

FILLER = b"filler"
EAGER = {
    "cleanup.policy": "compact",
    "segment.ms": "100",
    "delete.retention.ms": "100",
    "min.cleanable.dirty.ratio": "0",
}


async def compact_until(kafka, name, condition):
    """Until the condition holds for the `batches` of its first partition."""
    async with kafka.admin() as admin:
        await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, kafka.topic(name), EAGER)])

    async def done():
        # Only a write closes a segment, and the cleaner leaves the open one alone.
        await kafka.produce(name, [None], key=FILLER)
        return condition(await batches(kafka, name))

    await until(done, every=0.3)


async def batches(kafka, name):
    """For each, whether it is a control batch, and its records' keys."""
    end, position, found = min((await kafka.ends(name)).items())[1], 0, []
    client = AIOKafkaClient(bootstrap_servers=kafka.address)
    await client.bootstrap()
    try:
        while position < end:
            request = FetchRequest(0, 1, 2**20, 0, [(kafka.topic(name), [(0, position, 2**20)])])
            response = await client.send(client.get_random_node(), request)
            fetched = MemoryRecords(response.topics[0][1][0][-1])
            while batch := fetched.next_batch():
                found.append((batch.is_control_batch, [record.key for record in batch]))
                position = batch.next_offset
    finally:
        await client.close()
    return found


def has_empty_control_batch(found):
    return (True, []) in found


def keys_in(found):
    return [key for is_control, keys in found if not is_control for key in keys if key != FILLER]
