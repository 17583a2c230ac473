"""What glibc's allocator does with freed memory, on which a CPU's speed and peak depend. Elsewhere, nothing."""

import ctypes
import platform
import time

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # of mallopt(3)
_SECONDS_BETWEEN_RELEASES = 5
_released = time.monotonic()


def keep_freed_memory() -> None:
    """From now on. Otherwise a step's memory goes back to the system, and the next step faults it in again."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, -1)


def release_gaps() -> None:
    """Now and then. Small results that are kept between passes leave gaps that the next pass's tensors do not fit."""
    global _released
    if _GLIBC and time.monotonic() - _released > _SECONDS_BETWEEN_RELEASES:
        _GLIBC.malloc_trim(0)
        _released = time.monotonic()
