"""Episodes in, published shards out: one worker's share, from wherever it had stopped.

The order is shard, receipt, worker metadata. Each is durable before the next is written, so a
crash loses at most the shard that was open.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, TypeAlias

from dsbuild.format import records
from dsbuild.format.chunks import Chunk, chunks_of, spans
from dsbuild.format.columns import omitted_entities
from dsbuild.format.document import sha256_hex
from dsbuild.format.episodes import EpisodeEntry, PlayedEpisode
from dsbuild.format.folder import Folder, HashedReceipt
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.layout import metadata_name, receipt_name, shard_name
from dsbuild.format.receipt import Cursor, EpisodeOrigin, Receipt, ShardFile
from dsbuild.format.shards import shard_writer
from dsbuild.format.tally import SplitSummary, Tally
from dsbuild.format.worker_metadata import Run, WorkerMetadata
from dsbuild.locations.publishing import cancelled, is_cancelled
from dsbuild.spec.episode import ENDED, FAILURE, SPLITS, Split
from dsbuild.system.errors import DataError, FileError, RunError
from dsbuild.system.files import sha256_of
from dsbuild.system.progress import OnProgress, Progress, ignore
from dsbuild.system.storage import Storage

GetEpisodes: TypeAlias = Callable[[Split, range, EpisodeEntry | None], Iterable[PlayedEpisode]]
"""Gives the episodes at some indices. The entry is the first one's, if it is partly written."""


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


class _NextChunk(NamedTuple):
    entry: EpisodeEntry
    chunk: Chunk | None
    """The chunk, or None for an episode that `tail = drop` leaves without a record."""
    after: Cursor
    """Where the worker goes on once this is written."""


class ShareWriter:
    """Divides episodes into chunks, encodes those as records, and publishes them in shards."""

    def __init__(
        self,
        folder: Folder,
        frozen: FrozenSpec,
        worker_id: int,
        on_progress: OnProgress = ignore,
        origin_of: Callable[[Split, int], EpisodeOrigin] | None = None,
    ) -> None:
        """`origin_of` says where each episode of a listed dataset comes from."""
        self._folder, self._frozen, self._worker_id = folder, frozen.of_worker(worker_id), worker_id
        self._is_format_4 = self._frozen.schema_version >= 4
        """A worker goes on in the format that it was added in, and earlier ones hold less."""
        self._on_progress, self._origin_of = on_progress, origin_of
        self._progress = Progress(worker_id, env=frozen.spec.env)
        self._tallies = {split: Tally(frozen) for split in SPLITS}

    def write(self, get_episodes: GetEpisodes) -> None:
        started_at = datetime.now(UTC)
        self._folder.storage.sweep()
        latest = {split: self._recount(split) for split in SPLITS}
        self._on_progress(self._progress)
        splits = {split: self._write_split(split, get_episodes, latest[split]) for split in SPLITS}
        self._require_not_cancelled()
        run = Run.ending_now(started_at)
        metadata = WorkerMetadata.of(self._frozen, self._worker_id, splits, run)
        if self._folder.publish(metadata, name := metadata_name(self._worker_id)):
            self._require_not_cancelled(name)

    def _recount(self, split: Split) -> Receipt | None:
        """Take in what earlier runs published, and return the last receipt."""
        receipt, published = None, self._folder.receipts(self._frozen, split, self._worker_id)
        for receipt, sha256 in self._folder.storage.map(self._with_its_shard, published):
            self._tallies[split].add(receipt, sha256)
            for entry in receipt.new_episodes:
                self._progress = self._progress.after(entry.outcome, entry.length)
        return receipt

    def _write_split(
        self, split: Split, get_episodes: GetEpisodes, last: Receipt | None
    ) -> SplitSummary:
        share = self._frozen.share(split, self._worker_id)
        cursor = last.cursor if last else Cursor(episode_index=share.start)
        resumed = last.episodes[-1] if last and cursor.chunk_index else None
        episodes = get_episodes(split, range(cursor.episode_index, share.stop), resumed)
        chunks = self._chunks(episodes, cursor.chunk_index)
        for number in itertools.count(last.number + 1 if last else 0):
            if cursor.episode_index == share.stop:
                break
            receipt = self._write_shard(split, number, cursor, chunks)
            self._publish_receipt(receipt)
            cursor = receipt.cursor
        return self._tallies[split].summary()

    def _chunks(self, episodes: Iterable[PlayedEpisode], first_chunk: int) -> Iterator[_NextChunk]:
        spec, info = self._frozen.spec, self._frozen.environment
        for episode in episodes:
            if episode.ending == ENDED and not self._is_format_4:
                episode = replace(episode, ending=FAILURE)
            entry = EpisodeEntry.of(episode, info)
            if not first_chunk:
                self._progress = self._progress.after(entry.outcome, entry.length)
                self._on_progress(self._progress)
            count = len(spans(episode.length, spec))
            next_episode = Cursor(episode_index=episode.index + 1)
            if not count:
                yield _NextChunk(entry, None, next_episode)
            for chunk in chunks_of(episode, spec, info, first_chunk):
                after = Cursor(
                    episode_index=episode.index, chunk_index=chunk.header.chunk_index + 1
                )
                yield _NextChunk(entry, chunk, after if after.chunk_index < count else next_episode)
            first_chunk = 0

    def _write_shard(
        self, split: Split, number: int, start: Cursor, chunks: Iterator[_NextChunk]
    ) -> Receipt:
        spec, name = self._frozen.spec, shard_name(split, self._worker_id, number)
        storage = self._folder.storage
        was_there = storage.exists(name)
        entries: dict[int, EpisodeEntry] = {}
        digests: list[str] = []
        frame_hashes: list[str] = []
        omitted, cursor, shard = 0, start, None
        with staged_shard(storage, name, spec.compression) as staged:
            for entry, chunk, cursor in chunks:  # noqa: B007 (the last cursor is the receipt's)
                entries[entry.index] = entry
                if chunk:
                    staged.add(chunk)
                    digests.append(records.digest(chunk).hex())
                    frame_hashes.append(f"{records.frame_hash(chunk):016x}")
                    omitted += omitted_entities(chunk.columns)
                if staged.num_chunks == spec.chunks_per_file:
                    break
            self._require_not_cancelled()
            if staged.num_chunks:
                shard = staged.finish()
                has_receipt = storage.exists(receipt_name(split, self._worker_id, number))
                self._publish_shard(staged.path, shard, left_by_crash=was_there and not has_receipt)
        return Receipt(
            schema_version=self._frozen.schema_version,
            spec_sha256=self._frozen.spec_sha256,
            split=split,
            worker_id=self._worker_id,
            number=number,
            shard=shard,
            start=start,
            cursor=cursor,
            episodes=tuple(entries.values()),
            digests=tuple(digests),
            frame_hashes=tuple(frame_hashes) if self._is_format_4 else (),
            omitted_entities=omitted,
            origins=tuple(self._origin_of(split, i) for i in entries) if self._origin_of else (),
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
        self._require_not_cancelled(shard.path)

    def _publish_receipt(self, receipt: Receipt) -> None:
        folder, name, data = self._folder, receipt.name, receipt.to_bytes()
        if not folder.storage.publish_bytes(data, name):
            data = folder.read(name, Receipt.max_bytes)
            if Receipt.parse(data, folder.where(name)) != receipt:
                raise self._conflict(name)
        self._require_not_cancelled(name)
        self._tallies[receipt.split].add(receipt, sha256_hex(data))

    def _with_its_shard(self, found: HashedReceipt) -> HashedReceipt:
        try:
            if found.receipt.shard:
                self._folder.check_size(found.receipt.shard)
        except FileError as error:
            advice = f"Rebuild it with `dsbuild repair {self._folder.quoted}`."
            raise DataError(f"{error}\n{advice}") from None
        return found

    def _require_not_cancelled(self, just_published: str | None = None) -> None:
        """Stop an extension's worker once that has been cancelled.

        Cancelling removes the files that it finds, so a worker takes back one that came too late.
        """
        if is_cancelled(self._folder, self._frozen):
            if just_published:
                self._folder.storage.remove(just_published)
            raise cancelled(self._folder)

    def _conflict(self, name: str) -> RunError:
        return RunError(
            f"another run of this worker published a different {self._folder.where(name)}, which "
            f"stays.\nThe two differ in their libraries or CPU, or the policy is not "
            f"deterministic. Let that run finish, or resume once it has stopped."
        )
