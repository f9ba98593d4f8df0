"""Room in the cache's folder: which entries are in use, and which go when room is short.

An entry is a folder of decoded rows, a folder with a remote column's files, or a remote receipt.
Its time of modification says when it was last used, and a job that uses a folder holds a shared
lock on it, which ends with the job. Locks only save work: a reader gets again whatever it loses.
So where a file system has none, or one is never given up, we go on without.
"""

import contextlib
import fcntl
import gc
import math
import os
import re
import resource
import shutil
import stat
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from dsbuild.format.derived import NAME, PART_FILE
from dsbuild.system.errors import RunError, UsageError
from dsbuild.system.files import sweep
from dsbuild.system.storage import SCRATCH

COLUMNS, RECEIPTS = "columns", "receipts"
"""The folders for copies of remote files."""

# Every release has used these names, and nothing with another name is ever removed.
_ROWS, _ROWS_FILE = re.compile(r"(train|val|test)_[0-9a-f]{32}"), re.compile(r"\d+\.bin|states")
_COLUMN_ID, _RECEIPT = re.compile(r"[0-9a-f]{16}"), re.compile(r"[0-9a-f]{64}\.json")

_SECONDS_BETWEEN_STAMPS = 60
_SECONDS_FOR_A_LOCK = 120
_SECONDS_FOR_FREEING = 10
_MAX_LOCKS = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8
"""Each holds a file open."""

_users = weakref.WeakValueDictionary[int, "CacheFolder"]()
_locks = weakref.WeakSet["_Lock"]()


class NoRoomError(RunError):
    """A folder's disk is too full for what is to be written there."""


class CacheFolder:
    """The folder as one provider uses it.

    While that lives, this process spares the entries that it `needs`, named from the folder down.
    """

    def __init__(self, root: Path, needs: Callable[[], Iterable[str]]) -> None:
        self.root, self.needs = root, needs
        self._used: dict[Path, _Lock | None] = {}
        self._renewed_at = -math.inf
        _users[id(self)] = self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_used": dict.fromkeys(self._used), "_renewed_at": -math.inf}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _users[id(self)] = self

    def use(self, entries: Iterable[Path]) -> None:
        """Tell other jobs that these entries are in use, as far as they exist."""
        for entry in entries:
            lock = self._used.get(entry)
            with contextlib.suppress(OSError):  # It may be missing, or someone else's.
                # Locked anew each time, since the folder may have been deleted and made again.
                if lock or len(_locks) < _MAX_LOCKS:
                    (lock := _Lock(entry)).wait_for(fcntl.LOCK_SH)
                os.utime(entry)
            self._used = self._used | {entry: lock}

    def note_read(self) -> None:
        """Keep the times of those entries up to date. It is cheap enough for every read."""
        if (now := time.monotonic()) > self._renewed_at + _SECONDS_BETWEEN_STAMPS:
            self._renewed_at = now
            self.use(self._used)

    def make_room(self, size: Callable[[], int], purpose: str) -> None:
        """Remove the entries that have gone unused the longest, or else none, and raise.

        `size` gives the bytes that are still to be written, which other ranks may be writing.
        """

        def lacking() -> int:
            return -_free(self.root, purpose) + size()  # in this order, to count nothing twice

        if lacking() <= 0:
            return
        if self.root.exists():
            with contextlib.closing(_Lock(self.root)) as turn:  # Or each rank would make room.
                turn.wait_for(fcntl.LOCK_EX)
                if lacking() > 0 and self._remove_unused(lacking):
                    _wait(lambda: lacking() <= 0, _SECONDS_FOR_FREEING)  # Some disks take a while.
        if lacking() > 0:
            require_room(self.root, size(), purpose)

    def _remove_unused(self, lacking: Callable[[], int]) -> bool:
        gc.collect()  # A dataset that its user has dropped lives on in cycles.
        users = filter(None, (user() for user in _users.valuerefs()))
        own = [user for user in users if user.root.resolve() == self.root.resolve()]
        needed = {self.root / name for user in own for name in user.needs()}
        unused = sorted(e for e in _entries(self.root) if e.path not in needed and e.is_idle())
        if sum(entry.size for entry in unused) < (rest := lacking()):
            return False
        for entry in unused:
            if rest > 0:
                rest -= entry.remove()
        return True


class _Lock:
    """An open file or folder, on which a lock can be taken. A forked child shares it."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        self._close = weakref.finalize(self, os.close, self._descriptor)
        _locks.add(self)

    def take(self, kind: int) -> bool:
        """False if someone else is in the way."""
        try:
            fcntl.flock(self._descriptor, kind | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def wait_for(self, kind: int) -> None:
        _wait(lambda: self.take(kind), _SECONDS_FOR_A_LOCK)

    def close(self) -> None:
        self.take(fcntl.LOCK_UN)  # also for a child that another thread has forked meanwhile
        self._close()


class _Removable(NamedTuple):
    used_at: float
    path: Path
    files: list[Path]
    size: int
    """The room that removing these files gives."""

    def is_idle(self) -> bool:
        with contextlib.suppress(OSError), contextlib.closing(_Lock(self.path)) as lock:
            return lock.take(fcntl.LOCK_EX) and os.access(self.files[0].parent, os.W_OK)
        return False

    def remove(self) -> int:
        """Returns the room that it gave, which is none if a job has begun to use it just now."""
        with contextlib.suppress(OSError), contextlib.closing(_Lock(self.path)) as lock:
            if lock.take(fcntl.LOCK_EX):
                for file in self.files:
                    file.unlink(missing_ok=True)
                with contextlib.suppress(OSError):  # It stays if the user has put a file there.
                    self.path.rmdir()
                return self.size
        return 0


def _entries(root: Path) -> Iterator[_Removable]:
    """All that dsbuild has put in the folder. What killed downloads have left goes at once."""
    found = [(path, _within(path, _ROWS_FILE)) for path in _folders(root, _ROWS)]
    for folder in _folders(root, re.compile(RECEIPTS)):
        found += [(path, [path]) for path in _within(folder, _RECEIPT)]
    for folder in _folders(root, re.compile(COLUMNS)):
        for column in _folders(folder, NAME):
            if not any(column.glob("*.json")):  # Or else it is no copy: `derive` wrote it here.
                found += [(path, _within(path, PART_FILE)) for path in _folders(column, _COLUMN_ID)]
    for folder in _folders(root, re.compile(f"{COLUMNS}|{RECEIPTS}")):
        for scratch in _folders(folder, re.compile(re.escape(SCRATCH))):
            sweep(scratch)
    for path, candidates in found:
        with contextlib.suppress(OSError):
            # A file with a second name would give no room.
            files = {
                file: status
                for file in candidates
                if stat.S_ISREG((status := file.lstat()).st_mode) and status.st_nlink == 1
            }
            if files:
                used_at = max(status.st_mtime for status in (path.lstat(), *files.values()))
                size = 512 * sum(status.st_blocks for status in files.values())
                yield _Removable(used_at, path, list(files), size)


def _within(folder: Path, name: re.Pattern[str]) -> list[Path]:
    with contextlib.suppress(OSError):
        return [path for path in folder.iterdir() if name.fullmatch(path.name)]
    return []


def _folders(parent: Path, name: re.Pattern[str]) -> list[Path]:
    """Those with such a name that really lie there, and not behind a link or on another disk."""
    paths = _within(parent, name)
    return [path for path in paths if path.is_dir() and not (path.is_symlink() or path.is_mount())]


def _wait(is_done: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not is_done() and time.monotonic() < deadline:
        time.sleep(0.05)


def require_room(folder: Path, size: int, purpose: str) -> None:
    """Raises unless the folder, which need not exist, has room for so many bytes."""
    if (free := _free(folder, purpose)) < size:
        raise NoRoomError(
            f"{purpose} needs {_amount(size)} more in {folder}, which has {_amount(free)} free.\n"
            f"Make room there, or name another folder."
        )


def _free(folder: Path, purpose: str) -> int:
    there = next(path for path in (folder, *folder.parents) if path.exists())
    if not there.is_dir():
        raise UsageError(f"{purpose} needs a folder, and {there} is a file")
    return shutil.disk_usage(there).free


def _amount(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
