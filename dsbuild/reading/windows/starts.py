"""Which rows make a window, and where windows can start.

Frames are numbered through a whole split, as in its index.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.indexings import Indexing
from dsbuild.reading.sources.index import Extents, Numbers
from dsbuild.reading.sources.provider import FrameNumbers, RecordNumbers
from dsbuild.reading.sources.source import Source

MAX_WINDOWS = 2**48
CHUNKS_AT_ONCE = 1 << 15

Padding: TypeAlias = Literal["start", "end"]
WindowNumbers: TypeAlias = NDArray[np.int64]
"""Windows, numbered through one dataset's split."""


@dataclass(frozen=True)
class Sampling:
    length: int
    indexing: Indexing
    across_records: bool = True
    stride: int = 1
    frame_skip: int = 1
    pad: Padding | None = None

    @property
    def span(self) -> int:
        """The rows from a window's first frame to its last."""
        return (self.length - 1) * self.frame_skip + 1

    @property
    def margin(self) -> int:
        """The steps that a window needs besides those in its span."""
        return self.frame_skip - 1

    @property
    def lead(self) -> int:
        """The rows that come before the frame by which a window is numbered."""
        return self.span - 1 if self.pad == "start" else 0


class Starts(NamedTuple):
    """Runs of frames at which a window starts, one for each record. No two runs overlap."""

    first: Numbers
    counts: Numbers


def window_starts(origins: Numbers, rows: Numbers, length: int) -> Starts:
    """A window that two overlapping records hold belongs to the first of them."""
    stops = origins + np.maximum(rows - length + 1, 0)
    first = np.maximum(origins, np.concatenate([[0], stops])[:-1])
    return Starts(first, np.maximum(stops - first, 0))


def count_reached(starts: Starts, length: int, frames: Numbers | None = None) -> int:
    """How many frames lie in some window: of all, or of these."""
    used = starts.counts > 0
    first = starts.first[used]
    stops = first + starts.counts[used] + length - 1
    first = np.maximum(first, np.concatenate([[0], stops])[:-1])
    if frames is not None:
        first, stops = frames.searchsorted(first), frames.searchsorted(stops)
    return int((stops - first).sum())


class NumberedStarts:
    """A source's windows, numbered in order. Each belongs to a record in which it starts.

    A window that is padded at its start counts as starting at its last frame.
    """

    def __init__(self, source: Source, sampling: Sampling, chosen: NDArray[np.bool_]) -> None:
        """`chosen` says of each episode whether it gives windows."""
        unknown = (0, 0) if sampling.pad else unknown_rows(source, sampling)
        if sampling.pad:
            sampling = Sampling(1, sampling.indexing, across_records=False, stride=sampling.stride)
        self._stride = sampling.stride
        self._first = np.empty(len(source), np.int64)
        self.offsets = np.zeros(len(source) + 1, np.int64)
        """The number of each record's first window, and then the number of all windows."""
        episodes = source.index.episode_extents()
        for start in range(0, len(source), CHUNKS_AT_ONCE):
            stop = min(start + CHUNKS_AT_ONCE, len(source))
            # A record's run depends on the one before.
            chunks = source.index.chunk_extents(np.arange(max(start - 1, 0), stop))
            first, counts = _sampled_starts(chunks, episodes, unknown, chosen, sampling)
            self._first[start:stop] = first[start - stop :]
            self.offsets[start + 1 : stop + 1] = counts[start - stop :]
        np.cumsum(self.offsets, out=self.offsets)

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def frames(self, records: RecordNumbers, numbers: WindowNumbers) -> FrameNumbers:
        """The first frames of some windows, each of which belongs to the record beside it."""
        return self._first[records] + (numbers - self.offsets[records]) * self._stride

    def below(self, frames: FrameNumbers) -> WindowNumbers:
        """How many windows start before each of these frames."""
        records = np.maximum(self._first.searchsorted(frames, "right") - 1, 0)
        within = -((self._first[records] - frames) // self._stride)
        before = self.offsets[records]
        return np.clip(before + within, before, self.offsets[records + 1])


def unknown_rows(source: Source, sampling: Sampling) -> tuple[int, int]:
    """How many rows at the start and at the end of each episode lack their steps.

    A filler stands for a step that the game didn't take. Where endings are unknown it may have
    taken one, so no window holds a row whose step was not stored.
    """
    if source.info.has("endings"):
        return 0, 0
    stored, margin = source.indexing.alignments, sampling.margin
    shifts = {
        alignment.shift
        for key, alignment in sampling.indexing.alignments.items()
        if margin or alignment != stored[key] or key in source.frozen.made_up_steps
    }
    return (1 + margin) * (1 in shifts), (1 + margin) * (0 in shifts)


def _sampled_starts(
    chunks: Extents,
    episodes: Extents,
    unknown: tuple[int, int],
    chosen: NDArray[np.bool_],
    sampling: Sampling,
) -> Starts:
    """The starts in a run are `stride` frames apart."""
    episode = episodes.origins.searchsorted(chunks.origins, "right") - 1
    episode_origins, stops = episodes.origins[episode], chunks.origins + chunks.lengths
    origins = np.clip(episode_origins + unknown[0], chunks.origins, stops)
    if sampling.across_records:
        stops = stops + sampling.span - 1
    stops = np.minimum(stops, episode_origins + episodes.lengths[episode] - unknown[1])
    first, counts = window_starts(origins, stops - origins, sampling.span)
    skipped = np.minimum((episode_origins - first) % sampling.stride, counts)
    return Starts(first + skipped, -((skipped - counts) // sampling.stride) * chosen[episode])
