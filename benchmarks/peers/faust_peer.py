"""A workload as a Faust agent, at least once: its exactly-once mode sends outside the transaction. It has no joins."""

import sys

import faust
from statements import STATELESS, changed_phones

workload, address, run, source, partitions = sys.argv[1:]
app = faust.App(
    run, broker=f"kafka://{address}", topic_partitions=int(partitions), web_enabled=False, topic_disable_leader=True
)
target = app.topic(f"{run}_out", key_serializer="raw")
known = None if workload in STATELESS else app.Table("phones", default=dict, key_type=bytes)


@app.agent(app.topic(f"{run}_{source}", key_serializer="raw"))
async def reshape(stream: faust.Stream) -> None:
    async for key, value in stream.items():
        if known is None:
            for row in STATELESS[workload](value):
                await target.send(value=row)
        else:
            known[key.decode()], changes = changed_phones(value, known[key.decode()])
            for phone_id, row in changes:
                await target.send(key=phone_id, value=row)


faust.Worker(app, loglevel="warning").execute_from_commandline()
