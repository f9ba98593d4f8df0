"""Writing one worker's share, from wherever it had stopped, and then its metadata."""

import contextlib
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import TypeAlias

from dsbuild.format.episodes import EpisodeEntry, PlayedEpisode
from dsbuild.format.folder import Folder, HashedReceipt
from dsbuild.format.frozen import FrozenSpec
from dsbuild.format.layout import metadata_name
from dsbuild.format.receipt import EpisodeOrigin, Receipt
from dsbuild.format.tally import Tally
from dsbuild.format.worker_metadata import Run, WorkerMetadata
from dsbuild.locations.publishing import require_not_cancelled
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.errors import DataError, FileError
from dsbuild.system.progress import OnProgress, Progress, ignore
from dsbuild.writing.shards import SplitWriter

GetEpisodes: TypeAlias = Callable[[Split, range, EpisodeEntry | None], Iterable[PlayedEpisode]]
"""Gives the episodes at some indices. The entry is the first one's, if it is partly written."""


class ShareWriter:
    def __init__(
        self,
        folder: Folder,
        frozen: FrozenSpec,
        worker_id: int,
        on_progress: OnProgress = ignore,
        origin_of: Callable[[Split, int], EpisodeOrigin] | None = None,
    ) -> None:
        """`origin_of` says where each episode of an export comes from."""
        self._folder, self._frozen, self._worker_id = folder, frozen.of_worker(worker_id), worker_id
        self._on_progress, self._origin_of = on_progress, origin_of
        self._progress = Progress(worker_id, env=frozen.spec.env)
        self._tallies = {split: Tally(frozen) for split in SPLITS}

    def write(self, get_episodes: GetEpisodes) -> None:
        folder, frozen, started_at = self._folder, self._frozen, datetime.now(UTC)
        folder.storage.sweep()
        latest = {split: self._recount(split) for split in SPLITS}
        self._on_progress(self._progress)
        for split in SPLITS:
            self._write_split(split, get_episodes, latest[split])
        require_not_cancelled(folder, frozen)
        splits = {split: tally.summary() for split, tally in self._tallies.items()}
        metadata = WorkerMetadata.of(frozen, self._worker_id, splits, Run.ending_now(started_at))
        if folder.publish(metadata, name := metadata_name(self._worker_id)):
            require_not_cancelled(folder, frozen, name)

    def _recount(self, split: Split) -> Receipt | None:
        """Take in what earlier runs published, and return the last receipt."""
        receipt, published = None, self._folder.receipts(self._frozen, split, self._worker_id)
        for receipt, sha256 in self._folder.storage.map(self._with_its_shard, published):
            self._tallies[split].add(receipt, sha256)
            for entry in receipt.new_episodes:
                self._progress = self._progress.after(entry.outcome, entry.length)
        return receipt

    def _write_split(self, split: Split, get_episodes: GetEpisodes, last: Receipt | None) -> None:
        worker_id, count = self._worker_id, self._tallies[split].add
        shards = SplitWriter(self._folder, self._frozen, split, worker_id, last, count)
        resumed = last.episodes[-1] if last and last.cursor.chunk_index else None
        indices = range(shards.cursor.episode_index, self._frozen.share(split, worker_id).stop)
        with contextlib.closing(shards):
            for episode in get_episodes(split, indices, resumed) if indices else ():
                if not shards.cursor.chunk_index:  # Or else its receipt has been counted.
                    self._progress = self._progress.after(episode.ending.outcome, episode.length)
                    self._on_progress(self._progress)
                shards.add(episode, self._origin_of and self._origin_of(split, episode.index))
            shards.flush()

    def _with_its_shard(self, found: HashedReceipt) -> HashedReceipt:
        try:
            if found.receipt.shard:
                self._folder.check_size(found.receipt.shard)
        except FileError as error:
            advice = f"Rebuild it with `dsbuild repair {self._folder.quoted}`."
            raise DataError(f"{error}\n{advice}") from None
        return found
