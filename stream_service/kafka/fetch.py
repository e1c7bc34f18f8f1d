"""One fetch from one broker, and how a worker's readers of the same topic share those.

aiokafka's consumer builds two Python objects for each record, which costs more than evaluating it, and can't
get past the empty control batches that compaction leaves. So this sends its fetch requests itself.
"""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from aiokafka import errors
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.structs import TopicPartition

from stream_service.kafka.cluster import Cluster
from stream_service.kafka.connection import check, retrying
from stream_service.kafka.records import Records
from stream_service.kafka.unpack import Fetched, end_of
from transform_core.limits import MIB

FETCH_BYTES = 8 * MIB
_LEAST_FETCH_BYTES = MIB // 4
_READ_COMMITTED = 1
_RECENT_ANSWERS = 3


class OutOfRange(Exception):
    """The partition no longer has the reader's position."""

    def __init__(self, partition: TopicPartition) -> None:
        self.partition = partition


@dataclass(frozen=True, eq=False)
class Answer:
    """By partition, for those that the broker told of."""

    topic: str = ""
    parts: Mapping[int, Fetched] = field(default_factory=dict)
    # In milliseconds. Read after the fetch, the clock could be past records that came while this process was frozen.
    asked_at: int = 0
    # For those who share it, by what else they read with it.
    unpacked: dict[Hashable, Records] = field(default_factory=dict)

    @cached_property
    def has_records(self) -> bool:
        return any(part.data for part in self.parts.values())

    @cached_property
    def _ends(self) -> dict[int, int]:
        return {partition: end_of(self.topic, part) for partition, part in self.parts.items()}

    def continues(self, positions: Mapping[int, int]) -> bool:
        """Whether a reader at these positions misses nothing by taking it, and gets further."""
        leaves_no_gap = all(self.parts[partition].start <= position for partition, position in positions.items())
        return leaves_no_gap and any(position < self._ends[partition] for partition, position in positions.items())


async def fetch(
    cluster: Cluster,
    topic: str,
    positions: Mapping[int, int],
    wait_ms: int,
    limits: tuple[int, int],
    connection: int,
    check_topic: Callable[[], Awaitable[object]],
) -> Answer:
    """From partitions that have one leader, or else nothing. The first ones are served first.

    `limits` are in bytes: of the whole answer, and of one partition.
    """
    most_bytes, partition_bytes = limits

    async def attempt() -> Answer:
        leader, *others = {cluster.leader(TopicPartition(topic, partition)) for partition in positions}
        if others:
            return Answer()
        wanted = [(topic, [(partition, position, partition_bytes) for partition, position in positions.items()])]
        request, asked_at = FetchRequest(wait_ms, 1, most_bytes, _READ_COMMITTED, wanted), time.time_ns() // 1_000_000
        response = await cluster.client.send(leader, request, group=connection, held_seconds=wait_ms / 1000)
        check(getattr(response, "error_code", 0), topic)
        parts = {}
        # A broker tells a client that is over its quota of no partition, whatever is waiting.
        for partition, code, written_end, stable_end, _, aborted, *_, data in (
            p for _, own in response.topics for p in own
        ):
            if code:
                # Retrying a deleted topic would read its next namesake from this one's position.
                await check_topic()
            if code == errors.OffsetOutOfRangeError.errno:
                raise OutOfRange(TopicPartition(topic, partition))
            check(code, topic)
            parts[partition] = Fetched(positions[partition], data or b"", aborted or (), stable_end, written_end)
        return Answer(topic, parts, asked_at)

    return await retrying(cluster.client, attempt)


class SharedFetches:
    """A worker's. Readers that are level wait for one fetch, and one that is a little late takes a recent answer.

    A topic is known by its id. The readers share `budget_bytes` for their fetches.
    """

    def __init__(self, budget_bytes: int = FETCH_BYTES) -> None:
        self._budget_bytes = budget_bytes
        self._readers: defaultdict[str, set[Hashable]] = defaultdict(set)
        self._recent: dict[str, dict[frozenset[int], deque[Answer]]] = {}
        self._under_way: dict[Hashable, asyncio.Future[Answer]] = {}
        self._behind: set[Hashable] = set()

    def join(self, reader: Hashable, topic_id: str) -> None:
        self._readers[topic_id].add(reader)

    def leave(self, reader: Hashable, topic_id: str) -> None:
        self._readers[topic_id].discard(reader)
        self._behind.discard(reader)
        self._recent.pop(topic_id, None)

    def note(self, reader: Hashable, is_behind: bool) -> None:
        if is_behind:
            self._behind.add(reader)
        else:
            self._behind.discard(reader)

    def share_of(self, reader: Hashable) -> int:
        """In bytes. Those that are level need little, unless all of them find a backlog at once."""
        rivals = len(self._behind) if reader in self._behind else sum(map(len, self._readers.values()))
        return min(max(self._budget_bytes // max(rivals, 1), _LEAST_FETCH_BYTES), FETCH_BYTES)

    def is_shared(self, topic_id: str) -> bool:
        return len(self._readers[topic_id]) > 1

    def recent(self, topic_id: str, positions: Mapping[int, int]) -> Answer | None:
        answers = self._recent.get(topic_id, {}).get(frozenset(positions), ())
        return next((answer for answer in reversed(answers) if answer.continues(positions)), None)

    async def answer(
        self, topic_id: str, positions: Mapping[int, int], wait_ms: int, own_fetch: Callable[[], Awaitable[Answer]]
    ) -> Answer:
        if not self.is_shared(topic_id):
            return await own_fetch()
        key = (topic_id, wait_ms, frozenset(positions.items()))
        if other := self._under_way.get(key):
            return await asyncio.shield(other)
        if answer := self.recent(topic_id, positions):
            return answer
        outcome = self._under_way[key] = asyncio.get_running_loop().create_future()
        # If the fetch fails, the others ask for themselves.
        answer = Answer()
        try:
            answer = await own_fetch()
        finally:
            self._under_way.pop(key)
            outcome.set_result(answer)
        answers = self._recent.setdefault(topic_id, {}).setdefault(frozenset(positions), deque(maxlen=_RECENT_ANSWERS))
        if answer.has_records and answer.parts.keys() == positions.keys():
            answers.append(answer)
        else:
            answers.clear()
        return answer
