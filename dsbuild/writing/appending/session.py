"""A written dataset's files, from the opening of a `Writer` to its close.

Each session adds one worker, as an extension does, so readers keep the last manifest meanwhile.
Until the close, spec.json gives that worker more episodes than it will ever have, and every other
command takes it for unfinished. A session that was killed goes on in the next.
"""

import warnings

from dsbuild.format.chunks import spans
from dsbuild.format.episodes import PlayedEpisode
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import Facts, FrozenSpec
from dsbuild.format.layout import LOGS, RECEIPTS, SPEC, parse_name
from dsbuild.format.manifest import Manifest
from dsbuild.format.receipt import Receipt
from dsbuild.locations.members import Member, members_of
from dsbuild.locations.publishing import cancel_extension, publish_spec
from dsbuild.locations.recognition import is_dataset, require_empty
from dsbuild.reading.sources.receipts import Receipts
from dsbuild.spec.episode import NO_LEVEL, SPLITS, Split
from dsbuild.spec.model import MAX_EPISODES
from dsbuild.system.errors import DataError, RunError, UsageError, counted
from dsbuild.system.locks import FileLock
from dsbuild.system.task_pool import TaskPool
from dsbuild.writing.manifests import merge_members
from dsbuild.writing.shards import SplitWriter
from dsbuild.writing.shares import ShareWriter


class Session:
    """Making one takes the folder's lock, and recovers what a killed session had finished."""

    def __init__(self, folder: Folder) -> None:
        _require_writable(folder)
        try:
            self._lock = FileLock(folder.storage.local_path(f"{LOGS}/writer.lock"))
        except BlockingIOError:
            raise UsageError(
                f"another Writer has {folder} open. Close that first, or give each its own folder; "
                "`dsbuild.open` reads several as one."
            ) from None
        self._folder = folder
        self.frozen: FrozenSpec | None = None
        """spec.json as it is now. None until the dataset's first episode comes."""
        self.num_episodes = dict.fromkeys(SPLITS, 0)
        self.split_of_level: dict[int, Split] = {}
        self._published: Member | None = None
        """The dataset as of the last close."""
        self._shards: dict[Split, SplitWriter] = {}
        """Empty while this session has no episode."""
        try:
            if folder.storage.exists(SPEC):
                self._take_over()
        except BaseException:
            self.release()
            raise

    @property
    def is_open(self) -> bool:
        return self._lock.is_held

    def add(self, episode: PlayedEpisode, split: Split, facts: Facts) -> None:
        """`facts` describe the dataset with this episode in it. Any failure ends the session."""
        try:
            if not self._shards:
                self._begin(self._publish_spec(facts), {})
            elif self.frozen and facts is not self.frozen.facts:
                self._publish_spec(facts)
            shards = self._shards[split]
            # A shard ends with an episode, since after a kill nobody could give us the rest.
            if len(spans(episode.length, facts.spec)) > shards.room:
                shards.flush()
            shards.add(episode)
        except BaseException as error:
            self.release()
            error.add_note("This closed the writer. The next one keeps every finished shard.")
            raise
        self._count(split, [episode.level_seed])

    def flush(self) -> None:
        for shards in self._shards.values():
            shards.flush()

    def close(self) -> Manifest | None:
        """Publish the manifest, and return it. A dataset without episodes has none."""
        try:
            if not (self._shards and self.frozen):
                return self._published.manifest if self._published else None
            self.flush()
            frozen = self._publish_spec(self.frozen.facts, self.num_episodes)
            # Its share is complete now, so this writes only the worker's metadata.
            ShareWriter(self._folder, frozen, frozen.worker_ids[-1]).write(lambda *_: ())
            return self._merge()
        finally:
            self.release()

    def release(self) -> None:
        """Let go of the folder, and of any shard that is still open."""
        for shards in self._shards.values():
            shards.close()
        self._lock.release()

    def _take_over(self) -> None:
        folder = self._folder
        folder.storage.sweep()
        last = self._recover(member) if (member := Member(folder)).unfinished_workers else {}
        if not folder.storage.exists(SPEC):
            return
        if not last and Member(folder).state in ("unmerged", "extending"):
            self._merge()  # The kill came at the very end of a close.
        member = Member(folder)
        if member.state == "damaged" or member.left_out:
            problem = f"{folder} lacks some of its files, so nothing is added to it"
            raise DataError(f"{problem}. See `dsbuild validate {folder.quoted}`.")
        self.frozen = member.frozen
        if not last or member.frozen.num_extensions:
            self._published = member
            for split in SPLITS:
                self._count(split, Receipts(member, split).table("labels")["level_seed"].tolist())
        if last:
            self._begin(self._publish_spec(member.frozen.facts), last)

    def _recover(self, member: Member) -> dict[Split, Receipt]:
        """Count the whole episodes in a stopped session's shards, and remove its other files.

        Returns the last receipt of each split that has any.
        """
        folder, frozen, last = self._folder, member.frozen, dict[Split, Receipt]()
        worker_id = frozen.worker_ids[-1]
        if member.unfinished_workers != [worker_id]:
            problem = f"{folder} lacks the metadata of an earlier writer"
            raise DataError(f"{problem}. Write it again with `dsbuild repair {folder.quoted}`.")
        for split in SPLITS:
            for receipt, _ in folder.receipts(frozen, split, worker_id):
                if not receipt.cursor.chunk_index:  # Or else it lies within one long episode.
                    last[split] = receipt
                    self._count(split, [entry.level_seed for entry in receipt.episodes])
        for name in [*reversed(folder.receipt_names()), *folder.shard_names()]:
            split, owner, number = parse_name(name) or ("train", None, 0)
            if owner == worker_id and (split not in last or number > last[split].number):
                folder.storage.remove(name)
        if last:
            kept = counted(sum(self.num_episodes.values()), "episode")
            warnings.warn(
                f"a writer of {folder} was stopped; the {kept} that it had finished are kept",
                stacklevel=1,
            )
        elif frozen.num_extensions:
            cancel_extension(member)
        else:
            folder.storage.remove(SPEC)
        return last

    def _begin(self, frozen: FrozenSpec, last: dict[Split, Receipt]) -> None:
        worker_id = frozen.worker_ids[-1]
        for split in SPLITS:
            self._shards[split] = SplitWriter(
                self._folder, frozen, split, worker_id, last.get(split)
            )

    def _count(self, split: Split, levels: list[int]) -> None:
        self.num_episodes[split] += len(levels)
        self.split_of_level.update((level, split) for level in levels if level != NO_LEVEL)

    def _publish_spec(self, facts: Facts, totals: dict[Split, int] | None = None) -> FrozenSpec:
        """Replace spec.json with that of this session. Without `totals`, it is open-ended."""
        folder, before = self._folder, self._published
        new = FrozenSpec.written(
            facts,
            totals or dict.fromkeys(SPLITS, MAX_EPISODES),
            (before.published_spec, before.manifest.content_sha256) if before else None,
        )
        # Some cluster file systems have no locks, and then this is what notices a second writer.
        if not (folder.publish(new, SPEC) if self.frozen is None else self._is_untouched()):
            raise RunError(f"another program has changed {folder.where(SPEC)} meanwhile")
        publish_spec(folder, new)  # This keeps a copy for the readers, at a session's start.
        folder.replace(new, SPEC)
        self.frozen = new
        return new

    def _is_untouched(self) -> bool:
        return bool(self.frozen and self._folder.frozen_spec().spec == self.frozen.spec)

    def _merge(self) -> Manifest:
        return merge_members(members_of(self._folder), TaskPool(1))[""]


def _require_writable(folder: Folder) -> None:
    """Raises unless the folder is free, or a `Writer` made its dataset."""
    if folder.storage.is_remote:
        raise UsageError(f"a Writer needs a local folder. Write there, and push it to {folder}.")
    if not is_dataset(folder):
        # A session that was killed before its first receipt leaves these, empty.
        own = [split for split in SPLITS if not folder.storage.names_in(split)]
        own += [] if folder.receipt_names() else [RECEIPTS]
        require_empty(folder, folder.storage.names_in(), also_allowed=own)
    elif not Member(folder).frozen.provenance.written:
        raise UsageError(
            f"a Writer can't add to {folder}, which it didn't write. Write to another folder; "
            "`dsbuild.open` reads several as one."
        )
