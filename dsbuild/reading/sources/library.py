"""Reading a record through ArrayRecord's library, from any thread of any process.

Only a file in an unknown layout, or a damaged one, needs it. The library doesn't survive a fork:
its first read or write starts a thread that waits on a lock, with the condition on its own stack.
A forked child gives that stack to its next thread, and then crashes or hangs in its next read. So
a child that has inherited the library calls it in a fresh interpreter.
"""

import functools
import os
import sys
from typing import TYPE_CHECKING

from dsbuild.format.folder import Folder
from dsbuild.format.receipt import ShardFile
from dsbuild.system.errors import FileError
from dsbuild.system.interpreter import Interpreter

if TYPE_CHECKING:
    from dsbuild.format.shards import ShardReader

_MAX_OPEN_SHARDS = 64
_interpreter: Interpreter | None = None


def read_record(folder: Folder, file: ShardFile, position: int, max_bytes: int) -> bytes:
    """Raises `FileError` if the shard is missing or damaged."""
    if _interpreter:
        return _interpreter.call(read_record, folder, file, position, max_bytes)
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
    _interpreter = (
        Interpreter() if "array_record.python.array_record_module" in sys.modules else None
    )


os.register_at_fork(after_in_child=_after_fork)
