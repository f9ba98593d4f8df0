"""A written dataset's files, from the opening of a `Writer` to its close.

Each session adds one worker, as an extension does, so readers keep the last manifest meanwhile.
A session that was killed leaves spec.json open, and goes on in the next.
"""

import os
import threading
import warnings

from dsbuild.format.chunks import spans
from dsbuild.format.episodes import PlayedEpisode
from dsbuild.format.folder import Folder
from dsbuild.format.frozen import Facts, FrozenSpec
from dsbuild.format.layout import LOGS, RECEIPTS, SPEC, metadata_name, parse_name
from dsbuild.format.manifest import Manifest
from dsbuild.format.receipt import Receipt
from dsbuild.locations.members import Member, members_of
from dsbuild.locations.publishing import cancel_extension, publish_entry, publish_spec
from dsbuild.locations.recognition import is_dataset, require_empty
from dsbuild.reading.sources.receipts import Receipts
from dsbuild.spec.episode import NO_LEVEL, SPLITS, Split
from dsbuild.system.errors import DataError, RunError, UsageError, counted
from dsbuild.system.forks import never_finalize
from dsbuild.system.locks import FileLock
from dsbuild.system.signals import uninterrupted
from dsbuild.system.task_pool import TaskPool
from dsbuild.writing.manifests import merge_members
from dsbuild.writing.shards import SplitWriter
from dsbuild.writing.shares import ShareWriter

_AFTER_FAILURE = "This closed the writer. The next one keeps every finished shard."


class Session:
    """Making one takes the folder's lock, and recovers what a killed session had finished."""

    def __init__(self, folder: Folder) -> None:
        _require_writable(folder)
        self.folder, self._lock, self._process = folder, _lock_of(folder), os.getpid()
        self.turn = threading.RLock()
        """What a thread holds while it adds an episode."""
        self.frozen: FrozenSpec | None = None
        """spec.json as it is now. None until the dataset's first episode comes."""
        self.manifest: Manifest | None = None
        """The one that readers get."""
        self.num_episodes = dict.fromkeys(SPLITS, 0)
        self.split_of_level: dict[int, Split] = {}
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
        with uninterrupted():  # Half an episode would spoil the shard for those before it.
            try:
                if not (self._shards and self.frozen and facts is self.frozen.facts):
                    self._publish_spec(self._spec_with(facts))
                self._shards = self._shards or self._split_writers({})
                shards, count = self._shards[split], len(spans(episode.length, facts.spec))
                # Only whole episodes survive a kill, so one that needs several shards has its own.
                if count > shards.room:
                    shards.flush()
                shards.add(episode)
                if count > facts.spec.chunks_per_file:
                    shards.flush()
            except BaseException as error:
                self.release()
                error.add_note(_AFTER_FAILURE)
                raise
            self._count(split, [episode.level_seed])

    def close(self, publish: bool = True) -> None:
        """Finish the open shards, and let go. A forked child leaves that to its parent."""
        if os.getpid() != self._process:
            never_finalize(self)
            return
        with self.turn, uninterrupted():
            try:
                if not (self.is_open and self._shards and self.frozen):
                    return
                for shards in self._shards.values():
                    shards.flush()
                if publish:
                    closed = self._spec_with(self.frozen.facts, self.num_episodes)
                    # Its share is complete, so this writes only the worker's metadata.
                    ShareWriter(self.folder, closed, closed.worker_ids[-1]).write(lambda *_: ())
                    self._publish_spec(closed)
                    self._merge()
            except Exception as error:
                error.add_note(_AFTER_FAILURE)
                raise
            finally:
                self.release()

    def release(self) -> None:
        """Let go of the folder, and throw away any shard that is still open."""
        for shards in self._shards.values():
            shards.close()
        self._lock.release()

    def _take_over(self) -> None:
        folder = self.folder
        folder.storage.sweep()
        last = self._recover(member) if (member := Member(folder)).frozen.is_open else {}
        if not folder.storage.exists(SPEC):
            return
        if not last and Member(folder).state in ("unmerged", "extending"):
            self._merge()  # The kill came at the very end of a close.
        member = Member(folder)
        own_worker = [member.frozen.worker_ids[-1]] if last else []
        if member.state == "damaged" or member.left_out or member.unfinished_workers != own_worker:
            problem = f"{folder} lacks some of its files, so nothing is added to it"
            raise DataError(f"{problem}. See `dsbuild validate {folder.quoted}`.")
        self.frozen = member.frozen
        if not last or member.frozen.num_extensions:
            self.manifest = member.manifest
            for split in SPLITS:
                self._count(split, Receipts(member, split).table("labels")["level_seed"].tolist())
        if last:
            self._shards = self._split_writers(last)

    def _recover(self, member: Member) -> dict[Split, Receipt]:
        """Count the whole episodes in a stopped session's shards, and remove its other files.

        Returns the last receipt of each split that has any.
        """
        folder, frozen, last = self.folder, member.frozen, dict[Split, Receipt]()
        worker_id = frozen.worker_ids[-1]
        for split in SPLITS:
            for receipt, _ in folder.receipts(frozen, split, worker_id):
                if not receipt.cursor.chunk_index:  # Or else it lies within one long episode.
                    last[split] = receipt
                    self._count(split, [entry.level_seed for entry in receipt.episodes])
        folder.storage.remove(metadata_name(worker_id))
        for name in [*reversed(folder.receipt_names()), *folder.shard_names()]:
            split, owner, number = parse_name(name) or ("train", None, 0)
            if owner == worker_id and (split not in last or number > last[split].number):
                folder.storage.remove(name)
        if not last and frozen.num_extensions:
            cancel_extension(member)
        elif not last:
            folder.storage.remove(SPEC)
        kept = counted(sum(self.num_episodes.values()), "episode")
        warnings.warn(
            f"a writer of {folder} was stopped; keeping the {kept} that it had finished",
            stacklevel=1,
        )
        return last

    def _split_writers(self, last: dict[Split, Receipt]) -> dict[Split, SplitWriter]:
        assert self.frozen
        frozen, worker_id = self.frozen, self.frozen.worker_ids[-1]
        return {s: SplitWriter(self.folder, frozen, s, worker_id, last.get(s)) for s in SPLITS}

    def _count(self, split: Split, levels: list[int]) -> None:
        self.num_episodes[split] += len(levels)
        self.split_of_level.update((level, split) for level in levels if level != NO_LEVEL)

    def _spec_with(self, facts: Facts, totals: dict[Split, int] | None = None) -> FrozenSpec:
        before = None
        if self.frozen and self.manifest:
            before = self.frozen.of_manifest(self.manifest.spec), self.manifest.content_sha256
        return FrozenSpec.written(facts, totals, before)

    def _publish_spec(self, new: FrozenSpec) -> None:
        folder, old = self.folder, self.frozen
        # Locks may hold on one machine only, and a build takes none.
        if not (folder.frozen_spec().spec == old.spec if old else folder.publish(new, SPEC)):
            raise RunError(f"another program has changed {folder.where(SPEC)} meanwhile")
        if old and old.is_open:
            folder.replace(new, SPEC)
        elif old:
            publish_spec(folder, new)  # This keeps a copy of the old one, for readers.
        self.frozen = new

    def _merge(self) -> None:
        self.manifest = merge_members(members_of(self.folder), TaskPool(1))[""]
        publish_entry(self.folder, self.manifest)


def _lock_of(folder: Folder) -> FileLock:
    try:
        return FileLock(folder.storage.local_path(f"{LOGS}/writer/lock"))
    except BlockingIOError as error:
        way_out = f" If that writer was killed, delete {error.filename}." if error.filename else ""
        raise UsageError(
            f"another Writer has {folder} open. Close that first, or give each its own folder; "
            f"`dsbuild.open` reads several as one.{way_out}"
        ) from None


def _require_writable(folder: Folder) -> None:
    """Raises unless the folder is free, or a `Writer` made its dataset."""
    if folder.storage.is_remote:
        raise UsageError(f"a Writer needs a local folder. Write there, and push it to {folder}.")
    if not is_dataset(folder):
        # A session that was killed before its first receipt leaves these, empty.
        own: list[str] = [split for split in SPLITS if not folder.storage.names_in(split)]
        own += [] if folder.receipt_names() else [RECEIPTS]
        require_empty(folder, folder.storage.names_in(), also_allowed=own)
    elif not Member(folder).frozen.provenance.written:
        raise UsageError(
            f"a Writer can't add to {folder}, which it didn't write. Write to another folder; "
            "`dsbuild.open` reads several as one."
        )
