"""Reading ranges of a local file that may be cut short, or lie on a full disk, at any moment.

Touching a memory map of such a file kills the process with SIGBUS, so the kernel does all copying.
A `pread` for each range is too slow for many short ones. Those are copied out of a map by one call
of Linux's, which just ends early at a page that it can't get.
"""

import ctypes
import mmap
import os
import resource
import weakref
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.system.failures import raise_if_exhausted
from dsbuild.system.forks import cached_property

Ranges: TypeAlias = NDArray[np.int64]
"""A row for each range of bytes, with its start and its size, like C's array of `iovec`."""

_FEW_RANGES, _LONG_RANGE_BYTES = 8, 40 << 10
_RANGES_IN_A_CALL = 1024  # IOV_MAX
_LIBC, _Long = ctypes.CDLL(None), ctypes.c_long
_LIBC.mmap.restype = _Long

_MAX_OPEN = min(4096, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4) or 1
_opened = deque[weakref.ref["SharedFile"]]()


class SharedFile:
    """A file that should have `size` bytes. It can be pickled, forked, and shared by threads."""

    def __init__(self, path: Path, size: int) -> None:
        self._path, self._size = path, size
        self._file: _OpenFile | None = None
        self._is_on_disk = True
        """Whether the last ranges had to be fetched, instead of being in the page cache."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_file": None}

    def read(self, *requests: tuple[Ranges, NDArray[np.uint8]]) -> Iterator[int]:
        """Fill each flat array with its ranges, and yield the size of each piece that is done.

        It ends early if the file is missing or lacks a range. The first request should be the
        large one, since only that is read ahead.
        """
        try:
            file, blocks_read = self._file or self._open(), _blocks_read()
            for number, (ranges, out) in enumerate(requests):
                read = file.fetch if self._is_on_disk and not number else file.read
                yield from read(ranges, out)
            self._is_on_disk = _blocks_read() > blocks_read
        except (OSError, EOFError) as error:
            raise_if_exhausted(error)

    def close(self) -> None:
        """Let go of the file. The next read opens whichever has its name then."""
        self._file = None

    def _open(self) -> "_OpenFile":
        self._file = file = _OpenFile(self._path, self._size)
        _opened.append(weakref.ref(self))
        if len(_opened) > _MAX_OPEN and (oldest := _opened.popleft()()):
            oldest.close()
        return file


class _OpenFile:
    """It closes when nothing refers to it, and so never under a thread that is reading."""

    def __init__(self, path: Path, size: int) -> None:
        self._descriptor, self._size = os.open(path, os.O_RDONLY), size
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    def fetch(self, ranges: Ranges, out: NDArray[np.uint8]) -> Iterator[int]:
        """`read` from the disk, which is asked for all at once. A map would only add faults."""
        if hasattr(os, "posix_fadvise"):
            for start, size in ranges.tolist():
                os.posix_fadvise(self._descriptor, start, size, os.POSIX_FADV_WILLNEED)
        return self._pread(ranges, out.data)

    def read(self, ranges: Ranges, out: NDArray[np.uint8]) -> Iterator[int]:
        if len(ranges) > max(_FEW_RANGES, len(out) // _LONG_RANGE_BYTES) and self._address != -1:
            return self._copy(ranges, out)
        return self._pread(ranges, out.data)

    def _pread(self, ranges: Ranges, out: memoryview) -> Iterator[int]:
        for start, size in ranges.tolist():
            while size:  # One call reads at most 2 GB.
                if not (count := os.preadv(self._descriptor, [out[:size]], start)):
                    raise EOFError
                out, start, size = out[count:], start + count, size - count
                yield count

    def _copy(self, ranges: Ranges, out: NDArray[np.uint8]) -> Iterator[int]:
        for first in range(0, len(ranges), _RANGES_IN_A_CALL):
            some = ranges[first : first + _RANGES_IN_A_CALL]
            size, sources = int(some[:, 1].sum()), some + np.array([self._address, 0])
            target = (_Long * 2)(out.ctypes.data, size)
            vectors = sources.tobytes(), _Long(len(some)), target, _Long(1)
            if _LIBC.process_vm_writev(os.getpid(), *vectors, _Long(0)) == size:
                yield size
            else:  # A page is missing, or a sandbox forbids the call.
                yield from self._pread(some, out.data)
            out = out[size:]

    @cached_property
    def _address(self) -> int:
        """Where it is mapped, or else -1. Python's `mmap` would hold a second descriptor."""
        if not hasattr(_LIBC, "process_vm_writev"):
            return -1
        size, access = _Long(self._size), (mmap.PROT_READ, mmap.MAP_SHARED)
        address: int = _LIBC.mmap(None, size, *access, self._descriptor, _Long(0))
        if address != -1:
            weakref.finalize(self, _LIBC.munmap, _Long(address), size).atexit = False
        return address


def _blocks_read() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock
