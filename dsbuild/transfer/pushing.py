"""From a folder to a bucket, another folder, or the Hub with its limits, commits and card."""

import contextlib
import os
import posixpath
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from dsbuild.format.folder import Folder
from dsbuild.format.layout import CARD
from dsbuild.locations.members import members_of
from dsbuild.outputs import card
from dsbuild.system.bar import open_bar
from dsbuild.system.errors import UsageError, counted
from dsbuild.system.remote.hub import HubStorage
from dsbuild.system.task_pool import TaskPool
from dsbuild.transfer.contents import CopyContents, File, Kind, read_contents, read_export
from dsbuild.transfer.copying import DEFAULT_JOBS, Copier, Transfer, require_present, resumable
from dsbuild.transfer.destination import require_outside
from dsbuild.transfer.readme import card_files, read_card

FILES_PER_COMMIT = 99
FILES_PER_FOLDER = 9_999
FILES_PER_REPOSITORY = 99_999
"""The most that the Hub's documentation allows. Only the limit on a folder is enforced."""


@resumable()
def push(
    path: str | os.PathLike[str],
    url: str | os.PathLike[str],
    *,
    light: bool = False,
    public: bool = False,
    jobs: int | None = None,
) -> Transfer:
    """Copy a finished dataset, a collection or a Parquet export, or go on with such a copy.

    `light` leaves out the shards, which `pull` can rebuild. A new repository on the Hub is private
    unless `public` is set. `jobs` files are under way at once.
    """
    source, target = Folder.at(path), Folder.at(url)
    pool, storage = TaskPool(DEFAULT_JOBS if jobs is None else jobs), target.storage
    if public and not isinstance(storage, HubStorage):
        raise UsageError(f"--public is for the Hub; who can read {target} is not up to dsbuild")
    require_outside(source, target)
    members = members_of(source)
    contents = read_export(members, pool) or read_contents(members, pool)
    if light and not contents.members:
        raise UsageError(f"{source} has no receipts to rebuild it from, so it can't go --light")
    for member in contents.members if light else ():
        member.manifest.spec.capabilities.require("play", "--light")
    files = [file for file in contents.files if not (light and file.kind == Kind.SHARD)]
    left_out = [file for file in contents.files if light and file.kind == Kind.SHARD]
    repository = None
    if isinstance(storage, HubStorage):
        _check_hub_limits(source, files)
        require_present(source, files)
        repository = _Repository.open(storage, public=public)

    copier = Copier(contents, target, pool)
    destination = copier.destination
    absent = [shard for shard in left_out if not copier.was_there(shard.name)]
    shards = list(filter(destination.needs, absent))
    needed = copier.needed([*files, *shards, *destination.column_files()])
    if shards:
        warnings.warn(
            f"{target} has shards, so it also gets the {counted(len(shards), 'new one')} that "
            "keep its splits whole",
            stacklevel=1,
        )
    # An export has no spec, so an earlier copy of it is known by its files.
    is_copy = destination.is_recognised or copier.was_there(contents.files[0].name)
    if repository:
        files_of_card = _card_for_hub(contents, repository.storage, is_light=absent != shards)
        needed += card_files(files_of_card, copier, is_copy=is_copy)
        repository.upload(sorted([*destination.kept, *needed], key=lambda f: f.kind), copier)
    else:
        copier.copy([*destination.kept, *needed])
        # The card is compared only now, since someone may edit it while the shards are copied.
        copier.copy(card_files(read_card(source), copier, is_copy=is_copy))
        copier.remove_superseded()
    return copier.done


@dataclass
class _Repository:
    """A repository on the Hub, and the commit that the next one must follow."""

    storage: HubStorage
    head: str

    @classmethod
    def open(cls, storage: HubStorage, *, public: bool) -> Self:
        """The repository to push to, which is made if it is not there."""
        is_private, head = storage.create(private=not public)
        url = storage.location()
        if not (is_private or public):
            raise UsageError(f"{url} exists, and anyone can read it. To go on, add --public.")
        if is_private and public:
            warnings.warn(f"{url} exists, and stays private", stacklevel=1)
        return cls(storage, head)

    def upload(self, files: Sequence[File], copier: Copier) -> None:
        starts = range(0, len(files), FILES_PER_COMMIT)
        if len(starts) > 1:
            warnings.warn(
                f"uploading {len(files):,} files in {len(starts):,} commits of at most "
                f"{FILES_PER_COMMIT} files. The Hub allows only so many in an hour; if it stops "
                f"the push, push again later to go on.",
                stacklevel=1,
            )
        with open_bar("uploading", len(files), "files") as bar:
            for start in starts:
                batch = files[start : start + FILES_PER_COMMIT]
                message = f"Upload files {start + 1} to {start + len(batch)} of {len(files)}"
                self._commit(batch, message, copier)
                bar.advance(len(batch))
        if superseded := list(copier.destination.superseded()):
            self.storage.commit({}, "Remove superseded files", self.head, 1, deleted=superseded)

    def _commit(self, files: Sequence[File], message: str, copier: Copier) -> None:
        with contextlib.ExitStack() as stack:
            paths = copier.pool.quietly(lambda f: stack.enter_context(copier.checked(f)), files)
            # The client shows the progress of each path, which is of use only for shards.
            named = {file.name: file.data or path for file, path in zip(files, paths, strict=True)}
            self.head = self.storage.commit(named, message, self.head, copier.pool.jobs or 1)
            copier.record(files, (path.stat().st_size for path in paths))


def _check_hub_limits(source: Folder, files: Sequence[File]) -> None:
    advice = (
        f"Make larger shards with `dsbuild export {source.quoted} --format array_record "
        f"--chunks-per-file N -o OUT`."
    )
    [(folder, count)] = Counter(posixpath.dirname(file.name) for file in files).most_common(1)
    if count > FILES_PER_FOLDER:
        raise UsageError(
            f"{source.where(folder)} has {count:,} files, and the Hub takes at most "
            f"{FILES_PER_FOLDER:,} in a folder. Nothing was uploaded.\n{advice}"
        )
    if len(files) > FILES_PER_REPOSITORY:
        problem = f"the Hub asks for at most {FILES_PER_REPOSITORY:,} files, not {len(files):,}"
        warnings.warn(f"{problem}. {advice}", stacklevel=1)


def _card_for_hub(contents: CopyContents, storage: HubStorage, is_light: bool) -> dict[str, bytes]:
    """The folder's own card, or else a new one."""
    own = read_card(contents.folder)
    # A generated card in a dataset's folder describes another copy, perhaps of an earlier size.
    if contents.members and (not own or card.is_unedited(own[CARD])):
        return card.for_dataset(contents.members, storage.location(), is_light=is_light)
    return own and own | {CARD: card.with_repository(own[CARD], storage.repository)}
