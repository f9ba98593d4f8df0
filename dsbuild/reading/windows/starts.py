"""Where windows can start. Frames are numbered through a whole split, as in its index."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.reading.sources.provider import FrameNumbers, RecordNumbers
from dsbuild.reading.sources.source import Extents, Numbers, Source, running_total
from dsbuild.reading.windows.sampling import Sampling

_CHUNKS_AT_ONCE = 1 << 15

WindowNumbers: TypeAlias = NDArray[np.int64]
"""Windows, numbered through one dataset's split."""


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
        episodes = source.episode_extents()
        for start in range(0, len(source), _CHUNKS_AT_ONCE):
            stop = min(start + _CHUNKS_AT_ONCE, len(source))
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
    moved = {
        a.shift for key, a in sampling.indexing.alignments.items() if margin or a != stored[key]
    }
    return (1 + margin) * (1 in moved), (1 + margin) * (0 in moved)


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


class PreferredStarts:
    """The windows of some `NumberedStarts`, with the preferred ones repeated."""

    def __init__(self, starts: NumberedStarts, first: Numbers, stops: Numbers) -> None:
        """A window is preferred if it starts within one of these ranges of frames."""
        self._starts, order = starts, np.argsort(first, kind="stable")
        # They become disjoint runs of windows' numbers. One more run is never reached.
        self._stops = np.append(np.maximum.accumulate(starts.below(stops[order])), 2**62)
        first = np.append(starts.below(first[order]), 2**62)
        self._first = np.maximum(first, np.concatenate([[0], self._stops[:-1]]))
        self._before = running_total(self._stops - self._first)
        self.num_preferred = int(self._before[-1])
        self.offsets, self._keeps_all = starts.offsets, True

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def repeat(self, times: float | None) -> None:
        """Add each preferred window this many more times. None leaves only them, once each."""
        plain, self._keeps_all = self._starts.offsets, times is not None
        self.offsets = np.empty_like(plain)
        for start in range(0, len(plain), _CHUNKS_AT_ONCE):
            part = slice(start, start + _CHUNKS_AT_ONCE)
            held = self._below(plain[part])
            self.offsets[part] = held if times is None else plain[part] + np.rint(held * times)

    def frames(self, records: RecordNumbers, numbers: WindowNumbers) -> FrameNumbers:
        """The first frames of some windows. A record's own come first, and then its repeats."""
        first, stop = self._starts.offsets[records], self._starts.offsets[records + 1]
        rank = numbers - self.offsets[records]
        repeat = rank - (stop - first) * self._keeps_all
        held_before = self._below(first)
        preferred = held_before + repeat % np.maximum(self._below(stop) - held_before, 1)
        run = self._before[:-1].searchsorted(preferred, "right") - 1
        repeated = self._first[run] + preferred - self._before[run]
        return self._starts.frames(records, np.where(repeat < 0, first + rank, repeated))

    def _below(self, numbers: Numbers) -> Numbers:
        """How many preferred windows come before each of these."""
        run = self._stops.searchsorted(numbers, "right")
        return np.asarray(self._before[run] + np.maximum(numbers - self._first[run], 0))
