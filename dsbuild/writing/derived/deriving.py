"""`derive`: calling a user's function for each episode, while the next ones are read."""

import contextlib
import os
from collections.abc import Callable, Generator, Sequence
from typing import Any, get_args

import numpy as np

from dsbuild.format.columns import STEP_COLUMNS, Arrays, Column, frame_row_bytes
from dsbuild.format.derived import NAME, TypeName
from dsbuild.format.folder import Folder
from dsbuild.locations.derived_columns import ColumnFolder, columns_folder
from dsbuild.reading.chunks import Chunks, sources_of
from dsbuild.reading.dataset import Dataset, Location, reopen_column
from dsbuild.reading.episodes import Episode, require_whole_episodes
from dsbuild.reading.sources.cache_folder import require_room
from dsbuild.reading.sources.rows import RESERVED_KEYS
from dsbuild.reading.sources.source import Source
from dsbuild.spec.episode import SPLITS
from dsbuild.system.arguments import host_numbers
from dsbuild.system.arrays import as_numpy
from dsbuild.system.bar import Bar
from dsbuild.system.cpus import usable_cpus
from dsbuild.system.errors import UsageError
from dsbuild.system.storage import map_ahead
from dsbuild.writing.derived.column_writer import ColumnWriter
from dsbuild.writing.derived.differences import FunctionResult, Values
from dsbuild.writing.derived.function_check import FunctionCheck
from dsbuild.writing.derived.parts import SplitParts

_DRAWN_KEYS = (
    *("mask", "agent", "entities", "num_entities"),
    *("entity_ids", "entity_variants", "instance_mask"),
)
"""The columns that a replay can add to any Procgen dataset."""
_READ_AHEAD_BYTES = 1 << 30


def derive(
    path: Location | Sequence[Location] | Dataset,
    name: str,
    function: Callable[[Episode], Any],
    *,
    columns: str | os.PathLike[str] | None = None,
    replace: bool = False,
    tolerance: float = 0,
    allow_nonfinite: bool = False,
    host_index: int = 0,
    host_count: int = 1,
) -> None:
    """Store `function(episode)`, an array with a row for each frame, as the column `name`.

    Only the episodes that the column lacks are done, after a sample of the stored ones has shown
    that the function is the same, up to its type's rounding. `tolerance` allows a mean relative
    difference beyond that, in which a changed integer counts 1. `replace` starts anew; the old
    column stays until the new one is whole. NaN and infinity are refused without `allow_nonfinite`.

    `columns` names a folder for it, in place of the dataset's own. With `host_count`, this call
    does only some of the episodes, and the last to finish publishes the column.
    """
    host_index, host_count = host_numbers("host_index", host_index, "host_count", host_count)
    if not 0 <= tolerance <= 1:
        raise UsageError(f"tolerance should be a number from 0 to 1, not {tolerance!r}")
    if isinstance(path, Chunks):
        raise UsageError("a column covers a whole dataset, so give that, and select from it later")
    dataset = path if isinstance(path, Dataset) else Dataset(path, columns=columns)
    if not NAME.fullmatch(name):
        raise UsageError(
            f"a column's name should start with a small letter, and have at most 64 small "
            f"letters, digits, _ and -; got {name!r}"
        )
    writers = _writers(dataset, name, None if columns is None else Folder.at(columns).absolute())
    calls = _CheckedCalls(function, name, dataset, allow_nonfinite)

    check = FunctionCheck(writers, calls.compute, tolerance)
    check.join_or_start(replace)
    splits = [parts for writer in writers for parts in writer.splits]
    work = [(parts, run) for parts in splits for run in parts.to_write(host_index, host_count)]
    if work:
        size = sum(parts.room_for(episodes) for parts, episodes in work)
        require_room(writers[0].folder.parent.path, size, f"deriving {name}")
    check.agree_with_other_hosts()
    with Bar(f"deriving {name}", sum(len(episodes) for _, episodes in work), "episodes") as bar:
        for parts, episodes in work:
            with contextlib.closing(calls.results(parts, episodes, bar)) as results:
                parts.write(episodes, results)

    # A collection's games change together, so that they never hold two functions' results.
    if all(parts.is_complete() for parts in splits):
        for writer, column in [(writer, writer.completed()) for writer in writers]:
            writer.publish(column)
        if dataset is path:
            reopen_column(dataset, name)


class _PrefetchedEpisode(Episode):
    """An episode that keeps the columns which were read ahead, and notes which ones are used."""

    def __init__(self, source: Source, index: int, used: set[str]) -> None:
        super().__init__(source, index)
        self._used, first = used, int(source.index.origins[index])
        keys = used.intersection(source.decoder.columns)
        self._read: Arrays = source.read(first, first + self.length + 1, keys)

    def _column(self, key: str) -> Values:
        if key not in self._read:
            self._read[key] = super()._column(key)
            self._used.add(key)
        return self._read[key]


class _CheckedCalls:
    """Calls the user's function, and checks what it returns."""

    def __init__(
        self, function: Callable[[Episode], Any], name: str, dataset: Dataset, allow_nonfinite: bool
    ) -> None:
        self._function, self._name, self._allow_nonfinite = function, name, allow_nonfinite
        sources = sources_of(dataset["train"])
        self._dataset_indices = {id(source.member): n for n, source in enumerate(sources)}
        self._column: Column | None = None
        self._used: set[str] = set()
        """The columns that the function has asked for. Only those are read ahead."""

    def compute(self, source: Source, index: int) -> FunctionResult:
        return self._call(source, _PrefetchedEpisode(source, index, self._used))

    def results(self, parts: SplitParts, episodes: range, bar: Bar) -> Generator[Values]:
        """Each episode's rows: those that a stopped run has left, or else the function's."""
        source, unfinished = parts.source, parts.unfinished()

        def read(index: int) -> Values | Episode:
            left = next(parts.rows(index, unfinished), None)
            return _PrefetchedEpisode(source, index, self._used) if left is None else left

        longest = int(np.diff(source.index.origins[episodes.start : episodes.stop + 1]).max())
        room = _READ_AHEAD_BYTES // (longest * frame_row_bytes(source.info))
        for found in map_ahead(read, episodes, max(2, min(room, 2 * usable_cpus(), 16))):
            if isinstance(found, Episode):
                yield self._call(source, found).values
                bar.advance()
            else:
                yield found
                bar.skip(1)

    def _call(self, source: Source, episode: Episode) -> FunctionResult:
        episode.dataset_index = self._dataset_indices[id(source.member)]
        where = f"episode {episode.index} of {source}"
        try:
            result = self._function(episode)
        except Exception as error:
            error.add_note(f"This was at {where}. A second call goes on from there.")
            raise
        try:
            values = as_numpy(result)
        except (TypeError, ValueError):
            values = np.empty((), object)
        if problem := self._problem(result, values, episode.length + 1):
            raise UsageError(f"for {where}, the function for {self._name!r} returned {problem}")
        values = values.astype(values.dtype.name, copy=False)  # in this machine's byte order
        self._column = Column(values.dtype, values.shape[1:])
        return FunctionResult(values, str(getattr(result, "dtype", "")))

    def _problem(self, result: object, values: Values, frames: int) -> str:
        if values.dtype.name not in get_args(TypeName):
            kind = (
                f"an array of {result.dtype}" if hasattr(result, "dtype") else type(result).__name__
            )
            return f"{kind}; a column holds one array of numbers or booleans"
        if values.shape[:1] != (frames,):
            return (
                f"the shape {values.shape}. It needs a row for each of the {frames:,} frames, "
                f"which are one more than `episode.length`."
            )
        if not values.size:
            return f"the shape {values.shape}, whose rows are empty"
        if self._column and self._column != (np.dtype(values.dtype.name), values.shape[1:]):
            return (
                f"rows of {values.dtype} {values.shape[1:]}, and the earlier ones are "
                f"{self._column.dtype} {self._column.shape}. All rows need one type and shape."
            )
        if not self._allow_nonfinite and (count := np.count_nonzero(~np.isfinite(values))):
            return (
                f"NaN or infinity in {count:,} of its {values.size:,} values, so that episode was "
                f"not stored.\nLook for a division by zero, or an overflow at half precision. If "
                f"values that are not finite are meant, pass `allow_nonfinite=True`."
            )
        return ""


def _writers(dataset: Dataset, name: str, columns: Folder | None) -> list[ColumnWriter]:
    """One for each dataset with episodes. Raises `UsageError` unless all can take the column."""
    writers: list[ColumnWriter] = []
    for own in zip(*(sources_of(dataset[split]) for split in SPLITS), strict=True):
        source = own[0]
        require_whole_episodes(source, "`derive`")
        if name in {*source.decoder.columns, *STEP_COLUMNS, *RESERVED_KEYS, *_DRAWN_KEYS}:
            raise UsageError(f"the name {name!r} is taken by one of dsbuild's own keys")
        assert source.derived
        parent = columns_folder(source.member, columns or source.derived.versions.elsewhere)
        if parent.storage.is_remote:
            raise UsageError(
                f"`derive` writes to a local folder, and {parent} is remote.\n"
                f"Name one with `columns=`, here and in `open`."
            )
        if any(writer.folder.parent == parent for writer in writers):
            raise UsageError(f"two datasets can't both keep their columns in {parent}")
        there = next(p for p in (parent.path, *parent.path.parents) if p.exists())
        if not (there.is_dir() and os.access(there, os.W_OK)):
            raise UsageError(
                f"{there} is not a folder that you can write to.\n"
                f"Name another with `columns=`, here and in `open`."
            )
        if sources := [split for split in own if split.summary.num_episodes]:
            writers.append(ColumnWriter(sources, ColumnFolder(parent, name)))
    return writers
