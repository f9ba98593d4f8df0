"""The providers that keep rows in column files: derived columns, and the cache."""

import contextlib
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from dsbuild.format.column_file import ColumnFile, ColumnFiles
from dsbuild.format.columns import Arrays, Column
from dsbuild.format.derived import DerivedColumn
from dsbuild.format.folder import Folder
from dsbuild.locations.columns import (
    ColumnFolder,
    columns_folder,
    columns_in,
    fits,
    num_missing,
    parts_within,
)
from dsbuild.reading.cache import Cache
from dsbuild.reading.cache_folder import COLUMNS, CacheFolder
from dsbuild.reading.provider import FrameNumbers
from dsbuild.reading.source import Numbers, Source
from dsbuild.system.errors import DataError, FileError, UsageError, counted
from dsbuild.system.local_storage import LocalStorage


class DerivedColumns:
    """The provider of a split's derived columns.

    A column that has been read stays the one that it was, so a replacement never slips into a run.
    """

    is_random_access = True

    def __init__(self, source: Source, elsewhere: Folder | None, cache: Path | None) -> None:
        self._source = source
        self._cache = CacheFolder(cache, self._copies) if cache else None
        self.elsewhere = elsewhere
        """The folder that `columns=` named."""
        self.forget()

    def forget(self) -> None:
        """Look at the columns anew, when they are next used."""
        self._found: dict[str, tuple[ColumnFolder, DerivedColumn]] | None = None
        self._files: dict[str, ColumnFiles] = {}
        self._originals: dict[str, ColumnFile] = {}

    @property
    def columns(self) -> Mapping[str, Column]:
        return {name: column.column for name, (_, column) in self._look().items()}

    def complete(self) -> Mapping[str, Column]:
        """The columns that have all of the split's episodes. The others get a warning."""
        source, complete = self._source, {}
        for name, (_, column) in self._look().items():
            if name in self._files or not num_missing(source.member, column, [source.split]):
                complete[name] = column.column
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

    def _look(self) -> dict[str, tuple[ColumnFolder, DerivedColumn]]:
        """The published columns. A local folder is listed each time, since `derive` may add one."""
        found = dict(self._found or {})
        for parent in self._parents():
            if self._found is not None and parent.storage.is_remote:
                continue
            for folder in columns_in(parent):
                if folder.name in found:
                    continue
                try:
                    if (column := folder.published()) and self._is_free(folder.name):
                        found[folder.name] = folder, column
                except FileError as error:
                    warnings.warn(f"{error}\nThat column is left out.", stacklevel=1)
        self._found = found
        return found

    def _parents(self) -> Sequence[Folder]:
        own = columns_folder(self._source.member)
        return (
            [columns_folder(self._source.member, self.elsewhere), own] if self.elsewhere else [own]
        )

    def _is_free(self, name: str) -> bool:
        """Whether the source has no such column itself, as a replay with ground truth may."""
        return not len(self._source) or name not in self._source.decoder.columns

    def _open(self, key: str) -> ColumnFiles:
        source, (folder, column) = self._source, self._look()[key]
        member, splits = source.member, [source.split]
        if not folder.parent.storage.is_remote and (now := folder.published()):
            column = now if now.column == column.column else column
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
        return [f"{COLUMNS}/{name}/{column.id}" for name, (_, column) in self._look().items()]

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


def add_stores(source: Source, cache: Path | None, columns: Folder | None) -> None:
    """Give a source its derived columns and its cache. Nothing is read until they are used."""
    source.derived = DerivedColumns(source, columns, cache)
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
