"""Repeating the windows that hold a rare event."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from dsbuild.reading.sources.provider import FrameNumbers
from dsbuild.reading.sources.source import Source
from dsbuild.reading.windows.sampling import MAX_WINDOWS, Sampling
from dsbuild.reading.windows.starts import NumberedStarts, PreferredStarts
from dsbuild.system.errors import UsageError

Preference: TypeAlias = Literal["reward", "ending", "either", "failure"]
EVENTS: dict[Preference, str] = {
    "reward": "a reward",
    "ending": "an ending",
    "either": "a reward or ending",
    "failure": "a failure",
}


def preferring(
    sources: Sequence[Source],
    starts: Sequence[NumberedStarts],
    sampling: Sampling,
    prefer: Preference,
    share: float,
) -> list[PreferredStarts]:
    """The sources' windows, of which the preferred ones together are now at least this share."""
    parts = [
        PreferredStarts(numbered, *_starts_holding(source, sampling, prefer))
        for source, numbered in zip(sources, starts, strict=True)
    ]
    if not (held := sum(part.num_preferred for part in parts)):
        raise UsageError(
            f"no window of {sampling.length} rows in {' or '.join(map(str, sources))} holds "
            f"{EVENTS[prefer]}.\n"
            f"`dsbuild report {sources[0].folder.quoted}` shows what windows can reach."
        )
    total = sum(map(len, starts))
    times = None if share == 1 else max(0, (share * total - held) / (1 - share)) / held
    if times is not None and total + held * times > MAX_WINDOWS:
        raise UsageError(f"share={share} gives over 2^48 windows; 1 leaves only the preferred ones")
    for part in parts:
        part.repeat(times)
    return parts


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
    (origins, lengths), first, stops = source.episode_extents(), [], []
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
