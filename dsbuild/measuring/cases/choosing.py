"""The cases that a split and the settings give, whatever its path, its chunks and its drawing."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays
from dsbuild.measuring.cases.case import Case, Description
from dsbuild.measuring.cases.recordings import (
    AdoptedRecordings,
    BuiltRecordings,
    Recordings,
    as_bytes,
)
from dsbuild.measuring.cases.sampling import Settings, below, random_starts
from dsbuild.reading.sources.built import BuiltSource
from dsbuild.reading.sources.source import Source
from dsbuild.spec.environment import Actions, Frames
from dsbuild.spec.episode import SPLITS
from dsbuild.system.errors import UsageError, counted

DEFAULT_COUNT = 200

_CASES_PER_EVENT = 4
_MAX_EPISODES_WITHOUT = 2000  # in a row, before the search for an event ends
_MANY_SHORT = 0.1  # of the episodes
_CONTEXTS, _ACTIONS, _REWARDS, _ENDINGS = range(4)  # the random streams


class NoCasesError(UsageError):
    """No episode is long enough for a case."""


class ChosenCases:
    """A `CaseSet`. The cases are placed at once, and each is drawn when it is asked for."""

    def __init__(self, source: Source, episodes: NDArray[np.int64], settings: Settings) -> None:
        height, width, channels = source.frame_shape
        settings.require_room(height * width * channels)
        self._settings, self._split = settings, SPLITS.index(source.split)
        self._lengths = source.episode_extents().lengths
        """How many frames of each episode are stored."""
        self.description = description = Description(
            env="another tool's dataset",
            split=source.split,
            context=settings.context,
            horizon=settings.horizon,
            futures=settings.futures,
            seed=settings.seed,
            drawing=f"{height}x{width}",
        )
        self._recorded = self._choose_contexts(source, episodes)
        self._events: list[tuple[int, int]] = []
        self._recordings: Recordings
        if isinstance(source, BuiltSource):
            self._recordings = BuiltRecordings(source, settings, description)
            self._choose_events(episodes)
        else:
            self._recordings = AdoptedRecordings(source, description)

    def __len__(self) -> int:
        return len(self._recorded) + len(self._events)

    def recorded(self) -> Iterator[Case]:
        self.description.recorded = []
        for number, place in enumerate(self._recorded):
            yield self._recorded_case(number, *place)

    def events(self) -> Iterator[Case]:
        for name, (episode, step) in zip(self.description.events, self._events, strict=True):
            steps, start = self._steps(episode, step), step + 1 - self._settings.context
            context = self._recordings.pictures(episode, start, step + 1)["frames"]
            yield Case(name, episode, step, context, steps.pop("actions")[None], **steps)

    def _recorded_case(self, number: int, episode: int, step: int) -> Case:
        context, horizon = self._settings.context, self._settings.horizon
        truth = self._recordings.pictures(episode, step + 1 - context, step + 1 + horizon)
        frames, truth["frames"] = np.split(truth["frames"], [context])
        truth |= self._steps(episode, step)
        drawn: Iterable[Frames] = ()
        if (recorded := truth.get("actions")) is not None:
            rng, futures = self._stream(_ACTIONS, episode, step), []
            if random_actions := self._recordings.random_actions:
                futures.append(random_actions(rng, horizon))
            if branches := self._recordings.branches(episode, step, rng):
                futures += list(branches[0])
                drawn = branches[1]
            positions = np.arange(len(recorded))
            rows = [recorded.take(positions + shift, 0, mode="clip") for shift in (0, 1, -1)]
            rows += [np.concatenate([recorded[: context - 1], future]) for future in futures]
            truth["actions"] = np.stack(rows)
        name = self._name(number, episode, step, truth.get("actions"))
        self.description.recorded.append(name)
        return Case(name, episode, step, frames, branches=drawn, **truth)

    def _steps(self, episode: int, step: int) -> Arrays:
        """The actions of a whole case, and the rewards and endings of its future."""
        context, horizon = self._settings.context, self._settings.horizon
        steps = self._recordings.steps(episode)
        found = {key: values[step : step + horizon] for key, values in steps.items()}
        if "actions" in steps:
            # Past the episode's end they start over, since any filler would give the ending away.
            positions = np.arange(step + 1 - context, step + horizon)
            found["actions"] = steps["actions"].take(positions, 0, mode="wrap")
        return found

    def _name(self, number: int, episode: int, step: int, actions: Actions | None) -> str:
        digest = hashlib.sha256(f"{self._settings.context} {self._settings.horizon} ".encode())
        digest.update(self._recordings.identity(episode, step))
        if actions is not None:
            digest.update(as_bytes(actions))
        return f"{number:06}-{digest.hexdigest()[:12]}"

    def _choose_contexts(
        self, source: Source, episodes: NDArray[np.int64]
    ) -> list[tuple[int, int]]:
        """Uniformly random frames with a whole context before them and a whole future after."""
        settings, lengths = self._settings, self._lengths[episodes].astype(np.int64)
        span = settings.context + settings.horizon
        counts = (lengths - span + 1).clip(min=0)
        advice = "Lower context or horizon"
        if not len(episodes):
            raise NoCasesError(f"there is no episode to score on in {source}")
        if not counts.any():
            raise NoCasesError(
                f"a case takes {span} frames, and the longest episode in {source} has "
                f"{lengths.max()}. {advice}."
            )
        if (short := int(np.sum(counts == 0))) > _MANY_SHORT * len(counts):
            self.description.warnings.append(
                f"{short:,} of {len(counts):,} episodes are shorter than the {span} frames of a "
                f"case, so their frames are not scored. {advice} to include more."
            )
        if counts.sum() < settings.count:
            self.description.warnings.append(
                f"The episodes have room for only {counted(int(counts.sum()), 'case')}, and not "
                f"for {settings.count:,}."
            )
        starts = itertools.islice(random_starts(counts, self._stream(_CONTEXTS)), settings.count)
        return [(int(episodes[number]), start + settings.context - 1) for number, start in starts]

    def _choose_events(self, episodes: NDArray[np.int64]) -> None:
        """Add cases with a reward, and with an ending. Few of the others hold one."""
        settings, description = self._settings, self.description
        episodes = episodes[self._lengths[episodes] >= settings.context]
        wanted = -(-settings.count // _CASES_PER_EVENT)
        for key, stream in (("rewards", _REWARDS), ("terminated", _ENDINGS)):
            self._events += itertools.islice(self._places_before(key, episodes, stream), wanted)
        self._events = list(dict.fromkeys(self._events))
        description.events = [
            self._name(number, *place, self._steps(*place)["actions"])
            for number, place in enumerate(self._events, len(self._recorded))
        ]
        used = {episode for episode, _ in (*self._recorded, *self._events)}
        rewards = (np.abs(self._recordings.steps(episode)["rewards"]) for episode in used)
        smallest = (float(sizes[sizes > 0].min()) for sizes in rewards if sizes.any())
        description.smallest_reward = min(smallest, default=0)

    def _places_before(
        self, key: str, episodes: NDArray[np.int64], stream: int
    ) -> Iterator[tuple[int, int]]:
        """At most one frame of each episode, whose future has such an event at a random step."""
        first, horizon = self._settings.context - 1, self._settings.horizon
        rng, failures = self._stream(stream), 0
        for number, _ in random_starts(np.ones_like(episodes), rng):
            episode = int(episodes[number])
            values = self._recordings.steps(episode)[key][: self._lengths[episode]]
            if len(steps := first + np.flatnonzero(values[first:])):
                event, failures = int(steps[below(len(steps), rng)]), 0
                yield episode, event - below(min(horizon, event - first + 1), rng)
            elif (failures := failures + 1) == _MAX_EPISODES_WITHOUT:
                return

    def _stream(self, *keys: int) -> np.random.Generator:
        return np.random.Generator(np.random.PCG64([self._settings.seed, self._split, *keys]))
