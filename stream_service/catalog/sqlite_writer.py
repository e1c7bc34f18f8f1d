"""Writes to a SQLite file from a small process of its own.

SQLite has one write lock, and nothing takes it from a process that is frozen while it holds it. So a worker or a
command hands a whole transaction to this process, which finishes it whatever becomes of its parent.
"""

from __future__ import annotations

import pickle
import sqlite3
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

# SQL, and its parameters.
Statement = tuple[str, Sequence[object]]

LOCK_SECONDS = 30


class SqliteWriter:
    """The process starts with the first write, and ends when its input closes."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._process: subprocess.Popen[bytes] | None = None
        self._in_use = threading.Lock()

    def write(self, statements: Sequence[Statement]) -> bool:
        """As `Database.write`."""
        with self._in_use:
            process = self._running()
            assert process.stdin and process.stdout
            try:
                process.stdin.write(pickle.dumps(statements))
                process.stdin.flush()
                outcome: bool | sqlite3.Error = pickle.load(process.stdout)
            except BaseException as error:
                # Its answer mustn't pass for that of the next write.
                self._stop()
                if isinstance(error, OSError | EOFError):
                    raise sqlite3.OperationalError("the process that writes to it has ended") from None
                raise
        if isinstance(outcome, sqlite3.Error):
            raise outcome
        return outcome

    def close(self) -> None:
        with self._in_use:
            self._stop()

    def _running(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            self._stop()
            # It imports nothing of Weir's, so it starts at once. Its own session keeps Ctrl-Z away from it.
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__, self._path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        return self._process

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            # Leaving it closes its pipes, and waits.
            with suppress(BrokenPipeError), process:
                pass


def _connect(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=LOCK_SECONDS)
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            # In this mode readers hold no writer up. SQLite doesn't always wait for the lock to change to it.
            connection.execute("PRAGMA journal_mode = WAL")
            return connection
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _apply(connection: sqlite3.Connection, statements: Sequence[Statement]) -> bool:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if not connection.execute(*statements[0]).rowcount:
            return False
        for statement in statements[1:]:
            connection.execute(*statement)
    return True


def _serve(path: str) -> None:
    connection = None
    with suppress(EOFError, pickle.UnpicklingError):
        while statements := pickle.load(sys.stdin.buffer):
            try:
                connection = connection or _connect(path)
                outcome: bool | sqlite3.Error = _apply(connection, statements)
            except sqlite3.Error as error:
                outcome = error
            sys.stdout.buffer.write(pickle.dumps(outcome))
            sys.stdout.buffer.flush()
    if connection:
        connection.close()


if __name__ == "__main__":
    _serve(sys.argv[1])
