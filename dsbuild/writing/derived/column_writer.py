"""Writing one dataset's derived column. Several hosts may do it together, and any may be killed.

The hosts agree on a draft, whose id names a folder. Each writes its parts there, and whichever
finds them all publishes column.json. Until then, readers get the column as it was.
"""

import contextlib
import secrets
from collections.abc import Sequence
from typing import cast

from dsbuild.format.derived import NAMES, ColumnNames, DerivedColumn, TypeName
from dsbuild.locations.derived_columns import ColumnFolder, columns_in, fits
from dsbuild.reading.sources.source import Source
from dsbuild.system.errors import DataError, FileError
from dsbuild.writing.derived.differences import Values
from dsbuild.writing.derived.parts import SplitParts


class ColumnWriter:
    """Joining the published column or a draft, or starting a draft, sets `column` and `splits`."""

    column: DerivedColumn
    splits: list[SplitParts]

    def __init__(self, sources: Sequence[Source], folder: ColumnFolder) -> None:
        """`sources` are the dataset's splits that have any episodes."""
        self.sources, self.folder = sources, folder
        self._member, self._storage = sources[0].member, folder.parent.storage
        self._published: DerivedColumn | None = None
        frozen = self._member.published_spec
        self._spec_sha256 = (*frozen.before_extensions, frozen)[0].spec_sha256

    def join_published(self, is_replaced: bool) -> bool:
        """Go on with the published column. Returns False if a draft is needed instead."""
        try:
            self._published = published = self.folder.published()
        except FileError as error:
            if not is_replaced:
                raise DataError(f"{error}\nDerive it anew with `replace=True`.") from None
            return False
        if published and not fits(self._member, published):
            raise self.folder.wrong_dataset(self._member)
        if published is None or is_replaced:
            return False
        there = (p for p in published.parts if self.folder.file(published, p).has_its_size())
        self._add_to(published.with_parts(there))
        return True

    def forget_lost_parts(self) -> None:
        if self.column != self._published:  # A part that is made again may get other bytes.
            self.folder.publish(self.column)
            self._published = self.column

    def has_draft(self, number: int) -> bool:
        return self._storage.exists(self.folder.draft_name(number))

    def join_draft(self, number: int) -> bool:
        """Returns False if it is damaged, or was begun before the column was last published."""
        try:
            draft = self.folder.parent.load(DerivedColumn, self.folder.draft_name(number))
        except FileError:
            return False
        if draft.replaces != self._lineage:
            return False
        if draft.spec_sha256 != self._spec_sha256 or not fits(self._member, draft):
            raise self.folder.wrong_dataset(self._member)
        self._add_to(draft)
        return True

    def start_draft(self, number: int, values: Values) -> bool:
        """Publish a draft with the first episode. Returns False if another host's came first."""
        draft = DerivedColumn(
            id=secrets.token_hex(8),
            replaces=self._lineage,
            dtype=cast(TypeName, values.dtype.name),
            shape=values.shape[1:],
            spec_sha256=self._spec_sha256,
            parts=(),
        )
        first = SplitParts(self.sources[0], self.folder, draft)
        first.write(range(1), [values])
        self._add_to(draft.with_parts(first.new_parts()))
        if self.folder.parent.publish(self.column, self.folder.draft_name(number)):
            return True
        self._storage.remove(first.file(range(1)).name)
        self._storage.remove(f"{self.folder.name}/{draft.id}")
        return False

    def completed(self) -> DerivedColumn:
        """The column with all its parts. This reads the new ones."""
        new = [part for split in self.splits for part in split.new_parts()]
        return self.column.with_parts([*self.column.parts, *new])

    def publish(self, column: DerivedColumn) -> None:
        parent = self.folder.parent
        parent.replace(ColumnNames(names=tuple(f.name for f in columns_in(parent))), NAMES)
        self._storage.sweep()
        if column != self._published:
            self.folder.publish(column)
        for name in self.folder.superseded(column):
            with contextlib.suppress(OSError):  # Another host may be tidying up too.
                self._storage.remove(name)

    @property
    def _lineage(self) -> tuple[str, ...]:
        return self._published.lineage if self._published else ()

    def _add_to(self, column: DerivedColumn) -> None:
        self.column = column
        self.splits = [SplitParts(source, self.folder, column) for source in self.sources]
