"""What a process of our own sets up first: its standard streams, and its memory allocator."""

import atexit
import ctypes
import gc
import io
import os
import platform
import sys
from typing import Any, TextIO


def fill_closed_descriptors() -> None:
    """Point closed standard streams at the null device.

    Otherwise the next file to be opened would take the number, and get all that is printed.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def protect_standard_streams() -> None:
    """Replace the standard streams, in a process of our own.

    Losing a message then stops nothing, and losing a result says so.
    """
    fill_closed_descriptors()
    sys.stdout = _as_text(_StandardOutput(1, "w", closefd=False), like=sys.stdout)
    sys.stderr = _as_text(_StandardError(2, "w", closefd=False), like=sys.stderr)


class _StandardError(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


class _StandardOutput(io.FileIO):
    _has_failed = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self._has_failed else super().write(data)
        except OSError as error:
            self._has_failed = True  # Python tries again when it exits.
            error.filename = "standard output"
            raise


def _as_text(file: io.FileIO, like: TextIO | None) -> TextIO:
    encoding, errors = (like.encoding, like.errors) if like else ("utf-8", "backslashreplace")
    return io.TextIOWrapper(io.BufferedWriter(file), encoding, errors, line_buffering=True)


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_LARGEST_REUSED_BLOCK = 32 << 20  # the most that glibc allows
_KEPT_FREE = 64 << 20
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def tune_collector() -> None:
    """Have the garbage collector run seldom, in a process of our own.

    It would spend a fifth of a short command on the objects of imported modules: while they load,
    and again at exit.
    """
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def reuse_freed_memory() -> None:
    """Tune the allocator of a process of our own that decodes whole records.

    Those are megabytes long and short-lived. By default glibc hands each one's memory back to the
    kernel, and takes it again for the next with a fault for every page. That adds half to the time
    of `validate`. Builds, loaders and the cache gain nothing from this.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE)
