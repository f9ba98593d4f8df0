"""Running code that is not ours: users' policies, and environments."""

import contextlib
import ctypes
import importlib
import os
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from dsbuild.system.packages import package_advice

_LIBC = ctypes.CDLL(None)
_C_STREAMS = ("__stdoutp", "__stderrp") if sys.platform == "darwin" else ("stdout", "stderr")
_C_STDOUT, _C_STDERR = (ctypes.c_void_p.in_dll(_LIBC, name) for name in _C_STREAMS)

_owns_process = ContextVar("owns_process", default=False)


def add_import_path(folder: Path) -> None:
    """Let imports find modules in `folder`, after all installed ones."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def describe_exception(error: BaseException) -> str:
    """An exception in a user's code, and the last line of Python that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    ours = ("<", str(Path(__file__).parents[1]), str(Path(importlib.__file__).parent))
    places = [
        f" ({f.filename}, line {f.lineno})" for f in frames if not f.filename.startswith(ours)
    ]
    problem = f"{type(error).__name__}: {error}{places[-1] if places else ''}"
    return f"{problem}\n{advice}" if (advice := package_advice(error)) else problem


@contextlib.contextmanager
def owning_the_process() -> Iterator[None]:
    """A block in which no other thread prints to standard output, as on the command line."""
    token = _owns_process.set(True)
    try:
        yield
    finally:
        _owns_process.reset(token)


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Sends what this thread prints meanwhile to standard error.

    All threads share file descriptor 1. So where a caller's other threads may be using it, only
    Python's `sys.stdout` and C's `printf` are redirected.
    """
    is_alone = _owns_process.get() or threading.active_count() == 1
    with _redirect_process() if is_alone else _THREADED_STDOUT.redirect_thread():
        yield


@contextlib.contextmanager
def _redirect_process() -> Iterator[None]:
    with contextlib.redirect_stdout(sys.stderr), contextlib.ExitStack() as undo:
        _LIBC.fflush(None)
        with contextlib.suppress(OSError):  # A daemon may have closed either.
            stdout = os.dup(1)
            undo.callback(os.close, stdout)
            undo.callback(os.dup2, stdout, 1)
            undo.callback(_LIBC.fflush, None)  # C would keep its text until the process ends.
            os.dup2(2, 1)
        yield


class _ThreadedStdout:
    """A stand-in for `sys.stdout` while any thread is redirected."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depths: Counter[int] = Counter()
        self._stdout: Any = None
        self._c_stdout: int | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr if self._depths[threading.get_ident()] else self._stdout, name)

    @contextlib.contextmanager
    def redirect_thread(self) -> Iterator[None]:
        thread = Counter([threading.get_ident()])
        with self._lock:
            if not self._depths:
                self._install()
            self._depths += thread
        try:
            yield
        finally:
            with self._lock:
                self._depths -= thread
                if not self._depths:
                    self._uninstall()

    def _install(self) -> None:
        self._c_stdout, _C_STDOUT.value = _C_STDOUT.value, _C_STDERR.value
        stdout: object = sys.stdout
        if stdout not in (self, None):  # Another thread's redirect_stdout may have put us back.
            self._stdout, sys.stdout = stdout, self

    def _uninstall(self) -> None:
        _C_STDOUT.value = self._c_stdout
        stdout: object = sys.stdout
        if stdout is self:
            sys.stdout = self._stdout


_THREADED_STDOUT = _ThreadedStdout()
