"""Moves the old tasks' state and unread records to the new topics, so that it can be cut short anywhere."""

from __future__ import annotations

import asyncio
import dataclasses
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

from aiokafka.structs import TopicPartition
from msgspec.structs import replace

from stream_service.catalog.models import Deployment
from stream_service.kafka.cluster import Cluster
from stream_service.kafka.pack import RecordBatch, pack
from stream_service.kafka.reader import read_range
from stream_service.kafka.records import Records, Send, TopicLimits
from stream_service.kafka.writer import Writer
from stream_service.operators.protocol import Changes, Watermark
from stream_service.planner.channels import CHANGELOG, source_channel
from stream_service.runtime.changelog import changelog_batches
from stream_service.runtime.exchange import to_records
from stream_service.runtime.host import Host
from stream_service.runtime.migration.converter import Converted, Converter, ExchangeConverter
from stream_service.runtime.migration.join import JOIN, JoinConverter, bookmark_in
from stream_service.runtime.positions import Position, commit_positions, read_positions
from stream_service.runtime.stop_conditions import out_of_range
from stream_service.runtime.tasks import Task
from stream_service.state.stores import RocksStore, Store, Writes
from transform_core.errors import StateLost

# In the transform's local folder: one old task's state at a time.
SCRATCH = "migration"


@dataclasses.dataclass(frozen=True)
class Transfer:
    """Entries may be written twice. Records may not, so the old task's position moves on with them.

    A task's state is done once the position of the task that takes its place counts the rows held.
    """

    host: Host
    cluster: Cluster
    writer: Writer
    old: Deployment
    new: Deployment

    async def run(self, converters: Mapping[str, Converter], positions: Mapping[Task, Position]) -> None:
        """`converters` are by old channel, and `positions` by old task."""
        host, folder = self.host, self.host.state_folder / SCRATCH
        heirs = {
            task: TopicPartition(self.new.topic(converters[task.channel].channel), task.input.partition)
            for task in positions
        }
        inherited = await read_positions(self.cluster, self.new, list(heirs.values()), stable=True)
        with ExitStack() as stack:
            opening = host.thread.submit(RocksStore, folder, host.resources.state_bytes)
            # Not awaited, so that no cancellation can skip them.
            stack.callback(host.thread.submit, shutil.rmtree, folder, ignore_errors=True)
            stack.callback(host.thread.submit, lambda: None if opening.exception() else opening.result().close())
            store = await asyncio.shield(asyncio.wrap_future(opening))
            for task, position in positions.items():
                converter = converters[task.channel]
                end = await self._end_of(task, position) if isinstance(converter, ExchangeConverter) else None
                if converter.operator not in inherited.get(heirs[task], Position()).held:
                    await self._restore(task, position, store)
                    position = await self._move_state(task, heirs[task], position, converter, store)
                if isinstance(converter, ExchangeConverter) and end:
                    await self._move_records(task, position, end, converter)
        if JOIN in converters:
            await self._announce_watermarks(converters[JOIN].channel, positions)

    async def _end_of(self, task: Task, position: Position) -> int:
        """Of an internal topic, which must still have all that is unread."""
        earliest, end = await self._offsets(task.input)
        if not earliest <= position.offset <= end:
            raise await out_of_range(self.cluster, self.old, task, position.offset)
        return end

    async def _restore(self, task: Task, position: Position, store: RocksStore) -> None:
        def replay(records: Records) -> None:
            entries = zip(records.keys.to_pylist(), records.values.to_pylist(), strict=True)
            store.write({key: value for key, value in entries if key})

        partition = TopicPartition(self.old.old_changelog(task.channel), task.input.partition)
        earliest, end = await self._offsets(partition)
        # Compaction leaves a topic's first offset where it is.
        if earliest or end < position.changelog_end:
            raise StateLost(f"state is missing from the topic {partition.topic}, partition {partition.partition}.")
        await self.host.off_loop(store.clear)
        async for records in read_range(self.cluster, partition, 0, end):
            await self.host.off_loop(replay, records)

    async def _move_state(
        self, task: Task, heir: TopicPartition, position: Position, converter: Converter, store: Store
    ) -> Position:
        """Gives the old task's position after that."""

        def packed(converted: Iterator[Converted]) -> tuple[list[RecordBatch], int] | None:
            return next(((self._entries(writes), count) for writes, count in converted), None)

        held, converted = 0, converter.convert_state(store, task.input.partition, position)
        while batch := await self.host.off_loop(packed, converted):
            await self.writer.send(batch[0])
            await self.writer.commit()
            held += batch[1]

        inherited = replace(position, held={converter.operator: held}, changelog_end=0)
        if isinstance(converter, ExchangeConverter):
            # A backlog may be in any partition. The first shard finds out which.
            inherited = replace(inherited, offset=0, unfinished=isinstance(converter, JoinConverter))
        if isinstance(converter, JoinConverter):
            position = await self._send_backlog(task, position, converter, store)
        # A source's task is its own heir.
        await commit_positions(self.writer, self.old, {task.input: position} | {heir: inherited})
        return position

    async def _send_backlog(self, task: Task, position: Position, converter: JoinConverter, store: Store) -> Position:
        """Gives the position after the batch that the task was in the middle of, if it was."""
        bookmark = await self.host.off_loop(bookmark_in, store)
        if bookmark is None or position.offset >= bookmark.end:
            return position
        batch = [records async for records in read_range(self.cluster, task.input, position.offset, bookmark.end)]
        await self.writer.send(
            await self.host.off_loop(lambda: self._entries(converter.convert_batch(bookmark, batch)))
        )
        return replace(position, offset=bookmark.end)

    async def _move_records(self, task: Task, position: Position, end: int, converter: ExchangeConverter) -> None:
        def packed(records: Records) -> list[RecordBatch]:
            return self._records(converter.convert_records(records))

        async for records in read_range(self.cluster, task.input, position.offset, end):
            await self.writer.send(await self.host.off_loop(packed, records))
            await commit_positions(self.writer, self.old, {task.input: replace(position, offset=records.end)})

    async def _announce_watermarks(self, channel: str, positions: Mapping[Task, Position]) -> None:
        """A shard would too, but meanwhile the windows that they close would count for no lag."""
        sources = list(map(source_channel, self.old.transform.sources))
        watermarks = tuple(
            Watermark(sources.index(task.channel), task.input.partition, position.watermark)
            for task, position in positions.items()
            if position.watermark is not None
        )
        changes = dataclasses.replace(Changes.no_keyed_rows(), watermarks=watermarks)
        await self.writer.send(self._records(to_records(channel, changes, range(self.new.partitions[channel]))))
        await self.writer.commit()

    async def _offsets(self, partition: TopicPartition) -> tuple[int, int]:
        """Its earliest, and its end. All its writers are fenced, so a committed read gets there."""
        earliest, ends = await self.cluster.earliest([partition]), await self.cluster.written_ends([partition])
        return earliest[partition], ends[partition]

    def _entries(self, writes: Writes) -> list[RecordBatch]:
        return list(changelog_batches(self.new.topic(CHANGELOG), writes)) if writes else []

    def _records(self, send: Send) -> list[RecordBatch]:
        return list(pack(self.new.topic(send.channel), send, TopicLimits().record_bytes))
