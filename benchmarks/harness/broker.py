"""A broker of the benchmark's own."""

import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from stream_service.kafka.local import LocalBroker


class Broker(NamedTuple):
    address: str
    process: psutil.Process


@contextmanager
def local_kafka() -> Iterator[Broker]:
    """In a temporary folder (under TMPDIR), gone afterwards."""
    # Unwind on SIGTERM too, or the broker and the engine would outlive us.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))
    with tempfile.TemporaryDirectory(prefix="weir-benchmark-") as folder:
        broker = LocalBroker(Path(folder))
        try:
            yield Broker(broker.join(), psutil.Process(broker.pid()))
        finally:
            broker.leave()
