"""Pushing to the Hugging Face Hub: its limits, its commits, and the dataset card."""

import contextlib
import posixpath
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from dsbuild.format.folder import Folder
from dsbuild.format.layout import CARD
from dsbuild.outputs.card import text as card
from dsbuild.system.bar import open_bar
from dsbuild.system.errors import UsageError
from dsbuild.system.remote.hub import HubStorage
from dsbuild.transfer.contents import CopyContents, File
from dsbuild.transfer.copying import Copier
from dsbuild.transfer.readme import read_card

FILES_PER_COMMIT = 99
FILES_PER_FOLDER = 9_999
FILES_PER_REPOSITORY = 99_999
"""The most that the Hub's documentation allows. Only the limit on a folder is enforced."""


@dataclass
class Repository:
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


def check_limits(source: Folder, files: Sequence[File]) -> None:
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


def card_for(contents: CopyContents, storage: HubStorage, is_light: bool) -> dict[str, bytes]:
    """The folder's own card, or else a new one."""
    own = read_card(contents.folder)
    # A generated card in a dataset's folder describes another copy, perhaps of an earlier size.
    if contents.members and (not own or card.is_unedited(own[CARD])):
        return card.for_dataset(contents.members, storage.location(), is_light=is_light)
    return own and own | {CARD: card.with_repository(own[CARD], storage.repository)}
