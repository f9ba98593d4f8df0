"""The episodes that `export` and `preview` are given: datasets, mixtures, splits or selections."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays, rows_per_piece
from dsbuild.reading.chunks import Chunks, sources_of
from dsbuild.reading.dataset import Dataset, Location
from dsbuild.reading.episodes import Episode
from dsbuild.reading.sources.built import BuiltSource
from dsbuild.reading.sources.source import Numbers, Source
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.arguments import known
from dsbuild.system.errors import UsageError

Splits: TypeAlias = Location | Iterable[Location] | Mapping[str, Chunks] | Chunks
"""One or more paths, a dataset, splits and selections by the name to give them, or one of those."""


class Part(NamedTuple):
    """The chosen episodes of one dataset's split."""

    source: Source
    indices: Numbers
    places: Numbers
    """Where each stands in its selection, which may alternate between datasets."""

    def where(self, is_kept: NDArray[np.bool_]) -> "Part":
        return Part(self.source, self.indices[is_kept], self.places[is_kept])


def parts_of(given: Splits, *, replay: bool = False, **drawing: Any) -> dict[Split, list[Part]]:
    """Each split's episodes, dataset by dataset. `drawing` implies `replay`."""
    replay = replay or bool(drawing)
    if isinstance(given, Chunks):
        given = {sources_of(given)[0].split: given}
    elif not isinstance(given, Mapping):
        paths = [given] if isinstance(given, str | os.PathLike) else list(given)
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            raise UsageError("a list holds paths. Give splits by name, like {'train': selection}")
        return parts_of(Dataset(paths, replay=replay, **drawing))
    known("split", list(given), SPLITS)
    parts = {}
    for name in (name for name in SPLITS if name in given):
        if not isinstance(split := given[name], Chunks):
            raise UsageError(f"{name} should be a split or a selection, not {type(split).__name__}")
        parts[name] = [
            part._replace(source=drawn_again(part.source, drawing)) if replay else part
            for part in _parts(split)
        ]
    return parts


def _parts(split: Chunks) -> Iterator[Part]:
    mixture = split._mixture
    rows, bounds = mixture.rows, itertools.pairwise(mixture.first_episodes)
    for source, (first, stop) in zip(mixture.sources, bounds, strict=True):
        places = np.flatnonzero((first <= rows) & (rows < stop))
        yield Part(source, rows[places] - first, places)


def drawn_again(source: Source, drawing: Mapping[str, Any]) -> BuiltSource:
    """The same episodes by replay, with these changes to how the source draws them."""
    from dsbuild.reading.sources.replay import redrawn  # It loads an engine.

    if not isinstance(source, BuiltSource):
        raise UsageError(f"another tool wrote {source.folder}, so it has no receipts to play again")
    return redrawn(source, drawing)


def location_of(source: Source) -> Path:
    """The folder that was opened for a source: its collection's, or else its own."""
    folder = source.folder.storage.local_path()
    return folder.parent if source.member.name else folder


def pieces(episode: Episode, start: int = 0, stop: int | None = None) -> Iterator[Arrays]:
    """`episode.stream_columns`, in smaller pieces if a record's worth of frames is much memory."""
    source, stop = episode._source, episode.length + 1 if stop is None else stop
    rows = rows_per_piece(source.info)
    if rows >= source.spec.chunk_size:
        rows = episode.length + 1
    for first in range(start, stop, rows):
        yield from episode.stream_columns(first, min(stop, first + rows))
