"""A member's derived columns: where they lie, which episodes they have, and how they change.

A column changes as a dataset does: files are added, then column.json is replaced in one step, and
then what nothing needs is removed. A part beyond the member's published episodes is passed over, so
a column may be published before the manifest that it is for.
"""

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from dsbuild.format.column_file import ColumnFile
from dsbuild.format.derived import (
    COLUMN,
    NAME,
    NAMES,
    PART_FILE,
    ColumnNames,
    DerivedColumn,
    Part,
    episodes_sha256,
    part_name,
    receipts_sha256,
)
from dsbuild.format.document import sha256_hex
from dsbuild.format.folder import Folder
from dsbuild.format.layout import COLUMNS
from dsbuild.locations.members import Member
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.errors import FileError, MissingFileError, UsageError

_DRAFT = re.compile(r"draft_\d+\.json")


@dataclass(frozen=True)
class ColumnFolder:
    """The folder of the column with one name, which need not exist."""

    parent: Folder
    """The folder that holds all of a member's columns."""
    name: str

    def __str__(self) -> str:
        return self.parent.where(self.name)

    @property
    def document_name(self) -> str:
        return f"{self.name}/{COLUMN}"

    def published(self) -> DerivedColumn | None:
        """The column that readers get, if there is one yet. Raises `FileError` if it is damaged."""
        try:
            return self.parent.load(DerivedColumn, self.document_name)
        except MissingFileError:
            return None

    def wrong_dataset(self, member: Member) -> UsageError:
        """The error for a column that lies here, and has another dataset's rows."""
        return UsageError(
            f"the column in {self} was derived from another dataset than {member.folder}.\n"
            f"Name another folder with `columns=`, or delete that one."
        )

    def draft_name(self, number: int) -> str:
        """The file in which the hosts that begin a column agree on its id."""
        return f"{self.name}/draft_{number:02d}.json"

    def file(self, column: DerivedColumn, part: Part) -> ColumnFile:
        return self.file_named(column, part_name(part.split, part.episodes), part.frames)

    def file_named(self, column: DerivedColumn, name: str, frames: range) -> ColumnFile:
        path = f"{self.name}/{column.id}/{name}"
        return ColumnFile(self.parent.storage, path, column.column, frames, column.id)

    def stored(self, column: DerivedColumn) -> Iterator[tuple[str, Split, range]]:
        """The name, split and episodes of each of its files, published or not, finished or not."""
        names = self.parent.storage.names_in(f"{self.name}/{column.id}")
        for match in filter(None, map(PART_FILE.fullmatch, names)):
            yield match[0], cast(Split, match[1]), range(int(match[2]), int(match[3]))

    def publish(self, column: DerivedColumn) -> None:
        self.parent.replace(column, self.document_name)

    def superseded(self, column: DerivedColumn) -> list[str]:
        """What nothing needs once this column is published, with each folder after its files."""
        storage, drafts, ids = self.parent.storage, [], {*column.replaces}
        for name in filter(_DRAFT.fullmatch, storage.names_in(self.name)):
            with contextlib.suppress(FileError):
                draft = self.parent.load(DerivedColumn, f"{self.name}/{name}")
                if draft.replaces != column.lineage:  # Or else it is a replacement under way.
                    drafts.append(f"{self.name}/{name}")
                    ids.add(draft.id)
        needed = {part_name(part.split, part.episodes) for part in column.parts}
        ends = {part.split: part.episodes.stop for part in column.parts}
        names = [
            f"{self.name}/{column.id}/{name}"
            for name, split, episodes in self.stored(column)
            if name not in needed and episodes.stop <= ends.get(split, 0)
        ]
        for old in sorted(ids.intersection(storage.names_in(self.name)) - {column.id}):
            folder = f"{self.name}/{old}"
            names += [f"{folder}/{name}" for name in storage.names_in(folder)]
            names += [] if storage.is_remote else [folder]
        return [*names, *drafts]


def columns_folder(member: Member, elsewhere: Folder | None = None) -> Folder:
    """Where a member's columns lie. `elsewhere` has a folder for each game of a collection."""
    return member.folder / COLUMNS if elsewhere is None else elsewhere / member.name


def columns_in(parent: Folder) -> list[ColumnFolder]:
    """The columns in a folder, finished or not, by name."""
    names: Sequence[str] = parent.storage.names_in()
    if not names and not parent.storage.can_list:
        with contextlib.suppress(MissingFileError):
            names = parent.load(ColumnNames, NAMES).names
    return [ColumnFolder(parent, name) for name in names if NAME.fullmatch(name)]


def published_columns(parent: Folder) -> Iterator[tuple[ColumnFolder, DerivedColumn]]:
    """The columns in a folder that can be read. A damaged one is left to `validate`."""
    for folder in columns_in(parent):
        with contextlib.suppress(FileError):
            if column := folder.published():
                yield folder, column


def parts_within(
    member: Member, column: DerivedColumn, splits: Iterable[Split] = SPLITS
) -> list[Part]:
    """The parts that start within the member's published episodes."""
    sizes = {split: _num_episodes(member, split) for split in splits}
    return [part for part in column.parts if part.first_episode < sizes.get(part.split, 0)]


def num_missing(member: Member, column: DerivedColumn, splits: Sequence[Split] = SPLITS) -> int:
    """How many of the member's published episodes the column lacks."""
    held = sum(part.num_episodes for part in parts_within(member, column, splits))
    return max(0, sum(_num_episodes(member, split) for split in splits) - held)


def fits(member: Member, column: DerivedColumn, splits: Iterable[Split] = SPLITS) -> bool:
    """Whether its rows are of the member's episodes.

    That reads the receipts only if they are not those that the column was derived from.
    """

    @functools.cache
    def hash_of_first(split: Split, count: int) -> str | None:
        receipts = member.manifest.splits[split].receipts[:count]
        return receipts_sha256(receipts) if receipts else None  # Having none proves nothing.

    for split in splits:
        parts = parts_within(member, column, [split])
        unsure = [p for p in parts if p.receipts_sha256 != hash_of_first(split, p.num_receipts)]
        found = hash_episodes(member, split, [part.episodes for part in unsure])
        if any(part.episodes_sha256 != own for part, own in zip(unsure, found, strict=True)):
            return False
    return True


def hash_episodes(member: Member, split: Split, runs: Sequence[range]) -> Iterator[str]:
    """The `episodes_sha256` of each run of episodes. The runs are in order, and don't overlap."""
    manifest, frozen = member.manifest, member.published_spec
    summary, position, info = manifest.splits[split], 0, frozen.environment
    if not frozen.can_replay:  # Then only the content says what was played, and how it is read.
        whole = [manifest.content_sha256, manifest.indexing, info.frame_shape, summary.num_episodes]
        yield from (sha256_hex(json.dumps([*whole, split, r.start, r.stop]).encode()) for r in runs)
        return
    files = summary.receipts if runs else ()
    receipts = member.folder.checked_receipts(frozen, files, summary.files)
    entries = (entry for receipt in receipts for entry in receipt.new_episodes)
    for run in runs:
        own = itertools.islice(entries, run.start - position, run.stop - position)
        yield episodes_sha256(frozen.spec, own)
        position = run.stop


def superseded_column_files(member: Member) -> Iterator[str]:
    for folder, column in published_columns(columns_folder(member)):
        yield from (f"{COLUMNS}/{name}" for name in folder.superseded(column))


def trim_columns(member: Member) -> None:
    """Take from its columns the episodes that an extension added, before that is cancelled."""
    for folder, column in published_columns(columns_folder(member)):
        if not fits(member, column):
            continue
        if len(kept := parts_within(member, column)) < len(column.parts):
            folder.publish(column.with_parts(kept))
        for name, split, episodes in list(folder.stored(column)):
            if episodes.start >= _num_episodes(member, split):
                folder.parent.storage.remove(f"{folder.name}/{column.id}/{name}")


def _num_episodes(member: Member, split: Split) -> int:
    return member.manifest.splits[split].num_episodes
