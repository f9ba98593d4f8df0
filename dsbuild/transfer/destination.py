"""What the destination of a copy holds, and whether the copy would overwrite only itself."""

import contextlib
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NoReturn

from dsbuild.format.derived import NAMES, ColumnNames, DerivedColumn
from dsbuild.format.document import parse_json
from dsbuild.format.folder import Folder
from dsbuild.format.layout import COLUMNS, HUB_FILES, LOGS, MANIFEST, SPEC, original_name
from dsbuild.format.receipt import Receipt
from dsbuild.locations.advice import cancel_advice
from dsbuild.locations.derived_columns import (
    ColumnFolder,
    columns_folder,
    columns_in,
    parts_within,
    superseded_column_files,
)
from dsbuild.locations.inventory import legible_hashes
from dsbuild.locations.members import Member, members_of
from dsbuild.locations.publishing import (
    manifest_to_keep,
    spec_to_keep,
    stale_indexes,
    superseded_files,
)
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.errors import DataError, FileError, UsageError
from dsbuild.transfer.contents import CopyContents, File, Kind, files_named_by

_HARMLESS = {*HUB_FILES, LOGS, "LICENSE", "lost+found"}


class CopyDestination:
    """A place that is empty, or holds a part of the same data, or an earlier size of it.

    Making one raises `UsageError` for any other place, and writes nothing.
    """

    def __init__(self, contents: CopyContents, folder: Folder) -> None:
        self.folder, self._contents = folder, contents
        self.kept: list[File] = []
        """The files to write first, so that it can be read until the copy is complete."""
        self.unreadable: list[str] = []
        """The specs and manifests that are damaged there."""
        self._whole_splits: set[tuple[str, str]] = set()
        self._known_hashes: set[str] = set()
        """Those that the manifest there gives its files, however damaged the files are."""
        if folder.storage.exists("") and not folder.storage.is_folder():
            raise UsageError(f"{folder} is a file, not a folder")
        folder.storage.require_listing()
        there = members_of(folder)
        recognised = {m.prefix for m in contents.members if self._examine(m, there.member(m.name))}
        self.is_recognised = bool(recognised)
        """Whether a spec or a manifest there shows it to be a copy of the same data."""
        games = {member.name for member in contents.members if member.name}
        for member in there if games else ():
            if member.name and member.name not in games:
                self.refuse(f"a different collection, with {member.name}")
        prefixes = {member.prefix for member in contents.members}
        for prefix in sorted(prefixes - recognised if recognised else prefixes | {""}):
            self._require_no_other_files(prefix)

    def needs(self, shard: File) -> bool:
        """Whether a shard's split can be read there, and so must stay whole as it grows."""
        return (shard.member, shard.split) in self._whole_splits

    def may_replace(self, file: File) -> bool:
        """Whether the different file that has this name there can only be a damaged copy."""
        # A column's files lie under its id, so theirs holds the same function's results.
        if file.data is not None or file.kind == Kind.COLUMN or file.sha256 in self._known_hashes:
            return True
        return file.kind == Kind.RECEIPT and not self._is_json(file.name)

    def column_files(self, splits: Sequence[Split] = SPLITS) -> list[File]:
        """The files of these splits' derived columns. Raises if they would overwrite others'."""
        members = self._contents.members
        return [file.of(member) for member in members for file in self._columns(member, splits)]

    def superseded(self) -> Iterator[str]:
        """The files that nothing needs once the copy is complete."""
        for member in members_of(self.folder).published() if self._contents.members else ():
            names = [*superseded_files(member.folder), *superseded_column_files(member)]
            names += stale_indexes(member.folder, member.manifest)
            yield from (member.prefix + name for name in names)

    def refuse(self, what: str, way_out: str = "Choose another place.") -> NoReturn:
        raise UsageError(f"{self.folder} holds {what}. Nothing was overwritten.\n{way_out}")

    def _examine(self, ours: Member, there: Member) -> bool:
        """Take note of what a member has there. Returns whether anything shows it to be ours."""
        errors: dict[str, DataError] = {}
        checks = {SPEC: self._require_same_spec, MANIFEST: self._require_same_records}
        present = [name for name in checks if there.folder.storage.exists(name)]
        for name in present:
            try:
                checks[name](ours, there)
            except DataError as error:
                errors[there.prefix + name] = error
        is_recognised = len(present) > len(errors)
        for name, problem in errors.items():
            if not is_recognised and self._is_json(name):  # It may be anyone's, or a later format.
                raise problem
        self.unreadable += errors
        if there.prefix + MANIFEST in errors:
            self._known_hashes |= {found.decode() for found in legible_hashes(there.folder) or ()}
        return is_recognised

    def _require_same_spec(self, ours: Member, there: Member) -> None:
        theirs, frozen = there.frozen, ours.published_spec
        if frozen.spec_sha256 == theirs.spec_sha256 or frozen.extends(theirs):
            self._keep(there, spec_to_keep(there.folder, frozen))
            return
        first = (*theirs.before_extensions, theirs)[0]
        if not (frozen.spec_sha256 == first.spec_sha256 or frozen.extends(first)):
            self.refuse("a different dataset, with another spec")
        if there.is_extending or there.is_ahead_of_entry:
            self.refuse("an unfinished extension to another size", cancel_advice(self.folder))
        self.refuse("the same dataset, extended to another size")

    def _require_same_records(self, ours: Member, there: Member) -> None:
        theirs, manifest = there.own_manifest, ours.manifest
        assert theirs
        frozen = ours.published_spec
        is_earlier = any(
            theirs.spec == old.spec and size.content_sha256 in (None, theirs.content_sha256)
            for old, size in zip(frozen.before_extensions, frozen.earlier_sizes, strict=True)
        )
        if not is_earlier and theirs.content_sha256 != manifest.content_sha256:
            self.refuse("a different dataset, with other records")
        if manifest.lacks_receipts and not theirs.lacks_receipts:
            self.refuse("the same shards, adopted again by a later release")
        self._known_hashes |= {file.sha256 for file in files_named_by(theirs)}
        self._whole_splits |= {(there.name, split) for split in there.whole_splits}
        self._keep(there, manifest_to_keep(there.folder, manifest))

    def _keep(self, there: Member, files: dict[str, bytes]) -> None:
        self.kept += (File.holding(data, name, Kind.KEPT).of(there) for name, data in files.items())

    def _require_no_other_files(self, prefix: str) -> None:
        ours = {file.name for file in self._contents.files if file.name.startswith(prefix)}
        folders = {name[:at] for name in ours for at, letter in enumerate(name) if letter == "/"}
        for parent in sorted({prefix[:-1], *(f for f in folders if f.startswith(prefix))}):
            for name in self.folder.storage.names_in(parent):
                path = posixpath.join(parent, name)
                if not (path in ours or path in folders or _is_harmless(name)):
                    self.refuse(f"other files, such as {path!r}")

    def _columns(self, member: Member, splits: Sequence[Split]) -> Iterator[File]:
        target, names = self.folder / f"{member.prefix}{COLUMNS}", set[str]()
        for folder in columns_in(columns_folder(member)):
            if (ours := folder.published()) is None:
                continue
            names.add(folder.name)
            theirs, there = None, ColumnFolder(target, folder.name)
            with contextlib.suppress(FileError):  # A damaged one is replaced.
                theirs = there.published()
            if theirs and ours.id not in theirs.lineage and theirs.id not in ours.replaces:
                way_out = f"Rename or delete {there}, or choose another place."
                self.refuse(f"a different column {folder.name!r}", way_out)
            wanted = {*splits, *(part.split for part in (theirs.parts if theirs else ()))}
            ours = ours.with_parts(parts_within(member, ours, wanted))
            if theirs and _is_ahead(theirs, ours, member):
                continue
            for part in ours.parts:
                file = folder.file(ours, part)
                yield File(f"{COLUMNS}/{file.name}", Kind.COLUMN, part.sha256, file.size)
            yield File.holding(ours.to_bytes(), f"{COLUMNS}/{folder.document_name}", Kind.METADATA)
        if names:
            names.update(folder.name for folder in columns_in(target))
            listing = ColumnNames(names=tuple(sorted(names))).to_bytes()
            yield File.holding(listing, f"{COLUMNS}/{NAMES}", Kind.METADATA)

    def _is_json(self, name: str) -> bool:
        with contextlib.suppress(FileError):
            parse_json(self.folder.read(name, Receipt.max_bytes), name)
            return True
        return False


def require_outside(source: Folder, target: Folder) -> None:
    inner, outer = (PurePosixPath(str(folder.resolved())) for folder in (target, source))
    if inner != outer and inner.is_relative_to(outer):
        raise UsageError(
            f"{target} is inside {source}, which is being copied; choose another place"
        )


def _is_harmless(name: str) -> bool:
    return name[0] == "." or original_name(name) in _HARMLESS


def _is_ahead(theirs: DerivedColumn, ours: DerivedColumn, member: Member) -> bool:
    """Whether their column has replaced ours, or has more episodes."""
    there, here = (sum(p.num_episodes for p in parts_within(member, c)) for c in (theirs, ours))
    return ours.id in theirs.replaces or there > here
