"""The seam between dsbuild and the place where a dataset's files are kept.

A name is a path relative to the dataset, with forward slashes; "" is the dataset's folder itself.
`tests/system/test_storage.py` is the suite that every implementation must pass.
"""

import hashlib
import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import ClassVar, Self, TypeVar

from dsbuild.system.files import sha256_of

Item = TypeVar("Item")
Result = TypeVar("Result")

SCRATCH = ".tmp"
"""The folder for temporary files. It is no part of the dataset."""

TOP_FILES = ("manifest.json", "collection.json", "spec.json")
"""A dataset or a collection has at least one of these, which can be tried without a listing."""

REQUESTS_AT_ONCE = 64
"""How many requests to remote storage may be under way, to hide the time that each one takes."""


class Storage(ABC):
    """A dataset's files, wherever they are kept.

    It holds no open file, so it can be pickled, forked, and shared by threads.
    Reading raises `MissingFileError` or `FileError`, and writing raises `OSError`. A write is
    atomic, and durable by the time that it returns. Any call may raise `RemoteError`.
    """

    is_remote: ClassVar[bool] = False
    """Whether each call waits for the network."""
    can_write: ClassVar[bool] = True
    block_bytes: ClassVar[int] = 1 << 20

    @property
    def can_list(self) -> bool:
        """Whether `names_in` sees anything. A bucket has to be asked, which is done once."""
        return True

    @abstractmethod
    def location(self, name: str = "") -> str:
        """Where a file is, as the user would write it."""

    @abstractmethod
    def absolute(self) -> Self:
        """The same place, named so that it doesn't depend on the working folder."""

    @abstractmethod
    def local_path(self, name: str = "") -> Path:
        """A file's path on this machine. For remote storage, a stand-in that holds no data."""

    @abstractmethod
    def names_in(self, folder: str = "") -> list[str]:
        """The names of a folder's entries, sorted. Empty if it is missing or can't be listed."""

    @abstractmethod
    def exists(self, name: str) -> bool:
        """Whether anything has this name, even something that can't be read."""

    @abstractmethod
    def is_folder(self, name: str = "") -> bool: ...

    @abstractmethod
    def size(self, name: str) -> int: ...

    @abstractmethod
    def modified(self, name: str) -> float:
        """When the file was last written, in seconds since 1970."""

    @abstractmethod
    def read(self, name: str, start: int = 0, stop: int | None = None) -> bytes:
        """The bytes from `start` up to `stop`, or up to the end of the file if that comes first."""

    @abstractmethod
    def staged(self) -> AbstractContextManager[Path]:
        """A new local path, at which to write a file for `publish` or `replace`."""

    @abstractmethod
    def publish(self, staged: Path, name: str) -> bool:
        """Give a staged file its name. Returns False, and changes nothing, if that is taken."""

    @abstractmethod
    def replace(self, staged: Path, name: str) -> None:
        """Give a staged file its name, in place of any file that had it."""

    @abstractmethod
    def back_up(self, name: str, copy: str) -> None:
        """Keep a file that is about to be replaced under the name `copy`."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Remove a file or an empty folder, if it is there."""

    @abstractmethod
    def sweep(self) -> None:
        """Remove the staged files of processes that were killed."""

    def links_outside(self, name: str) -> bool:
        """Whether this is a symbolic link to something outside the dataset."""
        return False

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The function's results in order. Calls overlap if they wait for the network."""
        return map_ahead(function, items, REQUESTS_AT_ONCE if self.is_remote else 1)

    def sizes_in(self, folder: str) -> dict[str, int]:
        """The sizes of a folder's files by their names, where one request gives them all."""
        return {}

    def require_listing(self) -> None:  # noqa: B027
        """Raise `UsageError` if a command that writes here could not see all that is here."""

    def require_safe_writes(self) -> None:  # noqa: B027
        """Raise `UsageError` if `publish` can't keep its promise here."""

    def local_copy(self, name: str) -> AbstractContextManager[Path]:
        """The file on this machine, for libraries that take nothing else. Only to be read."""
        return nullcontext(self.local_path(name))

    def blocks(self, name: str) -> Iterator[bytes]:
        """The whole file, piece by piece."""
        for start in itertools.count(0, self.block_bytes):
            yield (block := self.read(name, start, start + self.block_bytes))
            if len(block) < self.block_bytes:
                return

    def sha256(self, name: str) -> str:
        hasher = hashlib.sha256()
        for block in self.blocks(name):
            hasher.update(block)
        return hasher.hexdigest()

    def is_copy_of(self, path: Path, name: str) -> bool:
        """Whether a file has the bytes of a local one."""
        return self.size(name) == path.stat().st_size and self.sha256(name) == sha256_of(path)

    def publish_bytes(self, data: bytes, name: str) -> bool:
        with self.staged() as path:
            path.write_bytes(data)
            return self.publish(path, name)

    def replace_bytes(self, data: bytes, name: str) -> None:
        with self.staged() as path:
            path.write_bytes(data)
            self.replace(path, name)


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], at_once: int
) -> Iterator[Result]:
    """The results in order, of which at most `at_once` are under way or waiting."""
    if at_once <= 1:
        yield from map(function, items)
        return
    pending = deque[Future[Result]]()
    with ThreadPoolExecutor(at_once) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) == at_once:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
