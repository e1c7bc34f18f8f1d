"""The process that makes the calls. It reads them from stdin, and ends when that closes, as when its worker dies."""

from __future__ import annotations

import asyncio
import os
import pickle
import shutil
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import BinaryIO

from stream_service.runs.subprocess import LENGTH_BYTES
from transform_core.errors import WeirError

_NICENESS = 10


async def _answer(work: Callable[[], Awaitable[object]], answers: BinaryIO, ended: threading.Event) -> None:
    try:
        try:
            said = pickle.dumps((await work(), None))
        except WeirError as error:
            said = pickle.dumps((None, error))
        answers.write(len(said).to_bytes(LENGTH_BYTES) + said)
        answers.flush()
    except Exception:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    finally:
        ended.set()


def _serve(scratch: str) -> None:
    # Whatever a library prints mustn't land in the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    call, ended, patience = Future[None](), threading.Event(), 0.0
    with suppress(EOFError, pickle.UnpicklingError):
        while True:
            work, patience = pickle.load(sys.stdin.buffer)
            call = asyncio.run_coroutine_threadsafe(_answer(work, answers, ended := threading.Event()), loop)
    call.cancel()
    ended.wait(patience)
    shutil.rmtree(scratch, ignore_errors=True)
    # A query's thread can't be cancelled, and an ordinary exit would wait for it.
    os._exit(0)


if __name__ == "__main__":
    os.nice(_NICENESS)
    _serve(sys.argv[1])
