"""Progress on standard error: a bar on a terminal, and an occasional plain line in a log."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Self

import click
from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 15
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {n:,}/{total:,} {unit}{postfix}, {remaining} left"

_shows_progress = ContextVar("shows_progress", default=False)


class Terminal(tqdm):  # type: ignore[type-arg]
    """tqdm for one process, to be used in its place.

    Its own lock would fix the user's start method of `multiprocessing`, and its monitor is a thread
    that never ends, and that may hold the lock at a fork.
    """

    monitor_interval = 0

    @classmethod
    def renew_lock(cls) -> None:
        cls.set_lock(threading.RLock())


Terminal.renew_lock()
os.register_at_fork(after_in_child=Terminal.renew_lock)


class Bar:
    """Counts up to `total` of a `unit`, like "shards". Use it in a `with` statement."""

    def __init__(self, label: str, total: int, unit: str, *, is_shown: bool = True) -> None:
        is_terminal = is_shown and sys.stderr.isatty()
        self._prints_lines = is_shown and not (total and is_terminal)
        self._label, self._total, self._unit = label, total, unit
        self._done = self._skipped = 0
        self._note = ""
        self._started = self._last_line = time.monotonic()
        self._bar = Terminal(
            desc=label,
            total=total,
            unit=unit,
            bar_format=_FORMAT,
            dynamic_ncols=True,
            smoothing=0,
            miniters=1,  # Or else it needs the monitor when the work slows down.
            disable=not (total and is_terminal),
        )

    @property
    def seconds(self) -> float:
        return max(time.monotonic() - self._started, 1e-3)

    def skip(self, count: int) -> None:
        """Count work that an earlier run did, and that says nothing about our speed."""
        self._skipped += count
        self._bar.initial = self._skipped
        self.advance(count)

    def advance(self, count: int = 1, note: str | None = None) -> None:
        self._done += count
        self._note = self._note if note is None else note
        if not self._bar.disable:
            self._bar.set_postfix_str(self._note, refresh=False)
            self._bar.update(count)
        elif self._prints_lines and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._print_line()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._prints_lines and self._done > self._skipped and not failure:
            self._print_line()
        self._bar.close()

    def _print_line(self) -> None:
        self._last_line = time.monotonic()
        parts = [f"{self._label}: {self._done:,}/{self._total:,} {self._unit}", self._note]
        if self._skipped < self._done < self._total:
            left = self.seconds * (self._total - self._done) / (self._done - self._skipped)
            parts.append(f"{tqdm.format_interval(left)} left")
        click.echo(", ".join(filter(None, parts)), err=True)


@contextlib.contextmanager
def show_progress(is_shown: bool = True) -> Iterator[None]:
    """A block in which the bars of `open_bar` are shown. Elsewhere they are silent."""
    token = _shows_progress.set(is_shown)
    try:
        yield
    finally:
        _shows_progress.reset(token)


def open_bar(label: str, total: int, unit: str) -> Bar:
    """A bar for work that a command shows, and that a call from Python doesn't."""
    return Bar(label, total, unit, is_shown=_shows_progress.get())
