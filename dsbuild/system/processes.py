"""Running tasks in parallel processes that share one loaded engine.

The caller starts a fresh interpreter, the host, which warms up once and forks a child for each
task. The standard pools don't fit: `fork` crashes ArrayRecord in a child whose parent has used
it; `spawn` loads Procgen's pictures in every process; both it and `forkserver` run
the user's script again; and none says which task's process died.

Each process watches its connection to the one above, and stops when that closes. So nothing
outlives the caller, however the caller ends.
"""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from multiprocessing.connection import Connection, Pipe, wait
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn, TypeVar

from dsbuild.system.errors import RunError
from dsbuild.system.failures import as_dsbuild_error, is_memory_limited
from dsbuild.system.interpreter import start_interpreter
from dsbuild.system.progress import ignore

Task = TypeVar("Task")
Result = TypeVar("Result")
Emit = Callable[[Any], None]
_Call = Callable[[Emit], Any]
_Children = dict[Connection, tuple[int, BaseProcess]]

_GRACE_SECONDS = 3


def run_tasks(
    function: Callable[[Task, Emit], Result],
    tasks: Sequence[Task],
    *,
    jobs: int,
    on_event: Emit = ignore,
    warm_up: Callable[[], None] | None = None,
    name: Callable[[Task], str] = str,
) -> Generator[tuple[Task, Result], None, None]:
    """Call `function(task, emit)` for each task, and yield the results as they come.

    What a task emits is passed to `on_event`. The first failure stops all tasks and is raised.
    Functions, tasks and results are pickled, unless one process is enough: that is this one.
    """
    if min(jobs, len(tasks)) <= 1:
        for task in tasks:
            yield task, function(task, on_event)
        return
    ours, host = start_interpreter(__name__)
    try:
        messages = _messages_from(
            host, ours, ([partial(function, task) for task in tasks], jobs, warm_up)
        )
        for _ in tasks:
            while (message := next(messages))[0] == "event":
                on_event(message[2])
            kind, position, value = message
            if kind == "error":
                raise value
            if kind == "crash":
                raise RunError(f"{name(tasks[position])} {value}")
            yield tasks[position], value
    finally:
        ours.close()
        try:
            host.wait(_GRACE_SECONDS + 1)
        except subprocess.TimeoutExpired:
            host.kill()
            host.wait()


def _messages_from(
    host: subprocess.Popen[bytes], connection: Connection, request: Any
) -> Iterator[Any]:
    try:
        connection.send(request)
        while True:
            yield connection.recv()
    except (EOFError, OSError):
        raise RunError(
            f"the process that starts the others {_describe_exit(host.wait())}"
        ) from None


def serve(descriptor: int) -> None:
    """The host's main function."""
    caller = Connection(descriptor)
    children: _Children = {}
    try:
        calls, jobs, warm_up = caller.recv()
        if warm_up:
            warm_up()
        _supervise(calls, jobs, caller, children)
    except Exception as error:
        kind, value = _failure(error)
        with contextlib.suppress(ConnectionError):  # The error may be that the caller is gone.
            caller.send((kind, 0, value))
    finally:
        for connection in children:
            connection.close()
        deadline = time.monotonic() + _GRACE_SECONDS
        for _, child in children.values():
            child.join(max(0, deadline - time.monotonic()))
            child.kill()


def _supervise(calls: list[_Call], jobs: int, caller: Connection, children: _Children) -> None:
    waiting = deque(range(len(calls)))
    while waiting or children:
        while waiting and len(children) < jobs:
            position, (ours, theirs) = waiting.popleft(), Pipe()
            arguments = calls[position], theirs, [caller, ours, *children]
            child = multiprocessing.get_context("fork").Process(target=_run_child, args=arguments)
            child.start()
            theirs.close()
            children[ours] = position, child
        ready = wait([caller, *children], timeout=1)
        if caller in ready:
            return
        for connection, (position, process) in list(children.items()):
            if connection in ready or not process.is_alive():
                kind, value = _receive(connection, process)
                caller.send((kind, position, value))
                if kind != "event":
                    del children[connection]
                    connection.close()
                    process.join(_GRACE_SECONDS)
                    process.kill()


def _receive(connection: Connection, child: BaseProcess) -> tuple[str, Any]:
    with contextlib.suppress(EOFError, OSError):
        if connection.poll():  # A dead child's own children may still hold its end open.
            message: tuple[str, Any] = connection.recv()
            return message
    child.join(_GRACE_SECONDS)
    return "crash", _describe_exit(child.exitcode)


def _run_child(call: _Call, host: Connection, inherited: list[Connection]) -> None:
    for connection in inherited:
        connection.close()
    # A finalizer may swallow `_Stopped`. The watching thread then ends the process.
    sys.unraisablehook = lambda lost: lost.exc_type is _Stopped or sys.__unraisablehook__(lost)
    try:
        signal.signal(signal.SIGTERM, _stop)
        threading.Thread(target=_stop_when_closed, args=(host,), daemon=True).start()
        try:
            message = "result", call(partial(_emit, host))
        except Exception as error:
            message = _failure(error)
        signal.signal(signal.SIGTERM, _ignore_signal)
    except _Stopped:
        message = "crash", _describe_exit(-signal.SIGTERM)
    with contextlib.suppress(ConnectionError):
        host.send(message)


def _emit(host: Connection, event: Any) -> None:
    try:
        host.send(("event", event))
    except ConnectionError:
        _stop()


def _failure(error: Exception) -> tuple[str, Any]:
    if ours := as_dsbuild_error(error):
        return "error", ours
    return "crash", f"failed unexpectedly:\n{''.join(traceback.format_exception(error))}"


class _Stopped(BaseException):
    """The exception that unwinds a child, so that it removes its staged files."""


def _stop(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, _ignore_signal)
    raise _Stopped


def _ignore_signal(*_: object) -> None:
    """Unlike `SIG_IGN`, this can safely replace a handler whose signal has only just come."""


def _stop_when_closed(host: Connection) -> None:
    wait([host])  # The host never writes, so this is the end of the file.
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    os._exit(1)


def _describe_exit(exit_code: int | None) -> str:
    if exit_code is None or exit_code >= 0:
        return f"exited with status {exit_code} before it had finished"
    names = {member.value: member.name for member in signal.Signals}
    hint = " (out of memory?)" if -exit_code == signal.SIGKILL or is_memory_limited() else ""
    return f"was killed by {names.get(-exit_code, f'signal {-exit_code}')}{hint}"
