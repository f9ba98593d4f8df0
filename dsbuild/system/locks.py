"""A lock on a file, which ends with the process that holds it."""

import contextlib
import errno
import fcntl
import math
import os
import weakref
from pathlib import Path

from dsbuild.system.files import own_name, sweep

_held: "weakref.WeakSet[FileLock]" = weakref.WeakSet()


class FileLock:
    """Raises `BlockingIOError` if another has it.

    Where the file system has no locks, a marker in the same folder stands in. One that was left
    by a kill on another machine has to be deleted by hand, so the error gives it as `filename`.
    """

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file, self._marker = path.open("ab"), own_name(path.parent)
        _held.add(self)
        try:
            self._take()
        except BaseException:
            self.release()
            raise

    @property
    def is_held(self) -> bool:
        """False once it is released, and in a forked child."""
        return not self._file.closed

    def release(self) -> None:
        with contextlib.suppress(OSError, ValueError):  # A child may have its copy still.
            fcntl.flock(self._file, fcntl.LOCK_UN)
        self._file.close()
        self._marker.unlink(missing_ok=True)

    def _take(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            sweep(self._marker.parent, math.inf)
            self._marker.touch()  # Before looking, so that of two at once, one sees the other.
            for other in set(self._marker.parent.glob("*.tmp")) - {self._marker}:
                raise BlockingIOError(errno.EAGAIN, "it is locked", str(other)) from None


def _leave_to_parent() -> None:
    """A child's copy of a file would keep its lock after the parent was killed."""
    for lock in _held:
        lock._file.close()


os.register_at_fork(after_in_child=_leave_to_parent)
