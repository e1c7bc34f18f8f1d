"""What becomes of each old channel that had state."""

from __future__ import annotations

from collections.abc import Mapping

from stream_service.planner.channels import MATERIALIZE, OLD_MATERIALIZE, exchange_channel
from stream_service.planner.plan import Plan
from stream_service.runtime.migration.candidates import OPERATOR, CandidatesConverter
from stream_service.runtime.migration.converter import Converter
from stream_service.runtime.migration.join import JOIN, JoinConverter
from stream_service.runtime.migration.join_rows import JoinRows
from stream_service.runtime.migration.sources import CandidatesFeeder, EventTimeConverter, JoinFeeder, TargetFeeder


def converters_for(plan: Plan, partitions: Mapping[str, int], numbers: Mapping[str, int]) -> dict[str, Converter]:
    """By old channel, given the new channels' partition counts and the operators' numbers."""
    rows = JoinRows(plan.compiled) if plan.compiled.joins else None
    converters: dict[str, Converter] = {}
    for node in plan.sources:
        stream, source_number = node.stream, plan.compiled.transform.sources.index(node.stream)
        if node.timed:
            converters[node.id] = EventTimeConverter(stream, numbers)
        elif stream.key and rows:
            converters[node.id] = JoinFeeder(stream, source_number, numbers, rows)
        elif stream.key:
            feeder = CandidatesFeeder if MATERIALIZE in partitions else TargetFeeder
            converters[node.id] = feeder(stream, source_number, numbers)
    if rows:
        converters[JOIN] = JoinConverter(rows, numbers[JOIN], partitions[exchange_channel(JOIN)])
    if MATERIALIZE in partitions:
        converters[OLD_MATERIALIZE] = CandidatesConverter(numbers[OPERATOR], is_joined=rows is not None)
    return converters
