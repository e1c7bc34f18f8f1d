"""Has the process keep freed memory for the next batch."""

import ctypes
import platform

from transform_core.limits import MIB

# Options of `mallopt`.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """glibc would give each batch's buffers back to the kernel, and then fault every page in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        # The most that glibc would raise them to by itself.
        libc.mallopt(_MMAP_THRESHOLD, 32 * MIB)
        libc.mallopt(_TRIM_THRESHOLD, 64 * MIB)
