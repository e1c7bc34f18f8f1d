"""Shares one broker among the workers of a workspace.

Its folder holds:

    format        the version of this layout
    lock          held by whoever is joining or leaving
    users/        a file for each user, locked for as long as that user lives
    broker.json   the last port, and the pid of a broker that has answered and not been told to stop
    data/ logs/   Kafka's own
"""

from __future__ import annotations

import os
import uuid
from pathlib import Path

import msgspec
import psutil
from filelock import FileLock, Timeout

from stream_service.kafka.local import processes
from stream_service.kafka.local.jars import Progress
from stream_service.kafka.local.launch import launch
from stream_service.kafka.local.ports import HOST
from transform_core.errors import Unavailable

_FORMAT = "1"


class _Record(msgspec.Struct, frozen=True):
    directory: str
    port: int | None = None
    pid: int | None = None


class LocalBroker:
    """One user of the broker in `directory`. `on_download` gets the bytes done and the bytes in all."""

    def __init__(self, directory: Path, on_download: Progress | None = None) -> None:
        self._directory = directory.resolve()
        self._on_download = on_download
        # The kernel drops a dead process's locks, so neither a zombie nor a reused pid passes for a user.
        self._user_file = self._directory / "users" / uuid.uuid4().hex
        self._user = FileLock(self._user_file, thread_local=False)

    def address(self) -> str | None:
        """Where the broker listens, if it is running. Starts nothing and creates nothing."""
        record = self._read()
        return f"{HOST}:{record.port}" if self._process(record) else None

    def pid(self) -> int | None:
        process = self._process(self._read())
        return process.pid if process else None

    def join(self) -> str:
        """Registers this user, starts the broker if it is down, and returns its address. Safe to repeat."""
        if self._user.is_locked and not self._user_file.exists():
            # Starting again would put an empty Kafka in the place of the one that had the data.
            raise Unavailable(
                f"{self._directory} was moved or deleted while Kafka was using it.",
                "Start Weir again, with WEIR_HOME naming the workspace.",
            )
        # A worker repeats this every few seconds, and frozen with the lock, would keep the others out.
        if self._user.is_locked and (address := self.address()):
            return address
        try:
            self._check_format()
            self._user_file.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(self._directory / "lock"):
                if not (self._directory / "format").exists():
                    self._write("format", f"{_FORMAT}\n".encode())
                address = self.address() or self._start()
                if not self._user.is_locked:
                    self._user.acquire()
                return address
        except OSError as error:
            raise Unavailable(
                f"The local Kafka can't use {self._directory}: {error.strerror}.",
                "Set WEIR_HOME to a folder that you can write to.",
            ) from error

    def leave(self) -> None:
        """Withdraws this user, and stops the broker unless another is alive."""
        if not self._user_file.parent.is_dir():
            if self._user.is_locked:
                self._user.release()
                processes.kill_strays(self._directory)
            return
        with FileLock(self._directory / "lock"):
            self._user.release()
            if self._has_users():
                return
            record = self._read()
            if process := self._process(record):
                # Forget it first: if we are killed now, nobody may join a broker that is on its way down.
                self._save(record.port, None)
                processes.stop(process)
            processes.kill_strays(self._directory)

    def _start(self) -> str:
        processes.kill_strays(self._directory)
        try:
            pid, port = launch(self._directory, self._read().port, self._on_download)
            self._save(port, pid)
        except BaseException:
            processes.kill_strays(self._directory)
            raise
        return f"{HOST}:{port}"

    def _has_users(self) -> bool:
        for file in self._user_file.parent.iterdir():
            try:
                with FileLock(file, blocking=False):
                    pass
            except Timeout:
                return True
            file.unlink(missing_ok=True)
        return False

    def _process(self, record: _Record) -> psutil.Process | None:
        return processes.marked(record.pid, self._directory) if record.pid else None

    def _check_format(self) -> None:
        file = self._directory / "format"
        if file.is_file() and (found := file.read_text(errors="replace").strip()) != _FORMAT:
            raise Unavailable(
                f"{self._directory} has format {found}, and this version of Weir knows only format {_FORMAT}.",
                "Upgrade Weir, or set WEIR_HOME to another folder.",
            )

    def _read(self) -> _Record:
        self._check_format()
        blank = _Record(str(self._directory))
        try:
            record = msgspec.json.decode((self._directory / "broker.json").read_bytes(), type=_Record)
        except (OSError, msgspec.DecodeError):
            return blank
        # A copy mustn't inherit the port, or the original's clients could end up writing to it.
        return record if record.directory == blank.directory else blank

    def _save(self, port: int | None, pid: int | None) -> None:
        self._write("broker.json", msgspec.json.encode(_Record(str(self._directory), port, pid)))

    def _write(self, name: str, content: bytes) -> None:
        partial = self._directory / f"{name}.partial"
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._directory / name)
