"""The providers that keep rows in column files: derived columns, and the cache."""

import contextlib
import warnings
from collections.abc import Collection, Mapping, Sequence
from copy import copy as shallow_copy
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, cast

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
from dsbuild.reading.sources.cache import Cache
from dsbuild.reading.sources.cache_folder import COLUMNS, CacheFolder
from dsbuild.reading.sources.provider import FrameNumbers
from dsbuild.reading.sources.source import Numbers, Source
from dsbuild.system.errors import DataError, FileError, UsageError, counted
from dsbuild.system.local_storage import LocalStorage

_Published: TypeAlias = tuple[ColumnFolder, DerivedColumn]


class ColumnVersions:
    """The version of each of a member's columns that an open dataset reads.

    They are chosen when it is opened, so its splits agree, and so do its copies in other processes.
    """

    def __init__(self, member: Member, elsewhere: Folder | None) -> None:
        self.elsewhere = elsewhere
        """The folder that `columns=` named."""
        own = columns_folder(member)
        self._parents = [columns_folder(member, elsewhere), own] if elsewhere else [own]
        self._found: dict[str, _Published] = {}
        self._problems: dict[str, str] = {}
        self._found = self._others(self._parents)

    def found(self) -> Mapping[str, _Published]:
        """A local folder is listed each time, since `derive` may add a column."""
        local = [parent for parent in self._parents if not parent.storage.is_remote]
        for name, (folder, column) in self._others(local).items():
            # Another copy of the dataset may have read its first version, so no other will do.
            first = column.model_copy(update={"id": column.lineage[0], "replaces": ()})
            self._found = {name: (folder, first)} | self._found
        for name in self._problems.keys() - self._found.keys():
            warnings.warn(self._problems[name], stacklevel=1)
        return self._found

    def renewed(self, name: str) -> "ColumnVersions":
        """A copy that has the current version of this column."""
        new = shallow_copy(self)
        new._found = {key: found for key, found in self._found.items() if key != name}
        new._found |= {key: f for key, f in new._others(self._parents).items() if key == name}
        return new

    def _others(self, parents: Sequence[Folder]) -> dict[str, _Published]:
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

    is_random_access = True

    def __init__(self, source: Source, versions: ColumnVersions, cache: Path | None) -> None:
        self._source, self.versions = source, versions
        self._cache = CacheFolder(cache, self._copies) if cache else None
        self._files: dict[str, ColumnFiles] = {}
        self._originals: dict[str, ColumnFile] = {}

    @property
    def columns(self) -> Mapping[str, Column]:
        found = self.versions.found().items()
        return {name: column.column for name, (_, column) in found if self._is_free(name)}

    def complete(self) -> Mapping[str, Column]:
        """The columns that have all of the split's episodes. The others get a warning."""
        source, complete = self._source, {}
        member, splits = source.member, [source.split]
        for name, column in self.columns.items():
            if name in self._files or not num_missing(member, self._current(name)[1], splits):
                complete[name] = column
            else:
                problem = f"the column {name!r} lacks episodes of {source}, and is left out"
                warnings.warn(f"{problem}. `dsbuild.derive` adds them.", stacklevel=1)
        return complete

    def prepare(self, keys: Collection[str], episodes: Numbers | None = None) -> None:
        for key in keys:
            if key not in self._files:
                self._files[key] = self._open(key)

    def gather(self, frames: FrameNumbers, out: Arrays) -> None:
        self.prepare(out)
        if self._cache:
            self._cache.note_read()
        for key, values in out.items():
            files, mended = self._files[key], set()
            while not (sound := files.take(frames, values)).all():
                file = files.holding(frames[~sound][0, 0])
                original = self._originals.get(str(file))
                if original is None or file in mended:
                    raise _damaged(original or file)
                _download(original, file)
                mended.add(file)

    def _current(self, key: str) -> _Published:
        """The chosen version of a column, with the episodes that it has gained since."""
        folder, column = self.versions.found()[key]
        if folder.parent.storage.is_remote:
            return folder, column
        if (now := folder.published()) is None or now.id != column.id:
            raise DataError(
                f"the column in {folder} has been replaced or removed since its dataset was "
                f"opened.\nTo read what is there now, open the dataset again."
            )
        return folder, now

    def _is_free(self, name: str) -> bool:
        """Whether the source has no such column itself, as a replay with ground truth may."""
        return not len(self._source) or name not in self._source.decoder.columns

    def _open(self, key: str) -> ColumnFiles:
        source, (folder, column) = self._source, self._current(key)
        member, splits = source.member, [source.split]
        if not fits(member, column, splits):
            raise foreign(folder, member.folder)
        if missing := num_missing(member, column, splits):
            raise DataError(
                f"the column {key!r} lacks {counted(missing, 'episode')} of {source}, as it does "
                f"after `dsbuild extend`.\nCall `dsbuild.derive` again, which adds only those."
            )
        files = [folder.file(column, part) for part in parts_within(member, column, splits)]
        if self._cache is None or not folder.parent.storage.is_remote:
            return ColumnFiles(files)
        copies = [replace(file, storage=LocalStorage(self._cache.root / COLUMNS)) for file in files]
        self._originals |= {str(copy): file for copy, file in zip(copies, files, strict=True)}
        if absent := [copy for copy in copies if not copy.has_its_size()]:
            self._download_all(absent, key, self._cache)
        self._cache.use([self._cache.root / COLUMNS / key / column.id])
        return ColumnFiles(copies)

    def _copies(self) -> list[str]:
        found = self.versions.found().items()
        return [f"{COLUMNS}/{name}/{column.id}" for name, (_, column) in found]

    def _download_all(self, copies: Sequence[ColumnFile], key: str, cache: CacheFolder) -> None:
        from dsbuild.system.bar import Bar  # Importing tqdm would slow every reader's start.

        purpose = f"caching {key}"
        cache.make_room(
            lambda: sum(copy.size for copy in copies if not copy.has_its_size()),
            f"{purpose} of {self._source}",
        )
        with Bar(purpose, len(copies), "files") as bar:
            for copy in copies:
                if not copy.has_its_size():  # Another rank may have fetched it by now.
                    _download(self._originals[str(copy)], copy)
                bar.advance()


def add_stores(source: Source, cache: Path | None, versions: ColumnVersions) -> None:
    """Give a source its derived columns and its cache. No row is read until they are used."""
    source.derived = DerivedColumns(source, versions, cache)
    if cache is not None:
        source.use_cache(Cache(source, cache), cache)


def derived_store(source: Source) -> DerivedColumns:
    return cast(DerivedColumns, source.derived)


def derived_columns(source: Source) -> Mapping[str, Column]:
    """The derived columns that have all of the source's episodes."""
    return {} if source.derived is None else derived_store(source).complete()


def foreign(folder: ColumnFolder, dataset: Folder) -> UsageError:
    return UsageError(
        f"the column in {folder} was derived from another dataset than {dataset}.\n"
        f"Name another folder with `columns=`, or delete that one."
    )


def _download(original: ColumnFile, copy: ColumnFile) -> None:
    copy.storage.sweep()
    # The cache may be deleted meanwhile, and then the next read fetches the file again.
    with contextlib.suppress(FileNotFoundError), copy.storage.staged() as path:
        try:
            with path.open("wb") as file:
                file.writelines(original.storage.blocks(original.name))
        except FileError:
            raise _damaged(original) from None
        copy.storage.replace(path, copy.name)


def _damaged(file: ColumnFile) -> DataError:
    return DataError(
        f"{file} is missing or damaged.\nIf its column has been replaced, open the dataset again. "
        f"Or else delete that file, and call `dsbuild.derive` again, which computes only its rows."
    )
