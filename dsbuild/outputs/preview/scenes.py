"""What can be shown of any dataset: its episodes as far as they are stored, or else its records."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.chunks import spans
from dsbuild.format.columns import Arrays
from dsbuild.reading.episodes import Branch, Episode
from dsbuild.reading.selections import pieces
from dsbuild.reading.sources.built import BuiltSource
from dsbuild.reading.sources.mixture import Filters
from dsbuild.reading.sources.sequence import spread
from dsbuild.reading.sources.source import Numbers, Source
from dsbuild.spec.environment import Actions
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
    """Frames, and the steps between them. Another tool's records may have no actions or rewards."""

    title: str
    details: str
    outcome: Outcome | None
    frame_shape: tuple[int, int, int]
    num_frames: int
    row: Callable[[int], Arrays]
    """A frame, and its ground truth."""
    actions: Actions | None
    rewards: NDArray[np.float32] | None
    action_names: Sequence[str] = ()

    def pick(self, count: int | None) -> list[int]:
        """The steps of at most `count` evenly spaced frames, with the first and the last."""
        return spread(self.num_frames, count or self.num_frames)

    def play(self, count: int | None) -> Iterator[tuple[Arrays, Caption]]:
        """The picked rows and their captions. A skipped frame's reward goes to the next shown."""
        before = 0
        for step in self.pick(count):
            reward = 0 if self.rewards is None else np.nansum(self.rewards[before:step])
            shown = f"{reward:+.4g}" if reward else ""
            yield self.row(step), Caption(str(step), self._action_before(step), shown)
            before = step

    def _action_before(self, step: int) -> str:
        if self.actions is None or not step:
            return ""
        action = self.actions[step - 1]
        if action.ndim:
            values = " ".join(f"{value:.3g}" for value in action[:_SHOWN_DIMENSIONS])
            return f"{values} ..." if len(action) > _SHOWN_DIMENSIONS else values
        named = 0 <= action < len(self.action_names)
        return self.action_names[action] if named else f"action {action}"


def choose_scenes(
    source: Source,
    count: int,
    indices: Sequence[int] = (),
    outcomes: Sequence[str] = (),
    policies: Sequence[str] = (),
    among: Numbers | None = None,
) -> list[Scene]:
    """The scenes at `indices`, or else the first `count` that pass the filters.

    `among` are the indices of a selection's episodes.
    """
    if not len(source):
        raise UsageError(f"{source} holds no frames; choose another with --split")
    if indices and (outcomes or policies):
        raise UsageError("--episode names episodes, so it can't go with --outcome or --policy")
    if not isinstance(source, BuiltSource):
        if outcomes or policies:
            raise UsageError(f"another tool wrote {source}, so it has no outcomes and no policies")
        _require_within(source, indices, len(source), "records")
        return [record_scene(source, index) for index in indices or range(min(count, len(source)))]
    table = source.index.episodes
    _require_within(source, indices, len(table), "episodes")
    for index in indices:
        if not source.index.num_chunks[index]:
            raise UsageError(f"`--tail drop` left no frame of episode {index} in {source}")
    visible = visible_episodes(source, outcomes, policies)
    if among is not None:
        visible = among[np.isin(among, visible)]
    for index in (index for index in indices if index not in visible):
        raise UsageError(f"the selection doesn't have episode {index} of {source}")
    if not (chosen := indices or visible[:count].tolist()):
        wanted = " and ".join(" or ".join(names) for names in (outcomes, policies) if names)
        raise UsageError(f"no episode with frames in {source} matches {wanted or 'the selection'}")
    return [episode_scene(source, index) for index in chosen]


def scenes_by_game(
    sources: Mapping[str, Source],
    count: int,
    indices: Sequence[int] = (),
    outcomes: Sequence[str] = (),
    policies: Sequence[str] = (),
    among: Mapping[str, Numbers] = {},
) -> list[Scene]:
    """The scenes that `choose_scenes` gives for each name. Those without a match are left out."""
    scenes, refusals = [], []
    for game, source in sources.items():
        try:
            chosen = choose_scenes(source, count, indices, outcomes, policies, among.get(game))
        except UsageError as error:
            refusals.append(error)
        else:
            scenes += [replace(scene, title=f"{game} {scene.title}".lstrip()) for scene in chosen]
    if refusals and not scenes:
        raise refusals[0]
    for refusal in refusals:
        warnings.warn(str(refusal), stacklevel=1)
    return scenes


def visible_episodes(
    source: BuiltSource, outcomes: Sequence[str], policies: Sequence[str] = ()
) -> NDArray[np.intp]:
    """The indices of the matching episodes that have a record."""
    filters = Filters.of(outcomes or None, policies or None, source.policies)
    return np.flatnonzero(source.matching(*filters) & (source.index.num_chunks > 0))


def episode_scene(source: BuiltSource, index: int) -> Scene:
    episode = Episode(source, index)
    stored = spans(episode.length, source.spec)[-1].stop
    details = f"{episode.policy}, {episode.length:,} steps, return {episode.total_reward:.4g}"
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
        outcome=episode.outcome,
        frame_shape=source.frame_shape,
        num_frames=stored,
        row=row,
        actions=episode.actions,
        rewards=episode.rewards,
        action_names=source.info.action_names,
    )


def branch_scene(branch: Branch) -> Scene:
    source, columns = branch._source, branch._columns
    return Scene(
        title="branch",
        details=f"{branch.length:,} steps, return {branch.rewards.sum():.4g}",
        outcome=branch.outcome,
        frame_shape=source.frame_shape,
        num_frames=branch.length + 1,
        row=lambda step: {name: values[step] for name, values in columns.items()},
        actions=branch.actions,
        rewards=branch.rewards,
        action_names=source.info.action_names,
    )


def record_scene(source: Source, number: int) -> Scene:
    rows, alignments = source.stored_rows(number), source.indexing.alignments
    steps = {name: alignments[name].between(rows[name]) for name in alignments if name in rows}
    return Scene(
        title=f"{source.split} record {number}",
        details=f"{len(rows['frames']):,} frames",
        outcome=None,
        frame_shape=source.frame_shape,
        num_frames=len(rows["frames"]),
        row=lambda step: {"frames": rows["frames"][step]},
        actions=steps.get("actions"),
        rewards=steps.get("rewards"),
    )


def _require_within(source: Source, indices: Sequence[int], total: int, what: str) -> None:
    if beyond := [index for index in indices if not 0 <= index < total]:
        raise UsageError(f"{source} has {what} 0 to {total - 1}, and no number {beyond[0]}")
