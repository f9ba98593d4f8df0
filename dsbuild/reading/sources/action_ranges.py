"""Whether actions fit an action space: a branch's, and those of a dataset that is mixed in."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from dsbuild.format.episodes import decode_actions
from dsbuild.format.receipt import Receipt
from dsbuild.reading.sources.mixture import traits
from dsbuild.reading.sources.source import Source
from dsbuild.spec.environment import Actions, EnvInfo
from dsbuild.system.errors import UsageError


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
    if not info.has("action space"):
        return actions
    low, high = _bounds(info)
    if not (is_within := (low <= actions) & (actions <= high)).all():
        position = np.argwhere(~is_within)[0, 0]
        raise UsageError(f"action {position} is {actions[position]}, outside {low} to {high}")
    return actions


def require_actions_in_range(sources: Sequence[Source]) -> None:
    """It reads all the receipts of a source that has actions, but no action space."""
    spaces = [source for source in sources if source.info.has("action space")]
    for source in sources:
        if spaces and source.info.action_type:
            _require_within(source, spaces[0])


def _require_within(source: Source, known: Source) -> None:
    info, space = source.info, known.info
    low, high = _bounds(space)
    problem = f"{source.folder} can't be mixed with {known.folder}"
    problem += f", whose actions are {traits(space)['actions']}"
    if (info.action_dtype, info.action_shape) != (space.action_dtype, space.action_shape):
        raise UsageError(f"{problem}: its own are {info.action_dtype} of shape {info.action_shape}")
    for receipt in source.receipts:
        actions = _actions_in(receipt, info)
        if len(outside := np.argwhere((actions < low) | (actions > high))):
            raise UsageError(f"{problem}: it has the action {actions[outside[0, 0]]}")


def _bounds(info: EnvInfo) -> Actions:
    """The lowest action and the highest."""
    bounds = (0, info.num_actions - 1) if info.num_actions else (info.action_low, info.action_high)
    return np.array(bounds, info.action_dtype)


def _actions_in(receipt: Receipt, info: EnvInfo) -> Actions:
    last = [entry.overhang.last_action for entry in receipt.episodes if entry.overhang]
    overhanging = np.array([action for action in last if action is not None], info.action_dtype)
    between = decode_actions(receipt.episodes, info)
    return np.concatenate([between, overhanging.reshape(-1, *info.action_shape)])
