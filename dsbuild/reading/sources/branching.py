"""What would have followed from one of an episode's frames, had other actions been taken."""

from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from dsbuild.engines.interface import Rollout
from dsbuild.play.requirements import require_engine
from dsbuild.reading.sources.replay import playback_for
from dsbuild.reading.sources.source import Source
from dsbuild.spec.environment import Actions, EnvInfo
from dsbuild.system.errors import DataError, UsageError

_checked: WeakKeyDictionary[Source, tuple[str, ...]] = WeakKeyDictionary()
"""The imports with which each source's engine was found usable. Finding out can take a second."""


def play_branch(
    source: Source, episode: int, step: int, actions: Actions, allowed: tuple[str, ...]
) -> Rollout:
    frozen = source.frozen
    if _checked.get(source) != allowed:
        require_engine(source.folder, frozen, allowed)
        _checked[source] = allowed
    trajectory = source.trajectory(episode)
    with playback_for(source.receipts, source.spec) as playback:
        rollout = playback.branch(trajectory, step, actions)
    if frozen.spec.capabilities.frames_can_differ:
        stored = source.frame_columns(episode, step, step + 1)["frames"]
        if not np.array_equal(rollout.columns["frames"][:1], stored):
            raise DataError(
                f"episode {episode} of {source} can't branch: played again, it has another frame "
                f"{step}, so {frozen.spec.env} is not deterministic, or has changed"
            )
    return rollout


def checked_actions(given: ArrayLike, info: EnvInfo) -> Actions:
    """A copy with the dataset's type, or a `UsageError`."""
    try:
        actions = np.array(given)
    except ValueError:
        raise UsageError("the actions don't all have the same shape") from None
    if actions.shape == (0,):
        return np.empty((0, *info.action_shape), info.action_dtype)
    kinds, shape = "iuf" if info.continuous else "iu", info.action_shape
    if actions.dtype.kind not in kinds or not actions.ndim or actions.shape[1:] != shape:
        wanted = f"vectors of {shape[0]} numbers" if info.continuous else "integers"
        found = f"{actions.dtype} of shape {actions.shape}"
        raise UsageError(f"actions should be a sequence of {wanted}, not {found}")
    actions = actions.astype(info.action_dtype)
    bounds = (0, info.num_actions - 1) if info.num_actions else (info.action_low, info.action_high)
    low, high = np.array(bounds, info.action_dtype)
    if len(wrong := np.argwhere(~((low <= actions) & (actions <= high)))):
        position = wrong[0, 0]
        raise UsageError(f"action {position} is {actions[position]}, outside {low} to {high}")
    return actions
