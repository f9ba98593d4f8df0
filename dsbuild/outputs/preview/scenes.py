"""Scenes: episodes, as far as they are stored, and branches, with a caption for each frame."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dsbuild.format.chunks import stored_frames
from dsbuild.format.columns import Arrays
from dsbuild.format.foreign import UNKNOWN_NAME
from dsbuild.outputs.showing import has_frames
from dsbuild.reading.episodes import Branch, Episode, pieces
from dsbuild.reading.sources.mixture import Filters, Mixture
from dsbuild.reading.sources.sequence import spread
from dsbuild.reading.sources.source import Source
from dsbuild.spec.episode import Outcome
from dsbuild.system.errors import UsageError

_SHOWN_DIMENSIONS = 3


class Caption(NamedTuple):
    """A frame's step, the action that led to it, and the reward on arrival."""

    step: str
    action: str
    reward: str


@dataclass(frozen=True)
class Scene:
    """Frames, and whatever is known of the steps between them."""

    title: str
    details: str
    outcome: Outcome | None
    frame_shape: tuple[int, int, int]
    num_frames: int
    row: Callable[[int], Arrays]
    """A frame, and its ground truth."""
    steps: Arrays
    """The `actions` and the `rewards`, if there are any."""
    action_names: Sequence[str]

    def pick(self, count: int | None) -> list[int]:
        """The steps of at most `count` evenly spaced frames, with the first and the last."""
        return spread(self.num_frames, count or self.num_frames)

    def play(self, count: int | None) -> Iterator[tuple[Arrays, Caption]]:
        """The picked rows and their captions. A skipped frame's reward goes to the next shown."""
        before, rewards = 0, self.steps.get("rewards", np.empty(0))
        for step in self.pick(count):
            reward = rewards[before:step].sum()
            shown = f"{reward:+.4g}" if reward else ""
            yield self.row(step), Caption(str(step), self._action_before(step), shown)
            before = step

    def _action_before(self, step: int) -> str:
        if "actions" not in self.steps or not step:
            return ""
        action = self.steps["actions"][step - 1]
        if action.ndim:
            values = " ".join(f"{value:.3g}" for value in action[:_SHOWN_DIMENSIONS])
            return f"{values} ..." if len(action) > _SHOWN_DIMENSIONS else values
        named = 0 <= action < len(self.action_names)
        return self.action_names[action] if named else f"action {action}"


def choose_scenes(
    selection: Mixture,
    count: int,
    indices: Sequence[int] = (),
    outcomes: Sequence[str] = (),
    policies: Sequence[str] = (),
) -> list[Scene]:
    """Of one dataset's selection, the episodes at `indices`, or the first `count` that match."""
    [source] = selection.sources
    if not len(source):
        raise UsageError(f"{source} holds no frames; choose another with --split")
    if indices and (outcomes or policies):
        raise UsageError("--episode names episodes, so it can't go with --outcome or --policy")
    for index in indices:
        if index >= len(counts := source.index.num_chunks):
            raise UsageError(f"{source} has episodes 0 to {len(counts) - 1}, and no number {index}")
        if not counts[index]:
            raise UsageError(f"`--tail drop` left no frame of episode {index} in {source}")
        if not selection.chosen(0)[index]:
            raise UsageError(f"the selection doesn't have episode {index} of {source}")
    filters = Filters.of(outcomes or None, policies or None, source.policies)
    visible = selection.where(has_frames(selection)).matching(filters)
    if not (chosen := indices or visible.indices(0)[:count].tolist()):
        wanted = " and ".join(" or ".join(names) for names in filters if names)
        raise UsageError(f"no episode with frames in {source} matches {wanted or 'the selection'}")
    return [episode_scene(source, index) for index in chosen]


def scenes_of_each(selections: Mapping[str, Mixture], *choice: Any) -> list[Scene]:
    """`choose_scenes` in each dataset, with its name in the titles. One without is left out."""
    scenes, refusals = [], []
    for name, selection in selections.items():
        try:
            for scene in choose_scenes(selection, *choice):
                scenes.append(replace(scene, title=f"{name} {scene.title}".lstrip()))
        except UsageError as error:
            refusals.append(error)
    if refusals and not scenes:
        raise refusals[0]
    for refusal in refusals:
        warnings.warn(str(refusal), stacklevel=1)
    return scenes


def episode_scene(source: Source, index: int) -> Scene:
    episode, info = Episode(source, index), source.info
    stored = stored_frames(episode.length, source.spec)
    details = f"{episode.policy}, {episode.length:,} steps".removeprefix(f"{UNKNOWN_NAME}, ")
    if info.has("rewards"):
        details += f", return {episode.total_reward:.4g}"
    if stored <= episode.length:
        details += f", stored to step {stored - 1}"
    piece: Arrays = {}
    held = range(0)

    def row(step: int) -> Arrays:
        nonlocal piece, held  # Scenes play side by side, so each keeps its own record.
        if step not in held:
            piece = next(pieces(episode, step))
            held = range(step, step + len(piece["frames"]))
        return {name: values[step - held.start] for name, values in piece.items()}

    return Scene(
        title=f"{source.split} {index}",
        details=details,
        outcome=episode.outcome if info.has("endings") else None,
        frame_shape=source.info.frame_shape,
        num_frames=stored,
        row=row,
        steps=episode.steps,
        action_names=info.action_names,
    )


def branch_scene(branch: Branch) -> Scene:
    source, columns = branch._source, branch._columns
    return Scene(
        title="branch",
        details=f"{branch.length:,} steps, return {branch.rewards.sum():.4g}",
        outcome=branch.outcome,
        frame_shape=source.info.frame_shape,
        num_frames=branch.length + 1,
        row=lambda step: {name: values[step] for name, values in columns.items()},
        steps={"actions": branch.actions, "rewards": branch.rewards},
        action_names=source.info.action_names,
    )
