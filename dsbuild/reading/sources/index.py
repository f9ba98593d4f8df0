"""Where a split's episodes and chunks lie. It is `spans`, worked out for all episodes at once."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.indexings import INDEXINGS
from dsbuild.reading.sources.provider import EpisodeNumbers, FrameNumbers, Piece, RecordNumbers
from dsbuild.spec import Spec

Numbers: TypeAlias = NDArray[np.int64]


def running_total(counts: Numbers) -> Numbers:
    """What comes before each count, and then their sum."""
    totals = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=totals[1:])
    return totals


class Extents(NamedTuple):
    """Which frames each chunk or episode holds."""

    origins: FrameNumbers
    """The number of its first frame."""
    lengths: Numbers
    """The number of its rows, without padding."""


class Index:
    """Frames are numbered through the whole split; an `origin` is the number of a first frame.

    Nothing is kept for each chunk, so its size depends only on the number of episodes.
    """

    def __init__(self, episodes: NDArray[np.void], spec: Spec) -> None:
        self.episodes = episodes
        """A row for each episode: `receipt`, `length`, `outcome` and `policy`."""
        self._size, self._tail = spec.chunk_size, spec.tail
        self._repeated = int(INDEXINGS[spec.indexing].dummy_row)
        """The rows of a chunk that the next one has again."""
        self._step = self._size - self._repeated
        self.lengths = episodes["length"].astype(np.int64)
        """Each episode's number of actions."""
        frames = self.lengths + 1
        self.origins = running_total(frames)
        """Each episode's first frame, and then the number of all frames."""
        rounding, fewest = (0, 0) if self._tail == "drop" else (self._step - 1, 1)
        counts = np.maximum((frames - self._repeated + rounding) // self._step, fewest)
        self.first_chunks = running_total(counts)
        """Each episode's first chunk, and then the number of all chunks."""

    @property
    def num_chunks(self) -> Numbers:
        """The number of chunks in each episode."""
        return np.diff(self.first_chunks)

    def episode_extents(self) -> Extents:
        """The frames that are stored."""
        if self._tail != "drop":
            return Extents(self.origins[:-1], np.diff(self.origins))
        counts = self.num_chunks
        return Extents(self.origins[:-1], counts * self._step + self._repeated * (counts > 0))

    def chunk_extents(self, chunks: RecordNumbers) -> Extents:
        episodes = self.episodes_of_chunks(chunks)
        origins, stops = self.origins[episodes], self.origins[episodes + 1]
        starts = origins + (chunks - self.first_chunks[episodes]) * self._step
        if self._tail == "overlap":
            starts = np.minimum(starts, np.maximum(origins, stops - self._size))
        return Extents(starts, np.minimum(self._size, stops - starts))

    def episodes_of(self, frames: FrameNumbers) -> EpisodeNumbers:
        return self.origins.searchsorted(frames, "right") - 1

    def episodes_of_chunks(self, chunks: RecordNumbers) -> EpisodeNumbers:
        return self.first_chunks.searchsorted(chunks, "right") - 1

    def chunk_holding(self, frame: int) -> Piece:
        """Of the chunks that hold a stored frame, the one that reaches furthest beyond it."""
        episode = int(self.origins.searchsorted(frame, "right")) - 1
        origin, stop = self.origins.item(episode), self.origins.item(episode + 1)
        first, last = self.first_chunks.item(episode), self.first_chunks.item(episode + 1) - 1
        if self._tail == "overlap" and frame >= (start := max(origin, stop - self._size)):
            return Piece(start, stop - start, episode, last)
        number = min(first + (frame - origin) // self._step, last)
        start = origin + (number - first) * self._step
        return Piece(start, min(self._size, stop - start), episode, number)
