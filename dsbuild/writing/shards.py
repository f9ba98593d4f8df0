"""Episodes in, published shards out. Builds, exports and `Writer` all write theirs here.

A shard is durable before its receipt is written, so a crash loses at most the shard that was open.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from dsbuild.format import records
from dsbuild.format.chunks import Chunk, chunks_of, spans
from dsbuild.format.columns import omitted_entities
from dsbuild.format.document import sha256_hex
from dsbuild.format.episodes import EpisodeEntry, PlayedEpisode
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.layout import receipt_name, shard_name
from dsbuild.format.receipt import Cursor, EpisodeOrigin, Receipt, ShardFile
from dsbuild.format.shards import shard_writer
from dsbuild.locations.publishing import require_not_cancelled
from dsbuild.spec.episode import ENDED, FAILURE, Split
from dsbuild.system.errors import RunError
from dsbuild.system.files import sha256_of
from dsbuild.system.storage import Storage

_WAITING_BYTES = 16 << 20
"""Records are compressed several at a time, since that empties the processor's caches."""


@dataclass
class StagedShard:
    """A shard under a temporary name. Whoever opened it decides on publishing it."""

    name: str
    """The name that it is to have in its dataset."""
    path: Path
    """Where it lies until then."""
    _write: Callable[[bytes], None]
    _close: Callable[[], None]
    num_chunks: int = 0
    num_rows: int = 0
    _waiting: list[bytes] = field(default_factory=list)
    _waiting_bytes: int = 0

    def add(self, chunk: Chunk) -> None:
        self._waiting.append(record := records.encode(chunk))
        self._waiting_bytes += len(record)
        self.num_chunks += 1
        self.num_rows += len(chunk.frames)
        if self._waiting_bytes >= _WAITING_BYTES:
            self._write_waiting()

    def _write_waiting(self) -> None:
        for record in self._waiting:
            self._write(record)
        self._waiting, self._waiting_bytes = [], 0

    def finish(self) -> ShardFile:
        """Complete the file, and describe it as a receipt does."""
        self._write_waiting()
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


class SplitWriter:
    """Divides one worker's episodes of one split into records, and publishes them in shards."""

    def __init__(
        self,
        folder: Folder,
        frozen: FrozenSpec,
        split: Split,
        worker_id: int,
        last: Receipt | None,
        on_receipt: Callable[[Receipt, str], None] = lambda receipt, sha256: None,
    ) -> None:
        """It goes on after the `last` receipt. `frozen` is spec.json as this worker knows it."""
        self._folder, self._frozen, self._on_receipt = folder, frozen, on_receipt
        self._split, self._worker_id = split, worker_id
        self._is_format_4 = frozen.schema_version >= 4
        """A worker goes on in the format that it was added in, and earlier ones hold less."""
        first = Cursor(episode_index=frozen.share(split, worker_id).start)
        self.cursor = last.cursor if last else first
        """The next chunk to be added."""
        self._open = contextlib.ExitStack()
        self._begin_shard(last.number + 1 if last else 0)

    def add(self, episode: PlayedEpisode, origin: EpisodeOrigin | None = None) -> None:
        """Add the episode from the cursor on. A shard is published as soon as it is full."""
        spec, info = self._frozen.spec, self._frozen.environment
        if not self._is_format_4:
            ending = FAILURE if episode.ending == ENDED else episode.ending
            episode = replace(episode, ending=ending, text="")
        entry, count = EpisodeEntry.of(episode, info), len(spans(episode.length, spec))
        end = Cursor(episode_index=episode.index + 1)
        if not count:  # `tail = drop` leaves it without a record.
            self._entries[entry.index], self.cursor = (entry, origin), end
        for chunk in chunks_of(episode, spec, info, self.cursor.chunk_index) if count else ():
            self._add_chunk(chunk)
            after = Cursor(episode_index=episode.index, chunk_index=chunk.header.chunk_index + 1)
            self._entries[entry.index] = entry, origin
            self.cursor = after if after.chunk_index < count else end
            if not self.room:
                self.flush()

    @property
    def room(self) -> int:
        """The number of records that the open shard can still take."""
        return self._frozen.spec.chunks_per_file - len(self._digests)

    def flush(self) -> None:
        """Publish the open shard, full or not, and then its receipt."""
        if not self._entries:
            return
        storage, shard = self._folder.storage, None
        name = receipt_name(self._split, self._worker_id, self._number)
        with self._open:
            require_not_cancelled(self._folder, self._frozen)
            if self._staged:
                shard = self._staged.finish()
                left_by_crash = self._was_there and not storage.exists(name)
                self._publish_shard(self._staged.path, shard, left_by_crash)
        self._publish_receipt(self._receipt(shard))
        self._begin_shard(self._number + 1)

    def close(self) -> None:
        """Throw away whatever is not published."""
        with contextlib.suppress(OSError):
            self._open.close()

    def _begin_shard(self, number: int) -> None:
        self._number, self._start = number, self.cursor
        self._name = shard_name(self._split, self._worker_id, number)
        self._was_there = self._folder.storage.exists(self._name)
        self._staged: StagedShard | None = None
        self._entries: dict[int, tuple[EpisodeEntry, EpisodeOrigin | None]] = {}
        self._digests: list[str] = []
        self._frame_hashes: list[str] = []
        self._omitted = 0

    def _add_chunk(self, chunk: Chunk) -> None:
        if self._staged is None:
            shard = staged_shard(self._folder.storage, self._name, self._frozen.spec.compression)
            self._staged = self._open.enter_context(shard)
        self._digests.append(records.digest(chunk).hex())
        self._frame_hashes.append(f"{records.frame_hash(chunk):016x}")
        self._omitted += omitted_entities(chunk.columns)
        self._staged.add(chunk)

    def _receipt(self, shard: ShardFile | None) -> Receipt:
        entries, origins = zip(*self._entries.values(), strict=True)
        return Receipt(
            schema_version=self._frozen.schema_version,
            spec_sha256=self._frozen.stamp,
            split=self._split,
            worker_id=self._worker_id,
            number=self._number,
            shard=shard,
            start=self._start,
            cursor=self.cursor,
            episodes=entries,
            digests=tuple(self._digests),
            frame_hashes=tuple(self._frame_hashes) if self._is_format_4 else (),
            omitted_entities=self._omitted,
            origins=tuple(filter(None, origins)),
        )

    def _publish_shard(self, staged: Path, shard: ShardFile, left_by_crash: bool) -> None:
        """A shard that is in the way is from a concurrent run of this worker, and must equal ours.

        Only one that a crash left without its receipt is replaced.
        """
        storage = self._folder.storage
        if left_by_crash:
            storage.replace(staged, shard.path)
        elif not storage.publish(staged, shard.path) and storage.sha256(shard.path) != shard.sha256:
            raise self._conflict(shard.path)
        require_not_cancelled(self._folder, self._frozen, shard.path)

    def _publish_receipt(self, receipt: Receipt) -> None:
        folder, name, data = self._folder, receipt.name, receipt.to_bytes()
        if not folder.storage.publish_bytes(data, name):
            data = folder.read(name, Receipt.max_bytes)
            if Receipt.parse(data, folder.where(name)) != receipt:
                raise self._conflict(name)
        require_not_cancelled(folder, self._frozen, name)
        self._on_receipt(receipt, sha256_hex(data))

    def _conflict(self, name: str) -> RunError:
        return RunError(
            f"another run of this worker published a different {self._folder.where(name)}, which "
            f"stays.\nThe two differ in their libraries or CPU, or the policy is not "
            f"deterministic. Let that run finish, or resume once it has stopped."
        )
