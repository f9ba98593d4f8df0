"""The provider of derived columns, and the version of each that an open dataset reads."""

import contextlib
import copy
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from dsbuild.format.column_file import ColumnFile, ColumnFiles
from dsbuild.format.columns import Arrays, Column
from dsbuild.format.derived import DerivedColumn
from dsbuild.format.folder import Folder
from dsbuild.locations.derived_columns import (
    ColumnFolder,
    columns_folder,
    columns_in,
    fits,
    num_missing,
    parts_within,
)
from dsbuild.locations.members import Member
from dsbuild.reading.sources.cache_folder import COLUMNS, CacheFolder
from dsbuild.reading.sources.provider import FrameNumbers
from dsbuild.spec.episode import Split
from dsbuild.system.errors import DataError, FileError, counted
from dsbuild.system.local_storage import LocalStorage

_Published: TypeAlias = tuple[ColumnFolder, DerivedColumn]


class ColumnVersions:
    """The version of each of a member's columns that an open dataset reads.

    They are chosen when it is opened, so its splits agree, and so do its copies in other processes.
    """

    def __init__(self, member: Member, elsewhere: Folder | None) -> None:
        self.member, self.elsewhere = member, elsewhere
        """`elsewhere` is the folder that `columns=` named."""
        own = columns_folder(member)
        self._parents = [columns_folder(member, elsewhere), own] if elsewhere else [own]
        self._found: dict[str, _Published] = {}
        self._problems: dict[str, str] = {}
        self._found = self._unchosen(self._parents)

    def found(self) -> Mapping[str, _Published]:
        """A local folder is listed each time, since `derive` may add a column."""
        local = [parent for parent in self._parents if not parent.storage.is_remote]
        for name, (folder, column) in self._unchosen(local).items():
            # Another copy of the dataset may have read its first version, so no other will do.
            first = column.model_copy(update={"id": column.lineage[0], "replaces": ()})
            self._found = {name: (folder, first)} | self._found
        for name in self._problems.keys() - self._found.keys():
            warnings.warn(self._problems[name], stacklevel=1)
        return self._found

    def current(self, name: str) -> _Published:
        """The chosen version of a column, with the episodes that it has gained since."""
        folder, column = self.found()[name]
        if folder.parent.storage.is_remote:
            return folder, column
        if (now := folder.published()) is None or now.id != column.id:
            raise DataError(
                f"the column in {folder} has been replaced or removed since its dataset was "
                f"opened.\nTo read what is there now, open the dataset again."
            )
        return folder, now

    def cache_entries(self) -> list[str]:
        """The entries that these versions have in a cache, if they are remote."""
        return [f"{COLUMNS}/{name}/{column.id}" for name, (_, column) in self.found().items()]

    def renewed(self, name: str) -> "ColumnVersions":
        """A copy that has the current version of this column."""
        new = copy.copy(self)
        new._found = {key: found for key, found in self._found.items() if key != name}
        new._found |= {key: f for key, f in new._unchosen(self._parents).items() if key == name}
        return new

    def _unchosen(self, parents: Sequence[Folder]) -> dict[str, _Published]:
        """The published columns for which no version is chosen yet."""
        others: dict[str, _Published] = {}
        folders: list[ColumnFolder] = []
        for parent in parents:
            try:
                folders += columns_in(parent)
            except FileError as error:  # The dataset itself can still be read.
                self._problems[str(parent)] = f"{error}\nThe columns there are left out."
        for folder in folders:
            try:
                if folder.name not in self._found and (column := folder.published()):
                    others.setdefault(folder.name, (folder, column))
            except FileError as error:
                self._problems[folder.name] = f"{error}\nThat column is left out."
        return others


class DerivedColumns:
    """The provider of a split's derived columns."""

    def __init__(
        self, versions: ColumnVersions, split: Split, taken: Collection[str], cache: Path | None
    ) -> None:
        """`taken` are the dataset's own columns, which hide derived ones of the same names."""
        self.versions, self._member, self._split = versions, versions.member, split
        self._taken, self._where = set(taken), f"the {split} split of {self._member.folder}"
        self._cache = CacheFolder(cache, versions.cache_entries) if cache else None
        self._files: dict[str, ColumnFiles] = {}
        self._originals: dict[ColumnFile, ColumnFile] = {}
        """The remote file of each copy in the cache."""

    @property
    def columns(self) -> Mapping[str, Column]:
        found = self.versions.found().items()
        return {name: column.column for name, (_, column) in found if name not in self._taken}

    def complete(self) -> list[str]:
        """The columns that have all of the split's episodes. The others get a warning."""
        complete = []
        for name in self.columns:
            if name in self._files or not self._num_missing(name):
                complete.append(name)
            else:
                problem = f"the column {name!r} lacks episodes of {self._where}, and is left out"
                warnings.warn(f"{problem}. `dsbuild.derive` adds them.", stacklevel=1)
        return complete

    def open(self, keys: Iterable[str]) -> None:
        """Check that these columns are whole, and copy remote ones into the cache."""
        for key in keys:
            if key not in self._files:
                self._files[key] = self._files_of(key)

    def gather(self, frames: FrameNumbers, out: Arrays) -> None:
        self.open(out)
        if self._cache:
            self._cache.note_read()
        for key, values in out.items():
            files, mended = self._files[key], set()
            while not (sound := files.take(frames, values)).all():
                file = files.holding(frames[~sound][0, 0])
                original = self._originals.get(file)
                if original is None or file in mended:
                    raise _damaged(original or file)
                _download(original, file)
                mended.add(file)

    def _num_missing(self, name: str) -> int:
        _, column = self.versions.current(name)
        return num_missing(self._member, column, [self._split])

    def _files_of(self, key: str) -> ColumnFiles:
        member, splits = self._member, [self._split]
        folder, column = self.versions.current(key)
        if not fits(member, column, splits):
            raise folder.wrong_dataset(member)
        if missing := num_missing(member, column, splits):
            raise DataError(
                f"the column {key!r} lacks {counted(missing, 'episode')} of {self._where}, as it "
                "does after `dsbuild extend`.\nCall `dsbuild.derive` again, which adds only those."
            )
        files = [folder.file(column, part) for part in parts_within(member, column, splits)]
        if self._cache is None or not folder.parent.storage.is_remote:
            return ColumnFiles(files)
        copies = [replace(file, storage=LocalStorage(self._cache.root / COLUMNS)) for file in files]
        self._originals |= dict(zip(copies, files, strict=True))
        if absent := [file for file in copies if not file.has_its_size()]:
            self._download_all(absent, key, self._cache)
        self._cache.use([self._cache.root / COLUMNS / key / column.id])
        return ColumnFiles(copies)

    def _download_all(self, copies: Sequence[ColumnFile], key: str, cache: CacheFolder) -> None:
        from dsbuild.system.bar import Bar  # Importing tqdm would slow every reader's start.

        cache.make_room(
            lambda: sum(file.size for file in copies if not file.has_its_size()),
            f"caching {key} of {self._where}",
        )
        with Bar(f"caching {key}", len(copies), "files") as bar:
            for file in copies:
                if not file.has_its_size():  # Another rank may have fetched it by now.
                    _download(self._originals[file], file)
                bar.advance()


def _download(original: ColumnFile, local: ColumnFile) -> None:
    local.storage.sweep()
    # The cache may be deleted meanwhile, and then the next read fetches the file again.
    with contextlib.suppress(FileNotFoundError), local.storage.staged() as path:
        try:
            with path.open("wb") as file:
                file.writelines(original.storage.blocks(original.name))
        except FileError:
            raise _damaged(original) from None
        local.storage.replace(path, local.name)


def _damaged(file: ColumnFile) -> DataError:
    return DataError(
        f"{file} is missing or damaged.\nIf its column has been replaced, open the dataset again. "
        f"Or else delete that file, and call `dsbuild.derive` again, which computes only its rows."
    )
