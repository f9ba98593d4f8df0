"""What an export format declares, and what it is given."""

import json
import math
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import numpy as np

from dsbuild.format.columns import STEP_COLUMNS, Arrays, frame_columns_of, observation_columns_of
from dsbuild.reading.dataset import sources_in
from dsbuild.reading.episodes import Episode, pieces
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.reading.sources.source import Source
from dsbuild.spec.environment import Fact
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.spec.model import EXTERNAL_PREFIX, GYMNASIUM_PREFIX
from dsbuild.system.arguments import Number
from dsbuild.system.errors import counted

_ACTION_SPACE = {"num_actions", "action_low", "action_high", "action_names", "noop_action"}
_LABELS = ("policy", "outcome", "terminated")
_GAME_FIELDS = {"distribution_mode", "env_options", "render_size", "antialias", "resize"}


@dataclass(frozen=True)
class Request:
    """What is to be exported of one game."""

    splits: Mapping[Split, Mixture]
    """The selections, none of which is empty. Their frames all have one shape."""
    columns: Sequence[str]
    """The frame columns to write."""
    options: Mapping[str, Any]
    """The format's own options, as far as they were given."""
    folder: Path
    """Where to write."""
    target: Path
    """What that folder will be called once it is complete."""
    advance: Callable[[Split], None]
    """The function to call for each episode or case that is written."""

    @property
    def sources(self) -> list[Source]:
        return sources_in(self.splits)

    def has(self, fact: Fact) -> bool:
        """Whether all its episodes have that."""
        return all(source.info.has(fact) for source in self.sources)

    @property
    def has_text(self) -> bool:
        return any(source.summary.num_texts for source in self.sources)

    def notes(self, episode: Episode | None = None) -> dict[str, Any]:
        """What `dsbuild import` needs besides a layout's own arrays, as JSON."""
        spec, info = self.sources[0].spec, self.sources[0].info
        actions = info.model_dump(include=_ACTION_SPACE) if self.has("action space") else {}
        drawn = frame_columns_of(info).keys() - observation_columns_of(info)
        repeats = any(source.info.terminal_frame == "repeated" for source in self.sources)
        return {
            "env": spec.env.removeprefix(EXTERNAL_PREFIX).removeprefix(GYMNASIUM_PREFIX),
            "game": spec.model_dump(include=_GAME_FIELDS) if spec.game else {},
            "actions": {name: value for name, value in actions.items() if value},
            "terminal_frame": "repeated" if repeats else "real",
            "columns": [name for name in self.columns if name not in drawn],
            "labels": {name: getattr(episode, name) for name in _LABELS} if episode else {},
        }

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


@dataclass(frozen=True, kw_only=True)
class Format:
    """An export format. The flags, the help, the refusals and the summary all derive from it."""

    name: str
    description: str
    """A few words for `--help`."""
    write: Callable[[Request], None]
    """The function that writes one game. It never holds all of an episode's frames, and may still
    raise `UsageError`, since nothing is kept of an export that fails."""
    finish: Callable[[Path, Mapping[str, Mapping[Split, Mixture]]], None] | None = None
    """The last step, which writes what covers the whole folder, such as a card. It gets the
    selections of each game of a collection, or those of one dataset under the name ""."""
    numbers: Mapping[str, Number] = field(default_factory=dict)
    """The options that this format defines. Formats that share a name share its `Number`."""
    shared_options: Sequence[str] = ()
    """The options that it has in common with other commands, such as fields of the spec."""
    num_cases: int | None = None
    """If it writes cases in place of episodes, how many each split gets without `count`."""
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

    @property
    def unit(self) -> str:
        return "cases" if self.num_cases else "episodes"


def each_split(write_split: Callable[[Request, Split], None]) -> Callable[[Request], None]:
    """The `write` of a format whose splits are independent."""

    def write(request: Request) -> None:
        for split in request.splits:
            write_split(request, split)

    return write


def add_notes(path: Path, notes: Mapping[str, Any]) -> None:
    """Make them the comment of an `.npz`, which loaders that take every array don't see."""
    with zipfile.ZipFile(path, "a") as file:
        file.comment = json.dumps(notes).encode()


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
