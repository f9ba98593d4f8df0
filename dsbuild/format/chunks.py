"""Dividing an episode into the rows of its records."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import STEP_COLUMNS, Arrays
from dsbuild.format.episodes import PlayedEpisode
from dsbuild.format.indexings import INDEXINGS
from dsbuild.spec import IndexingName, Spec
from dsbuild.spec.environment import EnvInfo, Frames
from dsbuild.spec.episode import Outcome


class Header(NamedTuple):
    """What a record says besides its columns. The fields are its keys, in their stored order."""

    indexing: IndexingName
    episode_index: int
    level_seed: int
    chunk_index: int
    start_step: int
    valid_length: int
    episode_length: int
    outcome: Outcome
    terminated: bool
    policy: str
    text: str = ""
    """A record leaves it out if it is empty."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one episode."""

    header: Header
    columns: Arrays

    @property
    def frames(self) -> Frames:
        return self.columns["frames"]


def spans(length: int, spec: Spec) -> list[range]:
    """The frames in each chunk of an episode of `length` actions, not counting padding."""
    return [_span(start, length, spec) for start in _starts(length, spec)]


def count_chunks(length: int, spec: Spec, which: slice) -> tuple[int, int]:
    """How many chunks and rows this slice of `spans` has. Only its last chunk can be short."""
    if not (starts := _starts(length, spec)[which]):
        return 0, 0
    last_rows = num_rows(_span(starts[-1], length, spec), spec)
    return len(starts), (len(starts) - 1) * spec.chunk_size + last_rows


def _starts(length: int, spec: Spec) -> range:
    shared = INDEXINGS[spec.indexing].dummy_row
    # An episode of one frame has a chunk too, though that holds no step.
    fewest_frames = spec.chunk_size if spec.tail == "drop" else min(shared, length) + 1
    return range(0, length + 2 - fewest_frames, spec.chunk_size - shared)


def _span(start: int, length: int, spec: Spec) -> range:
    stop = min(start + spec.chunk_size, length + 1)
    return range(max(0, stop - spec.chunk_size) if spec.tail == "overlap" else start, stop)


def stored_frames(length: int, spec: Spec) -> int:
    """How many frames of an episode of `length` actions lie in its chunks."""
    chunks = spans(length, spec)
    return chunks[-1].stop if chunks else 0


def num_rows(span: range, spec: Spec) -> int:
    """The rows of a chunk of these frames, with padding."""
    return spec.chunk_size if spec.tail == "pad" else len(span)


def chunks_of(episode: PlayedEpisode, spec: Spec, info: EnvInfo, first: int = 0) -> Iterator[Chunk]:
    """The episode's chunks, from number `first` on."""
    for index, span in enumerate(spans(episode.length, spec)[first:], first):
        yield chunk_of(episode, spec, info, index, span, num_rows(span, spec))


def chunk_of(
    episode: PlayedEpisode, spec: Spec, info: EnvInfo, index: int, span: range, rows: int
) -> Chunk:
    """The frames in `span` with their steps, padded to this many rows."""
    indexing = INDEXINGS[spec.indexing]
    frames = episode.frames.read(span.start, span.stop)
    columns = {name: _padded(values, rows) for name, values in frames.items()}
    for name in (name for name in STEP_COLUMNS if name not in info.lacks):
        alignment = indexing.alignments[name]
        columns[name] = alignment.rows(episode.steps[name], span.start, rows, info)
        if indexing.dummy_row:
            columns[name][0] = alignment.filler(info)
        elif episode.overhang and (frame := 0 if alignment.shift else episode.length) in span:
            value = getattr(episode.overhang, str(alignment.overhang))
            columns[name][frame - span.start] = alignment.filler(info) if value is None else value
    header = Header(
        indexing=indexing.name,
        episode_index=episode.index,
        level_seed=episode.level_seed,
        chunk_index=index,
        start_step=span.start,
        valid_length=len(span),
        episode_length=episode.length,
        outcome=episode.ending.outcome,
        terminated=episode.ending.terminated,
        policy=episode.policy,
        text=episode.text,
    )
    return Chunk(header, columns)


def _padded(values: NDArray[Any], rows: int) -> NDArray[Any]:
    if len(values) == rows:
        return values
    padding = np.zeros((rows - len(values), *values.shape[1:]), values.dtype)
    return np.concatenate([values, padding])
