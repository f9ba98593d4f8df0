"""Writing chunks to a shard under a temporary name. Whoever opened it decides on publishing it."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from dsbuild.format import records
from dsbuild.format.chunks import Chunk
from dsbuild.format.receipt import ShardFile
from dsbuild.format.shards import shard_writer
from dsbuild.system.files import sha256_of
from dsbuild.system.storage import Storage


@dataclass
class StagedShard:
    name: str
    """The name that it is to have in its dataset."""
    path: Path
    """Where it lies until then."""
    _write: Callable[[bytes], None]
    _close: Callable[[], None]
    num_chunks: int = 0
    num_rows: int = 0

    def add(self, chunk: Chunk) -> None:
        self._write(records.encode(chunk))
        self.num_chunks += 1
        self.num_rows += len(chunk.frames)

    def finish(self) -> ShardFile:
        """Complete the file, and describe it as a receipt does."""
        self._close()
        return ShardFile(
            path=self.name,
            size_bytes=self.path.stat().st_size,
            sha256=sha256_of(self.path),
            num_chunks=self.num_chunks,
            num_rows=self.num_rows,
        )


@contextlib.contextmanager
def staged_shard(storage: Storage, name: str, compression: str) -> Iterator[StagedShard]:
    """An empty shard. Its temporary file is gone when the block ends."""
    with storage.staged() as path, contextlib.ExitStack() as writing:
        write = writing.enter_context(shard_writer(path, compression))
        yield StagedShard(name, path, write, writing.close)
