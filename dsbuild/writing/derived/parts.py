"""The files of one split of a column: which episodes they have, and which a host has to write.

A part is written from its start under a name that ends in `.partial`, and then published whole.
"""

import bisect
import contextlib
import itertools
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.column_file import CHECKSUM, ColumnFile
from dsbuild.format.derived import DerivedColumn, Part, part_name, receipts_sha256
from dsbuild.locations.derived_columns import ColumnFolder, hash_episodes
from dsbuild.reading.sources.source import Source
from dsbuild.system.errors import DataError
from dsbuild.writing.derived.differences import Values

_PART_BYTES = 1 << 30
_MAX_PART_BYTES = 16 << 30
_PARTS_TO_AIM_FOR = 32


class SplitParts:
    """A run of episodes is a `range`. Other hosts may add files at any time."""

    def __init__(self, source: Source, folder: ColumnFolder, column: DerivedColumn) -> None:
        self.source, self._folder, self._column = source, folder, column
        self._storage, self._origins = folder.parent.storage, source.index.origins
        self._episodes = range(len(source.index.episodes))
        self._row_bytes = column.column.row_bytes + CHECKSUM.itemsize
        self._described = [part.episodes for part in column.parts_of(source.split)]
        """The parts that column.json, or the draft, has already."""

    def stored_episodes(self) -> NDArray[np.bool_]:
        """Whether each episode has rows in any file, finished or not."""
        return self._mask(itertools.starmap(self._written, self._files()))

    def new_episodes(self) -> NDArray[np.bool_]:
        """Whether each episode is in none of the parts that are described already."""
        return ~self._mask(self._described)

    def unfinished(self) -> list[tuple[range, ColumnFile]]:
        """The files that stopped runs have left, or that others are writing."""
        return [found for found in self._files() if found[1].name.endswith(".partial")]

    def rows(
        self, index: int, files: Sequence[tuple[range, ColumnFile]] | None = None
    ) -> Iterator[Values]:
        """An episode's rows, from each file that has them whole: of these, or else of all."""
        frames = self._frames(range(index, index + 1))
        for episodes, file in self._files() if files is None else files:
            if index in episodes and (values := file.read(frames)) is not None:
                yield values

    def offer(self, index: int, values: Values) -> None:
        """Keep an episode's rows until its part is written, unless another host's came first."""
        if next(self.rows(index), None) is not None:
            return
        file = self.file(range(index, index + 1), f"{self._column.id}.partial")
        with self._storage.staged() as path:
            name = str(path.relative_to(self._storage.local_path()))
            replace(file, name=name).write(file.frames.start, values)
            self._storage.publish(path, file.name)

    def to_write(self, host_index: int, host_count: int) -> Iterator[range]:
        """The parts that this host has yet to write. All hosts get about as many frames."""
        finished, split = self._finished(), self.source.split
        # No part reaches into an extension, so cancelling that only has to remove parts.
        sizes = [size.total_episodes[split] for size in self.source.frozen.earlier_sizes]
        for first, stop in itertools.pairwise([0, *sizes, len(self._episodes)]):
            for run in _gaps(range(first, stop), self._described):
                part_bytes = min(
                    max(self._size(run) / _PARTS_TO_AIM_FOR, _PART_BYTES), _MAX_PART_BYTES
                )
                own = self._divided(run, host_count, host_index)
                yield from (begun := self._begun(_gaps(own, finished)))
                for gap in _gaps(own, [*finished, *begun]):
                    count = int(self._size(gap) // part_bytes) + 1
                    yield from filter(None, (self._divided(gap, count, n) for n in range(count)))

    def room_for(self, episodes: range) -> int:
        """The bytes that writing a part adds to those that a stopped run has written of it."""
        done = self._written(episodes, self._partial_file(episodes))
        return self._size(episodes[len(done) :])

    def write(self, episodes: range, results: Iterable[Values]) -> None:
        """Store a part. If this is cut short, the next run finds the episodes that were done."""
        file = self._partial_file(episodes)
        for episode, values in zip(episodes, results, strict=True):
            file.write(int(self._origins[episode]), values)
        with contextlib.suppress(FileNotFoundError):  # A second run has finished this part.
            self._storage.publish(self._storage.local_path(file.name), self.file(episodes).name)
        for own, other in self.unfinished():
            if _is_within(own, episodes):
                self._storage.remove(other.name)

    def is_complete(self) -> bool:
        return not _gaps(self._episodes, self._finished())

    def new_parts(self) -> Iterator[Part]:
        """The finished parts that are not described yet. This reads and checks them."""
        source, runs = self.source, [run for run in self._finished() if run not in self._described]
        hashes = hash_episodes(source.member, source.split, runs)
        for episodes, episodes_sha256 in zip(runs, hashes, strict=True):
            if not (file := self.file(episodes)).is_sound():
                self._storage.remove(file.name)
                raise DataError(f"{file} was damaged, and is gone. Call `dsbuild.derive` again.")
            receipts = source.summary.receipts[: source.index.episodes["receipt"][episodes[-1]] + 1]
            yield Part(
                split=source.split,
                first_episode=episodes.start,
                num_episodes=len(episodes),
                first_frame=file.frames.start,
                num_frames=len(file.frames),
                sha256=self._storage.sha256(file.name),
                episodes_sha256=episodes_sha256,
                num_receipts=len(receipts),
                receipts_sha256=receipts_sha256(receipts),
            )

    def file(self, episodes: range, suffix: str = "bin") -> ColumnFile:
        name = part_name(self.source.split, episodes, suffix)
        return self._folder.file_named(self._column, name, self._frames(episodes))

    def _files(self) -> list[tuple[range, ColumnFile]]:
        """The files that are there now, finished or not, each with its episodes."""
        return [
            (episodes, self._folder.file_named(self._column, name, self._frames(episodes)))
            for name, split, episodes in self._folder.stored(self._column)
            if split == self.source.split and episodes and _is_within(episodes, self._episodes)
        ]

    def _finished(self) -> list[range]:
        """The finished parts, in order. Of two that overlap, one is left out."""
        chosen: list[range] = []
        for run, file in self._files():
            if file.name != self.file(run).name:
                continue
            if not file.has_its_size():
                self._storage.remove(file.name)
            elif run in self._described or _gaps(run, [*self._described, *chosen[-1:]]) == [run]:
                chosen.append(run)
        return chosen

    def _begun(self, gaps: Sequence[range]) -> list[range]:
        """The parts within these runs that stopped runs have begun. None overlaps another."""
        chosen: list[range] = []
        for own in sorted((own for own, _ in self.unfinished()), key=len, reverse=True):
            is_free = any(_is_within(own, gap) for gap in gaps) and _gaps(own, chosen) == [own]
            if is_free and len(own) > 1:  # Offered episodes would cut the column into pieces.
                chosen.append(own)
        return chosen

    def _partial_file(self, episodes: range) -> ColumnFile:
        """The file that has most of a part, or a new one. A copy would need its room twice."""
        begun = (file for own, file in self.unfinished() if own == episodes)
        new = self.file(episodes, f"{secrets.token_hex(8)}.partial")
        return max(begun, key=lambda file: len(self._written(episodes, file)), default=new)

    def _written(self, episodes: range, file: ColumnFile) -> range:
        """The episodes that a file has got so far."""
        if not file.name.endswith(".partial"):
            return episodes if file.has_its_size() else episodes[:0]

        def is_missing(index: int) -> bool:
            return file.read(self._frames(range(index, index + 1))[-1:]) is None

        return episodes[: bisect.bisect_left(episodes, True, key=is_missing)]

    def _frames(self, episodes: range) -> range:
        return range(self._origins[episodes.start], self._origins[episodes.stop])

    def _size(self, episodes: range) -> int:
        return len(self._frames(episodes)) * self._row_bytes

    def _divided(self, episodes: range, count: int, number: int) -> range:
        """One of `count` runs of these episodes, which have about equally many frames."""
        frames = self._frames(episodes)
        ends = [frames.start + len(frames) * n // count for n in (number, number + 1)]
        return range(*self._origins.searchsorted(ends).tolist())

    def _mask(self, runs: Iterable[range]) -> NDArray[np.bool_]:
        mask = np.zeros(len(self._episodes), np.bool_)
        for run in runs:
            mask[run.start : run.stop] = True
        return mask


def _is_within(run: range, whole: range) -> bool:
    return whole.start <= run.start and run.stop <= whole.stop


def _gaps(whole: range, taken: Iterable[range]) -> list[range]:
    """The runs of `whole` that lie in none of the others."""
    gaps, start = [], whole.start
    for run in sorted(taken, key=lambda run: run.start):
        gaps.append(range(start, min(run.start, whole.stop)))
        start = max(start, run.stop)
    return [gap for gap in (*gaps, range(start, whole.stop)) if gap]
