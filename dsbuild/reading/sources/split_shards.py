"""The records in a split's shards, by their number in the split."""

import contextlib
import functools
import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dsbuild.format import records, riegeli
from dsbuild.format.folder import Folder
from dsbuild.format.receipt import ShardFile
from dsbuild.format.unpickle import RecordError
from dsbuild.locations.members import Member
from dsbuild.reading.sources.provider import RecordNumbers
from dsbuild.reading.sources.sequence import find_run
from dsbuild.system.errors import DataError, FileError, MissingFileError
from dsbuild.system.interpreter import Interpreter
from dsbuild.system.storage import Storage

if TYPE_CHECKING:
    from dsbuild.format.shards import ShardReader

_DOWNLOAD_BYTES = 32 << 20
"""About the most that one thread holds of a shard."""
_FRACTION_WORTH_A_DOWNLOAD = 0.25
_RECORDS_WORTH_A_PIECE = 12
"""To fetch a piece of a shard takes three more requests, for its index."""
_MAX_OPEN_SHARDS = 64

_downloaded: dict[tuple[str, int], bytes] = {}
"""What `Downloads` holds just now, by its shard's hash and its offset there."""
_interpreter: Interpreter | None = None


@dataclass(frozen=True)
class _Shard:
    """A shard's bytes: from a download that has them, or else from its storage."""

    storage: Storage
    file: ShardFile

    @property
    def is_downloaded(self) -> bool:
        return len(_downloaded.get((self.file.sha256, 0), b"")) == self.file.size_bytes

    def read(self, name: str, start: int, stop: int) -> bytes:
        for (sha256, first), data in _downloaded.copy().items():
            if sha256 == self.file.sha256 and first <= start and stop <= first + len(data):
                return data[start - first : stop - first]
        return self.storage.read(name, start, stop)


class SplitShards:
    def __init__(self, folder: Folder, files: Sequence[ShardFile], max_record_bytes: int) -> None:
        self._folder, self._files, self._limit = folder, files, max_record_bytes
        self._firsts = [0, *itertools.accumulate(file.num_chunks for file in files)]
        self._offsets: dict[str, NDArray[np.integer[Any]]] = {}

    def locate(self, number: int) -> tuple[ShardFile, int]:
        """A record's shard, and its position there."""
        which, position = find_run(self._firsts, number)
        return self._files[which], position

    def by_shard(self, numbers: range) -> Iterator[tuple[range, ShardFile, int]]:
        """These records, divided by their shards, each with the position of its first there."""
        while numbers:
            file, position = self.locate(numbers.start)
            yield numbers[: (count := file.num_chunks - position)], file, position
            numbers = numbers[count:]

    def read_packed(
        self, numbers: range, file: ShardFile, position: int
    ) -> Sequence[riegeli.Packed | None]:
        """An item of `by_shard`, unchecked, as one byte range; or None if the layout is unknown."""
        shard = _Shard(self._folder.storage, file)
        try:
            offsets = self._offsets_in(file)[position : position + len(numbers) + 1].tolist()
            return riegeli.read_packed(shard, file.path, offsets, self._limit)
        except FileError as error:
            raise self.damage(numbers.start, error) from None
        except ValueError:
            return [None] * len(numbers)

    def unpacked(self, number: int, packed: riegeli.Packed | None) -> bytes | memoryview:
        """An item of `read_packed`. The library knows any other layout, or what is wrong."""
        with contextlib.suppress(ValueError):
            if packed:
                return packed.unpack()
        return _read_by_library(self._folder, *self.locate(number), self._limit)

    def damage(self, number: int, error: RecordError | FileError) -> DataError:
        """An error about this record, as one that says where it is, and what to do."""
        file, position = self.locate(number)
        self._offsets.pop(file.path, None)  # A repair will put another file there.
        if isinstance(error, RecordError):
            where = f"record {position} of {self._folder.where(file.path)}"
            error = FileError(where, error.problem)
        if isinstance(error, MissingFileError) and Member(self._folder).can_replay:
            hint = "A copy without shards is read with `replay=True`, or exported with --replay."
            return damaged(self._folder, f"{error}\n{hint}")
        return damaged(self._folder, error)

    def _offsets_in(self, file: ShardFile) -> NDArray[np.integer[Any]]:
        if (offsets := self._offsets.get(file.path)) is None:
            shard, size = _Shard(self._folder.storage, file), file.size_bytes
            if not shard.is_downloaded:
                self._folder.check_size(file)
            offsets = riegeli.record_offsets(shard, file.path, size, file.num_chunks)
            offsets = self._offsets[file.path] = offsets.astype(np.min_scalar_type(size))
        return offsets


class Downloads(SplitShards):
    """Fetching many remote records with one request, for whoever in this process reads them."""

    def __init__(self, folder: Folder, files: Sequence[ShardFile]) -> None:
        super().__init__(folder, files, records.MAX_FOREIGN_RECORD_BYTES)

    def divide(self, numbers: RecordNumbers) -> Iterator[RecordNumbers]:
        """These records, which are in order, by the download that they belong to."""
        for own in filter(len, np.split(numbers, numbers.searchsorted(self._firsts))):
            file, _ = self.locate(own.item(0))
            count = -(-file.size_bytes // _DOWNLOAD_BYTES)
            pieces = (own - own[0]) * count // file.num_chunks
            yield from np.split(own, np.flatnonzero(np.diff(pieces)) + 1)

    @contextlib.contextmanager
    def holding(self, numbers: RecordNumbers) -> Iterator[None]:
        """A block in which an item of `divide` needs no more requests, unless it is sparse."""
        file, first = self.locate(numbers.item(0))
        key, span = None, numbers.item(-1) + 1 - numbers.item(0)
        with contextlib.suppress(FileError, ValueError):  # Reading will say what is wrong.
            if file.size_bytes <= _DOWNLOAD_BYTES and _is_dense(numbers, file.num_chunks):
                key = file.sha256, 0
                stop = file.size_bytes + 1  # The extra byte shows a file that is too long.
            elif len(numbers) >= _RECORDS_WORTH_A_PIECE and _is_dense(numbers, span):
                start, stop = self._offsets_in(file)[[first, first + span]].tolist()
                key = file.sha256, start
            if key:
                _downloaded[key] = self._folder.storage.read(file.path, key[1], stop)
        try:
            yield
        finally:
            if key:
                _downloaded.pop(key, None)


def _is_dense(numbers: RecordNumbers, among: int) -> bool:
    return len(numbers) >= _FRACTION_WORTH_A_DOWNLOAD * among


def damaged(folder: Folder, problem: object) -> DataError:
    return DataError(f"{problem}\n`dsbuild validate {folder.quoted}` says how to fix it.")


def _read_by_library(folder: Folder, file: ShardFile, position: int, max_bytes: int) -> bytes:
    """Raises `FileError` if the shard is missing or damaged.

    ArrayRecord's library doesn't survive a fork: its first read or write starts a thread that waits
    on a lock, with the condition on its own stack. A forked child gives that stack to its next
    thread, and then crashes or hangs in its next read. So a child that has inherited the library
    calls it in a fresh interpreter.
    """
    if _interpreter:
        return _interpreter.call(_read_by_library, folder, file, position, max_bytes)
    try:
        return _open(folder, file, max_bytes)[position]
    except FileError:
        _open.cache_clear()  # A repair will put another file there.
        raise


@functools.lru_cache(_MAX_OPEN_SHARDS)  # An evicted reader closes when its last user is done.
def _open(folder: Folder, file: ShardFile, max_bytes: int) -> "ShardReader":
    from dsbuild.format.shards import ShardReader  # Late, so that a fork seldom inherits it.

    folder.check_size(file)
    if len(reader := ShardReader(folder.storage, file.path, max_bytes)) != file.num_chunks:
        problem = f"has {len(reader):,} records, not {file.num_chunks:,}"
        raise FileError(folder.where(file.path), problem)
    return reader


def _after_fork() -> None:
    global _interpreter
    is_inherited = "array_record.python.array_record_module" in sys.modules
    _interpreter = Interpreter() if is_inherited else None


os.register_at_fork(after_in_child=_after_fork)
