"""Shards through ArrayRecord's library, with errors that are raised when they happen.

A child that was forked from a process that had used the library can't use it: it crashes or hangs
on a lock that a background thread of the parent was waiting for. So it writes through a helper.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from dsbuild.format.document import POINTER_START, refuse_pointer
from dsbuild.format.riegeli import HEADER_SPAN, ContainerHeader
from dsbuild.system.errors import FileError
from dsbuild.system.failures import RunOSError, raise_if_exhausted
from dsbuild.system.interpreter import Interpreter
from dsbuild.system.storage import Storage

_MAX_RECORDS = 1 << 21
_READER_OPTIONS = "readahead_buffer_size:0,max_parallelism:0"

_users: set[int] = set()
"""The processes that have needed the library: this one, and those that it was forked from."""


@contextlib.contextmanager
def shard_writer(path: Path, compression: str) -> Iterator[Callable[[bytes], None]]:
    """Gives a function that appends a record. A full disk is an `OSError`, as elsewhere."""
    _users.add(os.getpid())
    kind = ArrayRecordWriter if len(_users) == 1 else _WriterInHelper
    writer = kind(bytes(path.absolute()), f"group_size:1,{compression}")

    def call(method: Callable[..., None], *arguments: bytes) -> None:
        try:
            method(*arguments)
        except RuntimeError as error:
            raise_if_exhausted(error)
            raise OSError(f"can't write a shard: {error}") from None

    try:
        yield lambda record: call(writer.write, record)
    except BaseException:
        with contextlib.suppress(RuntimeError):
            writer.close()
        raise
    call(writer.close)


class _WriterInHelper:
    """An `ArrayRecordWriter` in a fresh interpreter."""

    def __init__(self, path: bytes, options: str) -> None:
        call = functools.partial(_helper_of(os.getpid()).call, _call_writer, path, options)
        self.write, self.close = functools.partial(call, "write"), functools.partial(call, "close")


_helper_of = functools.cache(lambda _process: Interpreter())
_open_writers: dict[bytes, ArrayRecordWriter] = {}


def _call_writer(path: bytes, options: str, method: str, *arguments: bytes) -> None:
    writer = _open_writers.pop(path, None) or ArrayRecordWriter(path, options)
    if method != "close":
        _open_writers[path] = writer
    try:
        getattr(writer, method)(*arguments)
    except RuntimeError as error:
        raise RunOSError(f"can't write a shard: {error}") from None


class ShardReader:
    """Random access to a shard's records, with ArrayRecord's checksums. Damage is a `FileError`."""

    def __init__(self, storage: Storage, name: str, max_record_bytes: int) -> None:
        self._location, size = storage.location(name), storage.size(name)
        refuse_pointer(storage.read(name, 0, len(POINTER_START)), self._location)
        with storage.local_copy(name) as copy, self._reporting_damage():  # It stays open.
            path = copy.absolute()  # which can't be taken for a network address
            largest, records = _survey(path, size, path.stat().st_ctime_ns)
            if largest > max_record_bytes:
                raise ValueError(
                    f"a record claims {largest:,} bytes, and the limit is {max_record_bytes:,}"
                )
            _users.add(os.getpid())
            self._reader = ArrayRecordReader(bytes(path), _READER_OPTIONS)
            if not self._reader.ok():
                self._reader.close()  # The constructor doesn't raise; this says what went wrong.
            if self._reader.num_records() > records:
                raise ValueError("its index lists more records than it holds")

    def __len__(self) -> int:
        return int(self._reader.num_records())

    def __getitem__(self, index: int) -> bytes:
        if not 0 <= index < len(self):
            raise IndexError(f"{self._location} has no record {index}")
        with self._reporting_damage():
            record: bytes = self._reader.read([index])[0]
        return record

    def __iter__(self) -> Iterator[bytes]:
        return map(self.__getitem__, range(len(self)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # It repeats an error that was already raised.
            self._reader.close()

    @contextlib.contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError, ValueError, IndexError, MemoryError) as error:
            raise_if_exhausted(error)
            cause = error.strerror if isinstance(error, OSError) else error
            raise FileError(self._location, f"can't be read: {cause}") from None


@functools.lru_cache(maxsize=1 << 14)
def _survey(path: Path, size: int, changed_at: int) -> tuple[int, int]:
    """The most bytes that one of the file's containers decompresses to, and the records in all.

    ArrayRecord allocates whatever a container's header asks for, so we read the headers first.
    `changed_at` is for the cache, which spares a trainer this walk when it reopens a shard.
    """
    position = largest = records = containers = 0
    with path.open("rb", buffering=0) as file:
        while position < size:
            header = ContainerHeader.parse(os.pread(file.fileno(), HEADER_SPAN, position), position)
            end = header.end(position)
            if end > size or header.kind not in ("rtpm" if position else "s"):
                raise ValueError(f"it is cut short, damaged or no ArrayRecord at byte {position:,}")
            largest, records = max(largest, header.decoded_bytes), records + header.num_records
            if max(records, containers := containers + 1) > _MAX_RECORDS:
                raise ValueError(f"it claims more than {_MAX_RECORDS:,} records")
            position = end
    return largest, records
