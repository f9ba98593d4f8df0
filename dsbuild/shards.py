"""ArrayRecord files, with errors that are raised when they happen.

A process that has written a shard must not fork: its child crashes on opening a reader.
"""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from dsbuild.errors import DataError


@contextlib.contextmanager
def shard_writer(path: Path, compression: str) -> Iterator[Callable[[bytes], None]]:
    """Gives a function that appends a record. A full disk is an `OSError`, as elsewhere."""
    writer = ArrayRecordWriter(str(path.absolute()), f"group_size:1,{compression}")

    def call(method: Callable[..., None], *arguments: bytes) -> None:
        try:
            method(*arguments)
        except RuntimeError as error:
            raise OSError(f"can't write a shard: {error}") from None

    try:
        yield lambda record: call(writer.write, record)
    except BaseException:
        with contextlib.suppress(RuntimeError):
            writer.close()
        raise
    call(writer.close)


class ShardReader:
    """Random access to a shard's records. Any damage that it meets is a `DataError`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # An absolute path can't be mistaken for a network address.
        options = "readahead_buffer_size:0,max_parallelism:0"
        self._reader = ArrayRecordReader(str(path.absolute()), options)
        if not self._reader.ok():
            with self._reporting_damage():
                self._reader.close()  # The constructor doesn't raise; this says what went wrong.

    def __len__(self) -> int:
        return int(self._reader.num_records())

    def __getitem__(self, index: int) -> bytes:
        if not 0 <= index < len(self):
            raise IndexError(f"{self.path} has no record {index}")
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
        except RuntimeError as error:
            raise DataError(f"can't read {self.path}: {error}") from None
