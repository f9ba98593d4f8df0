"""Comparing and copying files. Each is checked against its hash before it gets its name."""

import contextlib
import functools
import hashlib
import itertools
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dsbuild.format.folder import Folder
from dsbuild.system.errors import DataError, MissingFileError, counted
from dsbuild.system.files import sha256_of
from dsbuild.system.task_pool import TaskPool
from dsbuild.transfer.contents import CopyContents, File, Kind
from dsbuild.transfer.destination import CopyDestination

DEFAULT_JOBS = 16


@dataclass
class Transfer:
    """What a push or a pull did, by file name."""

    copied: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """The files that were there already."""
    rebuilt: list[str] = field(default_factory=list)
    """Shards that a pull made from their receipts."""
    bytes_copied: int = 0
    kept: list[str] = field(default_factory=list)
    """Where a README.md or its picture is now, if someone had edited it on the copy."""

    def __repr__(self) -> str:
        kept = f", edits kept in {' and '.join(self.kept)}" if self.kept else ""
        return (
            f"<Transfer: {counted(len(self.copied), 'file')} copied ({self.bytes_copied:,} bytes), "
            f"{len(self.skipped):,} skipped, {len(self.rebuilt):,} rebuilt{kept}>"
        )


@contextlib.contextmanager
def resumable() -> Iterator[None]:
    """Tells whoever interrupts a push or a pull how to go on."""
    try:
        yield
    except KeyboardInterrupt as stop:
        stop.add_note("Finished files are kept. Run the same command again to go on.")
        raise


class Copier:
    def __init__(self, contents: CopyContents, target: Folder, pool: TaskPool) -> None:
        self.source, self.target, self.pool = contents.folder, target, pool
        self.destination = CopyDestination(contents, target)
        self.done = Transfer()
        self._names_in = functools.cache(lambda folder: set(target.storage.names_in(folder)))
        self._is_upload = target.storage.is_remote and not self.source.storage.is_remote

    def was_there(self, name: str) -> bool:
        """Whether the target had this file before the copying began."""
        return posixpath.basename(name) in self._names_in(posixpath.dirname(name))

    def needed(self, files: Sequence[File]) -> list[File]:
        """The files that the target lacks or has damaged, in the order in which to copy them.

        Raises if one of them may not be replaced there, or is missing here.
        """
        present = [file for file in files if self.was_there(file.name)]
        results = self.pool.in_threads("comparing", "files", self._is_same, present)
        same = {file.name for file in itertools.compress(present, results)}
        for file in present:
            if file.name not in same and not self.destination.may_replace(file):
                way_out = "Choose another place, or delete that file if it is damaged."
                self.destination.refuse(f"a different {file.name}", way_out)
        self.done.skipped += sorted(same)
        needed = [file for file in files if file.name not in same]
        require_present(self.source, needed)
        return sorted(needed, key=lambda file: file.kind)

    def remove_superseded(self) -> None:
        for name in list(self.destination.superseded()):
            self.target.storage.remove(name)

    def copy(self, files: Sequence[File]) -> None:
        """Copy them kind by kind: all of one are in place before the next is begun."""
        self.target.storage.sweep()
        for kind, group in itertools.groupby(files, lambda file: file.kind):
            some = list(group)
            if some[0].data is None:
                sizes = self.pool.in_threads("copying", f"{kind.name.lower()}s", self._copy, some)
            else:
                sizes = self.pool.quietly(self._copy, some)
            self.record(some, sizes)

    def record(self, files: Sequence[File], sizes: Iterable[int]) -> None:
        for file, size in zip(files, sizes, strict=True):
            if file.kind != Kind.KEPT:
                self.done.copied.append(file.name)
                self.done.bytes_copied += size

    @contextlib.contextmanager
    def checked(self, file: File) -> Iterator[Path]:
        """A local file with the right bytes, which the target's storage may publish."""
        source = self.source.storage
        if self._is_upload and file.data is None:
            with self._missing_as_damage():
                source.size(file.name)
                self._require_hash(file, sha256_of(path := source.local_path(file.name)))
            yield path
            return
        with self.target.storage.staged() as path:
            hasher = hashlib.sha256()
            with self._missing_as_damage(), path.open("wb") as out:
                for block in source.blocks(file.name) if file.data is None else [file.data]:
                    hasher.update(block)
                    out.write(block)
                    if out.tell() > file.max_bytes:
                        break
            self._require_hash(file, hasher.hexdigest())
            yield path

    def _copy(self, file: File) -> int:
        storage = self.target.storage
        with self.checked(file) as path:
            size = path.stat().st_size
            if self.was_there(file.name):
                storage.replace(path, file.name)
            elif not storage.publish(path, file.name) and not self._is_same(file):
                self.destination.refuse(f"a different {file.name}, which has just been written")
        return size

    def _is_same(self, file: File) -> bool:
        if not self._is_upload:
            return self.target.storage.sha256(file.name) == file.sha256
        with self.checked(file) as path:
            return self.target.storage.is_copy_of(path, file.name)

    def _require_hash(self, file: File, found: str) -> None:
        if found != file.sha256:
            raise self._damaged(
                f"{self.source.where(file.name)} does not have the expected SHA-256"
            )

    @contextlib.contextmanager
    def _missing_as_damage(self) -> Iterator[None]:
        try:
            yield
        except MissingFileError as error:
            raise self._damaged(error) from None

    def _damaged(self, problem: object) -> DataError:
        return DataError(f"{problem}\n`dsbuild validate {self.source.quoted}` says how to fix it.")


def require_present(source: Folder, files: Iterable[File]) -> None:
    """Raises before anything is copied if the source lacks one of these, as a light copy does."""
    if absent := source.absent([file.name for file in files if file.data is None]):
        others = f", and {counted(len(absent) - 1, 'other file')} too" if absent[1:] else ""
        raise DataError(
            f"{source.where(absent[0])} is missing{others}, so nothing was copied.\n"
            f"`dsbuild validate {source.quoted}` says how to fix it. A light copy can be pulled, "
            f"which rebuilds its shards, or pushed --light to a place that has none either."
        )
