"""Calling functions in a fresh interpreter. `multiprocessing` can't, from a daemonic process."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from dsbuild.system.errors import DsbuildError, RunError
from dsbuild.system.signals import signals_blocked
from dsbuild.system.startup import fill_closed_descriptors

Result = TypeVar("Result")

_MAIN = """
import importlib, signal, sys
# A terminal or a scheduler signals the whole group, and it is for the caller to react.
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT, signal.SIGTERM])
sys.path[:] = sys.argv[3:]
importlib.import_module("dsbuild.system.startup").protect_standard_streams()
importlib.import_module("dsbuild.system.startup").tune_collector()
importlib.import_module(sys.argv[1]).serve(int(sys.argv[2]))
"""


def start_interpreter(module: str) -> tuple[Connection, subprocess.Popen[bytes]]:
    """Runs `module.serve(descriptor)`, given the other end of the connection that is returned."""
    fill_closed_descriptors()
    ours, theirs = Pipe()
    with theirs, signals_blocked():  # It can't ignore a signal until it has started.
        arguments = [module, str(theirs.fileno()), *map(os.fspath, sys.path)]
        return ours, subprocess.Popen(
            [sys.executable, "-Pc", _MAIN, *arguments],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=2,  # Our standard output is for results.
        )


class Interpreter:
    """A helper process, which starts with the first call and ends with this process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: tuple[Connection, subprocess.Popen[bytes]] | None = None

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        with self._lock:
            # Put back only after a whole exchange, so that an interrupt leaves no answer waiting.
            (connection, process), self._idle = self._idle or start_interpreter(__name__), None
            try:
                connection.send((function, arguments))
                answer: Result | DsbuildError = connection.recv()
            except (EOFError, ConnectionError):
                raise RunError(f"a helper process ended with status {process.wait()}") from None
            self._idle = connection, process
        if isinstance(answer, DsbuildError):
            raise answer
        return answer


def serve(descriptor: int) -> None:
    caller = Connection(descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            function, arguments = caller.recv()
            try:
                caller.send(function(*arguments))
            except DsbuildError as error:
                caller.send(error)
