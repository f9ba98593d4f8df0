"""Repeating the windows that hold a rare event."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from dsbuild.reading.sources.index import Numbers, running_total
from dsbuild.reading.sources.provider import FrameNumbers, RecordNumbers
from dsbuild.reading.sources.source import Source
from dsbuild.reading.windows.starts import CHUNKS_AT_ONCE, MAX_WINDOWS, NumberedStarts, Sampling
from dsbuild.system.errors import UsageError

Preference: TypeAlias = Literal["reward", "ending", "either", "failure"]
EVENTS: dict[Preference, str] = {
    "reward": "a reward",
    "ending": "an ending",
    "either": "a reward or ending",
    "failure": "a failure",
}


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
        for start in range(0, len(plain), CHUNKS_AT_ONCE):
            some = slice(start, start + CHUNKS_AT_ONCE)
            held = self._below(plain[some])
            self.offsets[some] = held if times is None else plain[some] + np.rint(held * times)

    def frames(self, records: RecordNumbers, numbers: Numbers) -> FrameNumbers:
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


def preferring(
    sources: Sequence[Source],
    starts: Sequence[NumberedStarts],
    sampling: Sampling,
    prefer: Preference,
    share: float,
) -> list[PreferredStarts]:
    """The sources' windows, of which the preferred ones together are now at least `share`."""
    each = [
        PreferredStarts(numbered, *_starts_holding(source, sampling, prefer))
        for source, numbered in zip(sources, starts, strict=True)
    ]
    if not (held := sum(own.num_preferred for own in each)):
        raise UsageError(
            f"no window of {sampling.length} rows in {' or '.join(map(str, sources))} holds "
            f"{EVENTS[prefer]}.\n"
            f"`dsbuild report {sources[0].folder.quoted}` shows what windows can reach."
        )
    total = sum(map(len, starts))
    times = None if share == 1 else max(0, (share * total - held) / (1 - share)) / held
    if times is not None and total + held * times > MAX_WINDOWS:
        raise UsageError(f"share={share} gives over 2^48 windows; 1 leaves only the preferred ones")
    for own in each:
        own.repeat(times)
    return each


def _starts_holding(
    source: Source, sampling: Sampling, prefer: Preference
) -> tuple[FrameNumbers, FrameNumbers]:
    """The first frame, and the stop, of the starts of the windows that hold each event."""
    events: list[tuple[FrameNumbers, int, int]] = []
    last_frames = source.index.origins[1:] - 1
    if prefer != "reward":
        source.require("endings", f"prefer={prefer!r}")
        frames = last_frames
        if prefer == "failure":
            frames = frames[source.matching(["failure"], None)]
        events.append((frames, 0, 0))
    if prefer in ("reward", "either"):
        source.require("rewards", f"prefer={prefer!r}")
        shift = sampling.indexing.alignments["rewards"].shift
        frames = source.receipts.table("rewarded") + shift
        after = sampling.margin * shift  # A window's margin lies on one side of it.
        events.append((frames[frames >= 0], sampling.margin - after, after))
    (origins, lengths), first, stops = source.index.episode_extents(), [], []
    for frames, before, after in events:
        episode, beyond = origins.searchsorted(frames, "right") - 1, frames + 1 + sampling.lead
        first.append(np.maximum(beyond - sampling.span - before, origins[episode]))
        stop = np.minimum(beyond + after, origins[episode] + lengths[episode])
        if sampling.pad == "end":
            # The padding that stands for a dropped tail holds none of its events.
            end = origins[episode] + lengths[episode]
            is_near_a_drop = (end <= last_frames[episode]) & (frames + after >= end)
            stop = np.where(is_near_a_drop, np.minimum(stop, end + 1 - sampling.span), stop)
        stops.append(np.maximum(stop, first[-1]))
    return np.concatenate(first), np.concatenate(stops)
