"""Turning a signal into an exception, so that what is running cleans up after itself."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_RETRY_SECONDS = 0.05


@contextlib.contextmanager
def interruptible() -> Iterator[list[signal.Signals]]:
    """A block in which SIGINT and SIGTERM raise `KeyboardInterrupt`, unless they are ignored.

    Gives the list of those that have come, since a library may put another exception in its place.
    """
    received: list[signal.Signals] = []

    def interrupt(number: int, _: object) -> None:
        received.append(signal.Signals(number))
        raise KeyboardInterrupt

    def on_unraisable(lost: Any) -> None:
        """Resend a signal whose exception Python dropped, as it does within a finalizer."""
        if not (received and lost.exc_type is KeyboardInterrupt):
            usual_hook(lost)
            return
        arguments = threading.get_ident(), received[-1]
        threading.Timer(_RETRY_SECONDS, signal.pthread_kill, arguments).start()

    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            usual_hook, sys.unraisablehook = sys.unraisablehook, on_unraisable
            undo.callback(setattr, sys, "unraisablehook", usual_hook)
            for number in _STOP_SIGNALS:
                if signal.getsignal(number) is not signal.SIG_IGN:
                    undo.callback(signal.signal, number, signal.signal(number, interrupt))
        yield received


@contextlib.contextmanager
def signals_blocked() -> Iterator[None]:
    """A block in which SIGINT and SIGTERM wait, also for a process that is started in it."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """A block after which, and not in which, Python handles SIGINT and SIGTERM.

    Blocking them would not do, since any thread may receive one for the main thread to handle.
    """
    handlers: dict[int, Any] = {}
    received: list[tuple[int, Any]] = []
    if threading.current_thread() is threading.main_thread():
        for number in _STOP_SIGNALS:
            if callable(signal.getsignal(number)):
                handlers[number] = signal.signal(number, lambda *call: received.append(call))
    try:
        yield
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
        for stop, frame in received:
            handlers[stop](stop, frame)
