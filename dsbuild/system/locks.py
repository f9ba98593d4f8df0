"""A lock on a file, which ends with the process that holds it."""

import contextlib
import fcntl
import os
import weakref
from pathlib import Path

_held: "weakref.WeakSet[FileLock]" = weakref.WeakSet()


class FileLock:
    """Raises `BlockingIOError` if another has it. Where there are no locks, it always succeeds."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("ab")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise
        except OSError:
            pass
        _held.add(self)

    @property
    def is_held(self) -> bool:
        """False once it is released, and in a forked child."""
        return not self._file.closed

    def release(self) -> None:
        with contextlib.suppress(OSError, ValueError):  # A child may have its copy still.
            fcntl.flock(self._file, fcntl.LOCK_UN)
        self._file.close()


def _leave_to_parent() -> None:
    """A child's copy of a file would keep its lock after the parent was killed."""
    for lock in _held:
        lock._file.close()


os.register_at_fork(after_in_child=_leave_to_parent)
