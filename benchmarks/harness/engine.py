"""An engine's processes, watched from outside."""

import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import psutil

_IDLE_SECONDS, _SILENT_SECONDS = 120, 900


def peak_rss(pid: int | None = None) -> int:
    """The kernel's high-water mark on Linux; elsewhere, what the process has now."""
    process = psutil.Process(pid)
    status = Path(f"/proc/{process.pid}/status")
    found = re.search(r"VmHWM:\s+(\d+) kB", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 if found else process.memory_info().rss


def cpu_seconds(process: psutil.Process) -> float:
    """User and system, over all its threads and the children that it has waited for."""
    return sum(process.cpu_times()[:4])


class Engine:
    def __init__(self, processes: Sequence[psutil.Popen], log: Path) -> None:
        self.processes = processes
        self.started = time.monotonic()
        # What was spent on it before these processes started.
        self.earlier_cpu = 0.0
        # Whether it may write a keyed row again unchanged, which leaves the target as it was.
        self.may_repeat = True
        self._log = log
        self._family, self._listed_at = list(processes), self.started

    def cpu(self) -> float:
        return self.earlier_cpu + self._total(cpu_seconds)

    def peak_rss(self) -> int:
        return self._total(lambda process: peak_rss(process.pid))

    def open_files(self) -> int:
        return self._total(psutil.Process.num_fds)

    def check(self) -> None:
        for process in self.processes:
            if process.poll() is not None:
                self.fail(f"exited with status {process.returncode}")

    def check_progress(self, since: float, cpu: float, due: str) -> None:
        """Given the time and CPU of its last output, fails if it has been idle for long, or silent for longer."""
        self.check()
        quiet = time.monotonic() - since
        if quiet > _SILENT_SECONDS or (quiet > _IDLE_SECONDS and self.cpu() - cpu < quiet / 10):
            self.fail(f"stalled, {due}")

    def fail(self, what: str) -> NoReturn:
        lines = self._log.read_text(errors="replace").splitlines()
        sys.exit("\n".join([f"The engine {what}. Its last output:", *lines[-60:]]))

    def _total(self, figure: Callable[[psutil.Process], float]) -> float:
        # Looking for children reads every process of the machine, which is too costly to do at each commit.
        if time.monotonic() - self._listed_at > 1:
            self._family, self._listed_at = _with_descendants(self.processes), time.monotonic()
        total = 0
        for process in self._family:
            with suppress(psutil.NoSuchProcess):
                total += figure(process)
        return total


def _with_descendants(processes: Sequence[psutil.Process]) -> list[psutil.Process]:
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process, *process.children(recursive=True)]
    return found


@contextmanager
def running(
    commands: Sequence[Sequence[str | Path]], folder: Path, env: Mapping[str, str] | None = None
) -> Iterator[Engine]:
    log = folder / "engine.log"
    with log.open("ab") as output:
        processes = [
            psutil.Popen(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            for command in commands
        ]
    try:
        yield Engine(processes, log)
    finally:
        for process in _with_descendants(processes):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in processes:
            process.wait()
