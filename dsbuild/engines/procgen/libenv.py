"""A ctypes binding to the C library in OpenAI's procgen 0.10.7 (gym3's `libenv.h`)."""

import ctypes
import functools
import mmap
import os
import weakref
from collections.abc import Mapping
from ctypes import POINTER, c_bool, c_char_p, c_int, c_long, c_size_t, c_ubyte, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from dsbuild.engines.interface import require_room_for_assets
from dsbuild.engines.procgen import offsets
from dsbuild.engines.procgen.pictures import load_sprites
from dsbuild.system.errors import RunError
from dsbuild.system.failures import LibraryError, raise_if_exhausted

BUNDLE = Path(__file__).parents[1] / "procgen_bundle"
LIBRARY = BUNDLE / "libenv.so"
ASSETS = BUNDLE / "assets"

MAX_STATE_BYTES = 1 << 20
_UINT8, _INT32 = 1, 2
_MEMFD_CREATE = 319  # on x86-64 Linux, the only platform of OpenAI's engine
_CLOSE_ON_EXEC = 1
_ONE_PIXEL = b"P6 1 1 255 \0\0\0"
_NO_OPERATION = 0x90  # the x86 instruction


class _Option(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 128),
        ("dtype", c_int),
        ("count", c_int),
        ("data", c_char_p),
    )


class _Options(ctypes.Structure):
    _fields_ = (("items", POINTER(_Option)), ("count", c_int))


class _Buffers(ctypes.Structure):
    _fields_ = (
        ("ob", POINTER(c_void_p)),
        ("rew", c_void_p),
        ("first", c_void_p),
        ("info", POINTER(c_void_p)),
        ("ac", POINTER(c_void_p)),
    )


@functools.cache
def load_library(path: Path = LIBRARY) -> ctypes.CDLL:
    if not _has_avx():
        raise RunError(
            "OpenAI's Procgen engine needs a CPU with AVX; use `--engine envpool`. "
            "In a container on a Mac, turn off Rosetta instead, since QEMU has AVX."
        )
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise_if_exhausted(error)
        raise LibraryError.because("the Procgen engine", error) from error
    for name, result, *arguments in [
        ("libenv_make", c_void_p, c_int, _Options),
        ("libenv_set_buffers", None, c_void_p, POINTER(_Buffers)),
        ("libenv_act", None, c_void_p),
        ("libenv_close", None, c_void_p),
        ("get_state", c_int, c_void_p, c_int, c_char_p, c_int),
        ("set_state", None, c_void_p, c_int, c_char_p, c_int),
    ]:
        function = getattr(library, str(name))
        function.restype, function.argtypes = result, arguments
    # The level generator prints harmless warnings, which would end up among our results.
    do_nothing = library_address(offsets.LIBENV_VERSION, library)
    c_void_p.from_address(library_address(offsets.PRINTF_LINK, library)).value = do_nothing
    # Qt would set the whole process's locale from the environment, when it first opens a file.
    c_bool.from_address(library_address(offsets.LOCALE_IS_SET, library)).value = True
    if path == LIBRARY:  # Tests compare with a copy that keeps its locks.
        _remove_locks(library_address(0, library))
    return library


def library_address(offset: int, library: ctypes.CDLL | None = None) -> int:
    """Where an offset in the library lies in memory."""
    version = ctypes.cast((library or load_library()).libenv_version, c_void_p)
    return (version.value or 0) - offsets.LIBENV_VERSION + offset


def _remove_locks(base: int) -> None:
    """Take two needless locks out of the physics, in this process's library at `base`.

    Each move of an object copies every entity's shared pointer, and changes its count atomically.
    That takes over a quarter of a CoinRun step on a Xeon, and 3% on an EPYC. Only one thread steps
    a game at a time, so plain arithmetic gives the same count. Where code may not be changed, the
    locks stay.
    """
    protect = ctypes.CFUNCTYPE(c_int, c_void_p, c_size_t, c_int)(("mprotect", ctypes.CDLL(None)))
    page = (base + offsets.LOCK_PREFIXES[0]) // mmap.PAGESIZE * mmap.PAGESIZE
    code = mmap.PROT_READ | mmap.PROT_EXEC
    if protect(page, mmap.PAGESIZE, code | mmap.PROT_WRITE) == 0:
        for offset in offsets.LOCK_PREFIXES:
            c_ubyte.from_address(base + offset).value = _NO_OPERATION
        protect(page, mmap.PAGESIZE, code)


def memory_file(name: str, content: bytes | bytearray) -> int:
    """The descriptor of a new file with this content, which the caller is to close.

    It is for what the library and the loader accept only as a path. A temporary file would not do:
    clusters often forbid running code from their temporary folders.
    """
    # A Python that was built for a glibc before 2.27, as conda's are, has no `os.memfd_create`.
    signature = ctypes.CFUNCTYPE(c_long, c_long, c_char_p, c_long, use_errno=True)
    syscall = signature(("syscall", ctypes.CDLL(None)))
    descriptor: int = syscall(_MEMFD_CREATE, name.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    with open(descriptor, "wb", closefd=False) as file:
        file.write(content)
    return descriptor


def _has_avx() -> bool:
    # NumPy asks the processor. In an x86-64 container on Arm, /proc/cpuinfo may describe the host.
    return bool(__cpu_features__["AVX"])


def _option(name: str, value: bool | int | bytes) -> _Option:
    if isinstance(value, bytes):
        return _Option(name.encode(), _UINT8, len(value), value)
    if isinstance(value, bool):
        return _Option(name.encode(), _UINT8, 1, bytes([value]))
    return _Option(name.encode(), _INT32, 1, value.to_bytes(4, "little", signed=True))


class Libenv:
    """One game, stepped in the calling thread. Each step overwrites `frame`, `reward` and so on.

    A bad option ends the process. A level is drawn rightly only after `load_background`.
    """

    def __init__(self, options: Mapping[str, bool | int | bytes]) -> None:
        self.frame = np.zeros((64, 64, 3), np.uint8)
        self.reward = ctypes.c_float()
        self.done = ctypes.c_bool()
        self.level_complete = ctypes.c_bool()
        self.level_seed = ctypes.c_int32()
        self._previous_level_seed = ctypes.c_int32()
        self._action = ctypes.c_int32()

        self._open(options)
        info: list[Any] = [self._previous_level_seed, self.level_complete, self.level_seed]
        buffers = _Buffers(
            ob=(c_void_p * 1)(self.frame.ctypes.data),
            rew=ctypes.addressof(self.reward),
            first=ctypes.addressof(self.done),
            info=(c_void_p * 3)(*map(ctypes.addressof, info)),
            ac=(c_void_p * 1)(ctypes.addressof(self._action)),
        )
        self.library.libenv_set_buffers(self.handle, buffers)

    def _open(self, options: Mapping[str, bool | int | bytes]) -> None:
        library = load_library()
        # Address space for the game with the most pictures, and for OpenCV, which is loaded next.
        require_room_for_assets("procgen", megabytes=700)
        with os.fdopen(memory_file("stand-in", _ONE_PIXEL), "rb") as stand_in:
            # The library appends a picture's name to this, and then reads the path up to its first
            # zero byte. So every picture is the stand-in.
            resource_root = b"/proc/self/fd/%d\0" % stand_in.fileno()
            self._make(library, {**options, "resource_root": resource_root})
        self.load_background = load_sprites(self.game, library_address(0), ASSETS)
        """Load the background of the current level, unless that has been done."""

    def _make(self, library: ctypes.CDLL, options: Mapping[str, bool | int | bytes]) -> None:
        options = {**options, "num_threads": 0}
        items = (_Option * len(options))(*(_option(*item) for item in options.items()))
        self.library, self.handle = library, library.libenv_make(1, _Options(items, len(items)))
        self.close = weakref.finalize(self, library.libenv_close, self.handle)
        self.game = offsets.word_at(offsets.word_at(self.handle + offsets.GAMES))
        """The address of the library's `Game` object."""

    def act(self, action: int) -> None:
        """Take one step. Action -1 abandons the level for the next one."""
        self._action.value = action
        self.library.libenv_act(self.handle)

    def get_state(self) -> bytes:
        # NumPy allocates the buffer because ctypes would zero the whole megabyte on every call.
        memory = np.empty(MAX_STATE_BYTES, np.uint8)
        buffer = (ctypes.c_char * MAX_STATE_BYTES).from_buffer(memory.data)
        size = self.library.get_state(self.handle, 0, buffer, MAX_STATE_BYTES)
        return ctypes.string_at(buffer, size)

    def set_state(self, state: bytes) -> None:
        self.library.set_state(self.handle, 0, state, len(state))
