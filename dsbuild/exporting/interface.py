"""What an export format declares, and what it is given."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from dsbuild.format.columns import STEP_COLUMNS, Arrays
from dsbuild.reading.episodes import Episode, pieces
from dsbuild.reading.selections import sources_in
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.reading.sources.source import Source
from dsbuild.spec.environment import Fact
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.arguments import Number
from dsbuild.system.errors import counted


@dataclass(frozen=True)
class Request:
    """What is to be exported of one game."""

    splits: Mapping[Split, Mixture]
    """The selections, none of which is empty. Their frames all have one shape."""
    columns: Sequence[str]
    """The frame columns to write."""
    options: Mapping[str, Any]
    """The format's own options, as far as they were given."""
    target: Path
    """What the folder will be called once it is complete."""

    @property
    def sources(self) -> list[Source]:
        return sources_in(self.splits)

    @property
    def counts(self) -> dict[Split, int]:
        return {split: selection.num_episodes for split, selection in self.splits.items()}

    def has(self, fact: Fact) -> bool:
        """Whether all its episodes have that."""
        return all(source.info.has(fact) for source in self.sources)

    def steps(self, episode: Episode) -> Arrays:
        """Those of `actions`, `rewards` and the `endings` that all its episodes have."""
        steps = {name: episode.steps[name] for name in STEP_COLUMNS if self.has(cast(Fact, name))}
        return steps | (endings(episode) if self.has("endings") else {})

    def episodes(self, split: Split) -> Iterator[tuple[int, Episode]]:
        """Each episode with its number: its own index, unless several datasets are merged."""
        selection = self.splits[split]
        for position in range(selection.num_episodes):
            dataset, index = selection.find(position)
            number = position if len(selection.sources) > 1 else index
            yield number, Episode(selection.sources[dataset], index)

    def pieces(self, episode: Episode, start: int = 0, stop: int | None = None) -> Iterator[Arrays]:
        """The `columns` of frames `start` to `stop - 1`, a few megabytes at a time."""
        for piece in pieces(episode, start, stop):
            yield {name: piece[name] for name in self.columns}


class Destination(NamedTuple):
    folder: Path
    """Where to write."""
    advance: Callable[[int], None]
    """The function to tell how many more of the format's units are finished."""


class Conversion(NamedTuple):
    """One dataset's export, which has been checked and has written nothing yet."""

    counts: Mapping[Split, int]
    """How many of the format's units each split will have."""
    write: Callable[[Destination], None]


@dataclass(frozen=True, kw_only=True)
class Format:
    """An export format. The flags, the help, the refusals and the summary all derive from it."""

    description: str
    """A few words for `--help`."""
    plan: Callable[[Request], Conversion]
    """The function that checks a request. It raises `UsageError`, and writes nothing."""
    finish: Callable[[Path, Mapping[str, Request]], None] | None = None
    """The last step, which writes what covers the whole folder, such as a card. Its requests are
    those of a collection's games, or that of one dataset under the name ""."""
    numbers: Mapping[str, Number] = field(default_factory=dict)
    """The options that this format defines. Formats that share a name share its `Number`."""
    shared_options: Sequence[str] = ()
    """The options that it has in common with other commands, such as fields of the spec."""
    unit: str = "episodes"
    """What the progress bar and the summary count."""
    default_splits: Sequence[Split] = SPLITS
    is_dataset: bool = False
    """Whether the result is a dsbuild dataset, which gets a build's summary."""
    needs_whole_episodes: bool = True
    """If not, it also takes `tail = drop`."""
    needs: Sequence[Fact] = ()
    """What it can't do without. With `actions`, it has no place for an episode of one frame."""
    only_frames: bool = False
    """Whether it has no place for masks, or any other column."""
    own_columns: Sequence[str] = ()
    """The names of its own arrays, which a source's column therefore can't have."""

    @property
    def options(self) -> tuple[str, ...]:
        return (*self.numbers, *self.shared_options)


def each_split(write: Callable[..., None]) -> Callable[[Request], Conversion]:
    """The `plan` of a format that calls `write(request, split, to, **options)` for each split.

    `write` must not hold all of any episode's frames.
    """

    def plan(request: Request) -> Conversion:
        def write_splits(to: Destination) -> None:
            for split in request.splits:
                write(request, split, to, **request.options)

        return Conversion(request.counts, write_splits)

    return plan


def total_reward(episode: Episode) -> float:
    """The sum of its `rewards`. Its own `total_reward` may include a step beyond its last frame."""
    return math.fsum(episode.rewards.tolist())


def warn_of_lost_rewards(request: Request, kept: str | None = None) -> None:
    """Warn of the rewards in overhangs, but for the field that is `kept`."""
    if request.has("endings") or not request.has("rewards"):
        return
    fields, count = {"first_reward", "last_reward"} - {kept}, 0
    for selection in request.splits.values():
        for dataset, source in enumerate(selection.sources):
            chosen = selection.chosen(dataset)
            overhangs = (entry.overhang for entry in source.entries() if chosen[entry.index])
            count += sum(bool(getattr(own, name)) for own in overhangs if own for name in fields)
    if count:
        problem = "whose step leads into or out of a record, so that one of its frames is not known"
        warnings.warn(f"left out: {counted(count, 'reward')} {problem}", stacklevel=1)


def endings(episode: Episode) -> Arrays:
    """Gymnasium's two flags, for each step."""
    is_last = np.arange(episode.length) == episode.length - 1
    return {
        "terminated": is_last & episode.terminated,
        "truncated": is_last & (not episode.terminated),
    }
