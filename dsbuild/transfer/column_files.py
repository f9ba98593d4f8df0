"""Which files of the derived columns a copy carries, given those that its destination has."""

import contextlib
from collections.abc import Iterator, Sequence

from dsbuild.format.derived import NAMES, ColumnNames, DerivedColumn
from dsbuild.format.layout import COLUMNS
from dsbuild.locations.derived_columns import ColumnFolder, columns_folder, columns_in, parts_within
from dsbuild.locations.members import Member
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.errors import FileError
from dsbuild.transfer.contents import File, Kind
from dsbuild.transfer.destination import CopyDestination


def column_files(
    members: Sequence[Member], destination: CopyDestination, splits: Sequence[Split] = SPLITS
) -> list[File]:
    """The files of these splits' rows. Raises `UsageError` if they would overwrite others'."""
    return [file.of(member) for member in members for file in _files(member, destination, splits)]


def _files(member: Member, destination: CopyDestination, splits: Sequence[Split]) -> Iterator[File]:
    target, names = destination.folder / f"{member.prefix}{COLUMNS}", set[str]()
    for folder in columns_in(columns_folder(member)):
        if (ours := folder.published()) is None:
            continue
        names.add(folder.name)
        theirs, there = None, ColumnFolder(target, folder.name)
        with contextlib.suppress(FileError):  # A damaged one is replaced.
            theirs = there.published()
        if theirs and ours.id not in theirs.lineage and theirs.id not in ours.replaces:
            way_out = f"Rename or delete {there}, or choose another place."
            destination.refuse(f"a different column {folder.name!r}", way_out)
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


def _is_ahead(theirs: DerivedColumn, ours: DerivedColumn, member: Member) -> bool:
    """Whether their column has replaced ours, or has more episodes."""
    there, here = (sum(p.num_episodes for p in parts_within(member, c)) for c in (theirs, ours))
    return ours.id in theirs.replaces or there > here
