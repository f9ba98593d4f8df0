"""Writing one dataset's derived column, which several hosts may share and any may be killed at.

The hosts agree on a draft, whose id names a folder. Each writes its parts there, and whichever
finds them all publishes column.json. Until then, readers get the column as it was.
"""

import bisect
import contextlib
import itertools
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.column_file import CHECKSUM, ColumnFile
from dsbuild.format.derived import DerivedColumn, Part, TypeName, part_name, receipts_sha256
from dsbuild.format.manifest import Manifest
from dsbuild.locations.derived_columns import ColumnFolder, fits, hash_episodes
from dsbuild.reading.sources.built import BuiltSource
from dsbuild.reading.sources.stores import foreign
from dsbuild.spec.episode import Split
from dsbuild.system.errors import DataError, FileError
from dsbuild.writing.derived.differences import Values

_PART_BYTES = 1 << 30
_MAX_PART_BYTES = 16 << 30
_PARTS_TO_AIM_FOR = 32


class ColumnWriter:
    column: DerivedColumn
    """The column or the draft that is being added to. Joining or starting one sets it."""

    def __init__(self, sources: Mapping[Split, BuiltSource], folder: ColumnFolder) -> None:
        self.sources, self.folder = sources, folder
        self._member, self._storage = sources["train"].member, folder.parent.storage
        self._published: DerivedColumn | None = None
        frozen = self._member.published_spec
        self._spec_sha256 = (*frozen.before_extensions, frozen)[0].spec_sha256

    @property
    def first_source(self) -> BuiltSource:
        return next(source for source in self.sources.values() if len(source.index.episodes))

    def join_published(self, is_replaced: bool) -> bool:
        """Go on with the published column. Returns False if a draft is needed instead."""
        try:
            self._published = published = self.folder.published()
        except FileError as error:
            if not is_replaced:
                raise DataError(f"{error}\nDerive it anew with `replace=True`.") from None
            return False
        if published and not fits(self._member, published):
            raise foreign(self.folder, self._member.folder)
        if published is None or is_replaced:
            return False
        self.column = published.with_parts(
            part for part in published.parts if self.folder.file(published, part).has_its_size()
        )
        return True

    def unlist_lost_parts(self) -> None:
        if self.column != self._published:  # A part that is made again may get other bytes.
            self.folder.publish(self.column)
            self._published = self.column

    def has_draft(self, number: int) -> bool:
        return self._storage.exists(self.folder.draft_name(number))

    def join_draft(self, number: int) -> bool:
        """Returns False if it is damaged, or was begun before the column was last published."""
        try:
            self.column = draft = self.folder.parent.load(
                DerivedColumn, self.folder.draft_name(number)
            )
        except FileError:
            return False
        if draft.replaces != self._lineage:
            return False
        if draft.spec_sha256 != self._spec_sha256 or not fits(self._member, draft):
            raise foreign(self.folder, self._member.folder)
        return True

    def start_draft(self, number: int, values: Values) -> bool:
        """Publish a draft with the first episode. Returns False if another host's came first."""
        source = self.first_source
        self.column = DerivedColumn(
            id=secrets.token_hex(8),
            replaces=self._lineage,
            dtype=cast(TypeName, values.dtype.name),
            shape=values.shape[1:],
            spec_sha256=self._spec_sha256,
            parts=(),
        )
        self.write(source, range(1), [values])
        self.column = self.column.with_parts(self._describe(source.split, [range(1)]))
        if self.folder.parent.publish(self.column, self.folder.draft_name(number)):
            return True
        self._storage.remove(self._file(source.split, range(1)).name)
        self._storage.remove(f"{self.folder.name}/{self.column.id}")
        return False

    def stored_episodes(self) -> dict[Split, NDArray[np.bool_]]:
        """Whether each episode has rows in any file, finished or not."""
        return {
            split: _mask(source, (_written(source, *found) for found in self._files(source)))
            for split, source in self.sources.items()
        }

    def unlisted_episodes(self) -> dict[Split, NDArray[np.bool_]]:
        return {
            split: ~_mask(source, (part.episodes for part in self.column.parts_of(split)))
            for split, source in self.sources.items()
        }

    def rows(self, source: BuiltSource, index: int) -> Iterator[Values]:
        """An episode's rows, from each file that has them whole."""
        frames = _frames(source, range(index, index + 1))
        for episodes, file in self._files(source):
            if index in episodes and (values := file.read(frames)) is not None:
                yield values

    def offer(self, source: BuiltSource, index: int, values: Values) -> None:
        """Keep an episode's rows until its part is written, unless another host's came first."""
        if next(self.rows(source, index), None) is not None:
            return
        file = self._file(source.split, range(index, index + 1), f"{self.column.id}.partial")
        with self._storage.staged() as path:
            name = str(path.relative_to(self._storage.local_path()))
            replace(file, name=name).write(file.frames.start, values)
            self._storage.publish(path, file.name)

    def share(self, host_index: int, host_count: int) -> Iterator[tuple[BuiltSource, range]]:
        """The parts that this host has yet to write. Hosts' shares have about as many frames."""
        row_bytes = self.column.column.row_bytes + CHECKSUM.itemsize
        for split, source in self.sources.items():
            origins, stored = source.index.origins, self._stored(split)
            listed = [part.episodes for part in self.column.parts_of(split)]
            # No part reaches into an extension, so cancelling that only has to remove parts.
            sizes = [size.total_episodes[split] for size in source.frozen.earlier_sizes]
            for first, stop in itertools.pairwise([0, *sizes, len(origins) - 1]):
                for run in _gaps(range(first, stop), listed):
                    size = len(_frames(source, run)) * row_bytes / _PARTS_TO_AIM_FOR
                    part_rows = min(max(size, _PART_BYTES), _MAX_PART_BYTES) / row_bytes
                    own = _divide(source, run, host_count, host_index)
                    begun = self._begun(source, _gaps(own, stored))
                    yield from ((source, part) for part in begun)
                    for gap in _gaps(own, [*stored, *begun]):
                        count = int(len(_frames(source, gap)) // part_rows) + 1
                        parts = (_divide(source, gap, count, number) for number in range(count))
                        yield from ((source, part) for part in parts if part)

    def room_for(self, source: BuiltSource, episodes: range) -> int:
        """The bytes that writing a part adds to those that a stopped run has written of it."""
        done = _written(source, episodes, self._partial_file(source, episodes))
        rows = len(_frames(source, episodes[len(done) :]))
        return rows * (self.column.column.row_bytes + CHECKSUM.itemsize)

    def unfinished(self, source: BuiltSource) -> list[tuple[range, ColumnFile]]:
        """A split's files that stopped runs have left, or that others are writing."""
        return [found for found in self._files(source) if found[1].name.endswith(".partial")]

    def write(self, source: BuiltSource, episodes: range, results: Iterable[Values]) -> None:
        """Store a part. If this is cut short, the next run finds the episodes that were done."""
        file = self._partial_file(source, episodes)
        for episode, values in zip(episodes, results, strict=True):
            file.write(int(source.index.origins[episode]), values)
        with contextlib.suppress(FileNotFoundError):  # A second run has finished this part.
            finished = self._file(source.split, episodes).name
            self._storage.publish(self._storage.local_path(file.name), finished)
        for own, other in self.unfinished(source):
            if _is_within(own, episodes):
                self._storage.remove(other.name)

    def is_complete(self) -> bool:
        return not any(
            _gaps(range(len(source.index.episodes)), self._stored(split))
            for split, source in self.sources.items()
        )

    def completed(self) -> DerivedColumn:
        """The column with all its parts. This reads the new ones."""
        parts = list(self.column.parts)
        for split in self.sources:
            listed = {part.episodes for part in self.column.parts_of(split)}
            parts += self._describe(split, [e for e in self._stored(split) if e not in listed])
        return self.column.with_parts(parts)

    def publish(self, column: DerivedColumn) -> None:
        if column != self._published:
            self.folder.publish(column)
        for name in self.folder.superseded(column):
            with contextlib.suppress(OSError):  # Another host may be tidying up too.
                self._storage.remove(name)

    @property
    def _lineage(self) -> tuple[str, ...]:
        return self._published.lineage if self._published else ()

    def _file(self, split: Split, episodes: range, suffix: str = "bin") -> ColumnFile:
        frames = _frames(self.sources[split], episodes)
        return self.folder.file_named(self.column, part_name(split, episodes, suffix), frames)

    def _files(self, source: BuiltSource) -> list[tuple[range, ColumnFile]]:
        """A split's files, finished or not, each with its episodes."""
        return [
            (episodes, self.folder.file_named(self.column, name, _frames(source, episodes)))
            for name, split, episodes in self.folder.stored(self.column)
            if split == source.split and episodes and episodes.stop < len(source.index.origins)
        ]

    def _begun(self, source: BuiltSource, gaps: Sequence[range]) -> list[range]:
        """The parts within these runs that stopped runs have begun. None overlaps another."""
        chosen: list[range] = []
        for own in sorted((own for own, _ in self.unfinished(source)), key=len, reverse=True):
            is_free = any(_is_within(own, gap) for gap in gaps) and _gaps(own, chosen) == [own]
            if is_free and len(own) > 1:  # Offered episodes would cut the column into pieces.
                chosen.append(own)
        return chosen

    def _partial_file(self, source: BuiltSource, episodes: range) -> ColumnFile:
        """The file that has most of a part, or a new one. A copy would need its room twice."""
        begun = (file for own, file in self.unfinished(source) if own == episodes)
        new = self._file(source.split, episodes, f"{secrets.token_hex(8)}.partial")
        return max(begun, key=lambda file: len(_written(source, episodes, file)), default=new)

    def _stored(self, split: Split) -> list[range]:
        """The episodes of each finished part, in order. Of two that overlap, one is left out."""
        listed = [part.episodes for part in self.column.parts_of(split)]
        count, chosen = len(self.sources[split].index.episodes), list[range]()
        for name, own, episodes in self.folder.stored(self.column):
            if (own, name) != (split, part_name(split, episodes)) or not 0 < episodes.stop <= count:
                continue
            if not (file := self._file(split, episodes)).has_its_size():
                self._storage.remove(file.name)
            elif episodes in listed or _gaps(episodes, [*listed, *chosen[-1:]]) == [episodes]:
                chosen.append(episodes)
        return chosen

    def _describe(self, split: Split, runs: Sequence[range]) -> Iterator[Part]:
        manifest = cast(Manifest, self._member.manifest)
        receipts = manifest.splits[split].receipts
        for episodes, played in zip(runs, hash_episodes(self._member, split, runs), strict=True):
            if not (file := self._file(split, episodes)).is_sound():
                self._storage.remove(file.name)
                raise DataError(f"{file} was damaged, and is gone. Call `dsbuild.derive` again.")
            num_receipts = int(self.sources[split].index.episodes["receipt"][episodes[-1]]) + 1
            yield Part(
                split=split,
                first_episode=episodes.start,
                num_episodes=len(episodes),
                first_frame=file.frames.start,
                num_frames=len(file.frames),
                sha256=self._storage.sha256(file.name),
                episodes_sha256=played,
                num_receipts=num_receipts,
                receipts_sha256=receipts_sha256(receipts[:num_receipts]),
            )


def _frames(source: BuiltSource, episodes: range) -> range:
    return range(source.index.origins[episodes.start], source.index.origins[episodes.stop])


def _written(source: BuiltSource, episodes: range, file: ColumnFile) -> range:
    """The episodes that a file has got so far. It is written from its start."""
    if not file.name.endswith(".partial"):
        return episodes if file.has_its_size() else episodes[:0]

    def is_missing(index: int) -> bool:
        return file.read(_frames(source, range(index, index + 1))[-1:]) is None

    return episodes[: bisect.bisect_left(episodes, True, key=is_missing)]


def _mask(source: BuiltSource, runs: Iterable[range]) -> NDArray[np.bool_]:
    mask = np.zeros(len(source.index.episodes), np.bool_)
    for run in runs:
        mask[run.start : run.stop] = True
    return mask


def _is_within(run: range, whole: range) -> bool:
    return whole.start <= run.start and run.stop <= whole.stop


def _divide(source: BuiltSource, episodes: range, count: int, number: int) -> range:
    """One of `count` runs of these episodes, which have about equally many frames."""
    frames = _frames(source, episodes)
    ends = [frames.start + len(frames) * n // count for n in (number, number + 1)]
    return range(*source.index.origins.searchsorted(ends).tolist())


def _gaps(whole: range, taken: Iterable[range]) -> list[range]:
    """The runs of `whole` that lie in none of the others."""
    gaps, start = [], whole.start
    for run in sorted(taken, key=lambda run: run.start):
        gaps.append(range(start, min(run.start, whole.stop)))
        start = max(start, run.stop)
    return [gap for gap in (*gaps, range(start, whole.stop)) if gap]
