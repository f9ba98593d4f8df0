"""Choosing cases: where their contexts lie, and which actions their futures take.

The cases' names are hashes that users have stored, so the same settings must keep giving the same
choice. A `Generator` is only asked for `random`, a thin layer over bits that NumPy keeps fixed.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays
from dsbuild.reading.episodes import Branch, Episode
from dsbuild.reading.sources.sequence import find_run
from dsbuild.reading.sources.source import Source
from dsbuild.spec.environment import Actions, Frames
from dsbuild.spec.episode import SPLITS
from dsbuild.system.arguments import Number
from dsbuild.system.errors import UsageError, counted

_MAX_CASE_BYTES = 4 * 10**9
_MANY_SHORT = 0.1  # of the episodes
_CASES_PER_EVENT = 4
_MAX_EPISODES_WITHOUT = 2000  # in a row, before the search for an event ends
_TRIES_PER_FUTURE = 6
_MEAN_REPEATS = 4  # Actions that change at every step would mostly cancel each other.
_VISIBLE_CHANGE = 32  # of 255, in any channel
_CONTEXTS, _ACTIONS, _REWARDS, _ENDINGS = range(4)  # the random streams


@dataclass(frozen=True)
class Settings:
    count: int = 200
    seed: int = 0
    context: int = 16
    horizon: int = 16
    futures: int = 4
    allow_import: Sequence[str] = ()
    difference: float = 1 / 2500
    """The fraction of the pixels in which any two futures must end apart. The default is two
    pixels, since the agent of a hard Maze may have no more."""

    def __post_init__(self) -> None:
        if self.futures == 1:
            raise UsageError(
                "futures should be a whole number of at least 2, or 0 for only the recorded future"
            )


BRANCHES_COUNT = 100
_DEFAULT_COUNTS = f"{BRANCHES_COUNT}, and {Settings.count} for `cases`"
NUMBERS = {
    "count": Number(f"Cases in each split. Default: {_DEFAULT_COUNTS}.", 1, 1_000_000),
    "seed": Number(f"Decides the cases. Default: {Settings.seed}.", 0),
    "context": Number(f"Frames before a case's futures. Default: {Settings.context}.", 1, 10_000),
    "horizon": Number(f"Actions in a future. Default: {Settings.horizon}.", 1, 10_000),
    "futures": Number(f"Futures in a case. Default: {Settings.futures}.", 0, 1000),
}
"""The settings that users give, with their limits."""


class Place(NamedTuple):
    episode: int
    step: int
    """The context's last frame."""


class NoCasesError(UsageError):
    """No episode is long enough for a case."""


class Chooser:
    """The choice among some of a split's episodes. It depends on no path, chunk or shard."""

    def __init__(self, source: Source, episodes: NDArray[np.int64], settings: Settings) -> None:
        frames = settings.context + max(settings.futures, 1) * settings.horizon
        if (size := frames * source.info.frame_bytes) > _MAX_CASE_BYTES:  # A reader holds it whole.
            raise UsageError(
                f"the frames of one case would take {size / 1e9:,.1f} GB, and the most is "
                f"{_MAX_CASE_BYTES / 1e9:.0f} GB; lower context, horizon or futures"
            )
        self.source, self.settings, self._episodes = source, settings, np.sort(episodes)
        self._lengths = source.index.episode_extents().lengths[self._episodes].astype(np.int64)
        """The number of stored frames in each of the episodes."""
        self._span = settings.context + settings.horizon
        self._counts = (self._lengths - self._span + 1).clip(min=0)
        """The number of contexts in each."""
        if not len(episodes):
            raise NoCasesError(f"there is no episode to score on in {source}")
        if not self._counts.any():
            raise NoCasesError(
                f"a case takes {self._span} frames, and the longest episode in {source} has "
                f"{self._lengths.max()}. Lower context or horizon."
            )

    @property
    def num_contexts(self) -> int:
        return int(self._counts.sum())

    def warnings(self) -> Iterator[str]:
        if (short := int(np.sum(self._counts == 0))) > _MANY_SHORT * len(self._counts):
            yield (
                f"{short:,} of {len(self._counts):,} episodes are shorter than the {self._span} "
                "frames of a case, so their frames are not scored. Lower context or horizon to "
                "include more."
            )
        if self.num_contexts < self.settings.count:
            yield (
                f"The episodes have room for only {counted(self.num_contexts, 'case')}, and not "
                f"for {self.settings.count:,}."
            )

    def contexts(self) -> Iterator[Place]:
        """Each frame with a whole context before it and a whole future after, in a random order."""
        for number, start in _random_starts(self._counts, self.stream(_CONTEXTS)):
            yield Place(int(self._episodes[number]), start + self.settings.context - 1)

    def frames(self, place: Place, ahead: int) -> Frames:
        """A context, and this many recorded frames after it."""
        stop = place.step + 1
        columns = self.source.frame_columns(
            place.episode, stop - self.settings.context, stop + ahead
        )
        return columns["frames"]

    def events(self) -> list[Place]:
        """Places whose future has a reward, and then an ending. Few random contexts have one."""
        wanted = -(-self.settings.count // _CASES_PER_EVENT)
        places: list[Place] = []
        for key, stream in (("rewards", _REWARDS), ("terminated", _ENDINGS)):
            places += itertools.islice(self._places_before(key, self.stream(stream)), wanted)
        return list(dict.fromkeys(places))

    def random_actions(self, place: Place) -> Actions:
        return self.source.info.random_actions(self.stream(_ACTIONS, *place), self.settings.horizon)

    def futures(self, place: Place, drawn_by: Source) -> Iterator[Branch]:
        """Futures that last the horizon and end visibly apart. There may be fewer than wanted."""
        settings, info, episode = self.settings, drawn_by.info, Episode(drawn_by, place.episode)
        rng = self.stream(_ACTIONS, *place)
        info.random_actions(rng, settings.horizon)  # Those of `random_actions` come first.
        last_frames: list[Frames] = []
        for _ in range(_TRIES_PER_FUTURE * settings.futures):
            changes = rng.random(settings.horizon) < 1 / _MEAN_REPEATS
            actions = info.random_actions(rng, settings.horizon + 1).take(changes.cumsum(), axis=0)
            future = episode.branch(place.step, actions, allow_import=settings.allow_import)
            last = future.frames[-1].copy()
            is_apart = (_difference(last, other) >= settings.difference for other in last_frames)
            if future.length == settings.horizon and all(is_apart):
                last_frames.append(last)
                yield future
            if len(last_frames) == settings.futures:
                return
            del future  # before the next one is drawn

    def _places_before(self, key: str, rng: np.random.Generator) -> Iterator[Place]:
        """At most one frame of each episode, whose future has such an event at a random step."""
        first, horizon = self.settings.context - 1, self.settings.horizon
        candidates, failures = np.flatnonzero(self._lengths > first), 0
        for at, _ in _random_starts(np.ones_like(candidates), rng):
            episode, length = int(self._episodes[candidates[at]]), self._lengths[candidates[at]]
            if (values := steps_of(self.source, episode).get(key)) is None:
                return
            if len(steps := first + np.flatnonzero(values[first:length])):
                event, failures = int(steps[_below(len(steps), rng)]), 0
                yield Place(episode, event - _below(min(horizon, event - first + 1), rng))
            elif (failures := failures + 1) == _MAX_EPISODES_WITHOUT:
                return

    def stream(self, *keys: int) -> np.random.Generator:
        seeds = [self.settings.seed, SPLITS.index(self.source.split), *keys]
        return np.random.Generator(np.random.PCG64(seeds))


def steps_of(source: Source, index: int) -> Arrays:
    """An episode's `actions`, `rewards` and `terminated`, as far as its cases can use them."""
    episode = Episode(source, index)
    if not source.info.has("endings"):  # Rewards are only scored up to a known end.
        return {"actions": episode.actions} if source.info.has("actions") else {}
    is_last = np.arange(episode.length) == episode.length - 1
    return {**episode.steps, "terminated": is_last & episode.terminated}


def _below(limit: int, rng: np.random.Generator) -> int:
    """A uniformly random number from 0 to `limit - 1`."""
    return int(rng.random() * limit)


def _random_starts(
    counts: NDArray[np.int64], rng: np.random.Generator
) -> Iterator[tuple[int, int]]:
    """Every pair of a position in `counts` and a number below that count, in a random order."""
    firsts = [0, *itertools.accumulate(counts.tolist())]
    drawn: set[int] = set()
    while len(drawn) < firsts[-1]:
        if (position := _below(firsts[-1], rng)) not in drawn:
            drawn.add(position)
            yield find_run(firsts, position)


def _difference(one: Frames, other: Frames) -> float:
    """The fraction of the pixels that differ visibly."""
    change = np.abs(one.astype(np.int16) - other).max(axis=-1)
    return float(np.mean(change >= _VISIBLE_CHANGE))
