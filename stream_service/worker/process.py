"""What a worker changes in its own process."""

import ctypes
import platform
import resource
from contextlib import suppress

from transform_core.limits import MIB

# Options of `mallopt`.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
# macOS says that there is no limit, and refuses more than this.
_MOST_OPEN_FILES = 10_240


def keep_freed_memory() -> None:
    """glibc would give each batch's buffers back to the kernel, and then fault every page in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        # The most that glibc would raise them to by itself.
        libc.mallopt(_MMAP_THRESHOLD, 32 * MIB)
        libc.mallopt(_TRIM_THRESHOLD, 64 * MIB)


def raise_open_files_limit() -> None:
    """The usual 1,024 is only a default, and each transform takes some sockets and files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else hard
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
