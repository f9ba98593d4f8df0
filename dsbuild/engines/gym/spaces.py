"""Gymnasium's spaces, and what a dataset stores for them.

A picture becomes RGB bytes. An array counts as one only if its shape and its bounds leave one way
to read it. An action is stored as an index or as a flat vector.
"""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from dsbuild.spec.environment import Action, Frames
from dsbuild.system.arrays import as_numpy

_CHANNELS = (1, 3)


class CannotStoreError(ValueError):
    """What an environment gives or takes can't be stored. The message is a clause about that."""


class NotAPictureError(CannotStoreError):
    """An array can't be read as a picture. The message is a clause, such as "its shape is..."."""


@dataclass(frozen=True)
class PixelFormat:
    shape: tuple[int, ...]
    white: int
    """The brightest value: 255, or 1 for floats between 0 and 1."""
    channels_first: bool

    @classmethod
    def of_space(cls, space: spaces.Space[Any]) -> Self:
        if not isinstance(space, spaces.Box):
            raise NotAPictureError(f"it is a {type(space).__name__}, not an array")
        channels_first = _channels_first(space.shape)
        for white in (255, 1) if np.issubdtype(space.dtype, np.floating) else (255,):
            if np.all(space.low == 0) and np.all(space.high == white):
                return cls(space.shape, white, channels_first)
        raise NotAPictureError(
            f"its {space.dtype} values run from {space.low.min():g} to {space.high.max():g}, "
            "where a picture's run from 0 to 255, or as floats from 0 to 1"
        )

    @classmethod
    def of_rendering(cls, rendering: object) -> Self:
        """The format of what `render` returned. Floats are refused, as their range is unknown."""
        pixels = np.asarray(rendering)
        if pixels.dtype.kind not in "iu":
            found = "None" if rendering is None else f"{pixels.dtype} values"
            raise NotAPictureError(f"it gives {found}, not integers from 0 to 255")
        return cls(pixels.shape, 255, _channels_first(pixels.shape))

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        height, width = self.shape[1:] if self.channels_first else self.shape[:2]
        return height, width, 3

    def to_rgb(self, picture: object) -> Frames:
        pixels = np.asarray(picture)
        if pixels.shape != self.shape:
            raise NotAPictureError(f"its shape is {pixels.shape}, not {self.shape}")
        if pixels.dtype != np.uint8 or self.white != 255:
            scaled = np.rint(pixels.astype(np.float64) * (255 / self.white))
            if not (scaled.min() >= 0 and scaled.max() <= 255):  # NaN fails both.
                raise NotAPictureError(
                    f"its values run from {pixels.min():g} to {pixels.max():g}, "
                    f"not from 0 to {self.white}"
                )
            pixels = scaled.astype(np.uint8)
        pixels = np.moveaxis(pixels, 0, -1) if self.channels_first else np.atleast_3d(pixels)
        return pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2)


def _channels_first(shape: tuple[int, ...]) -> bool:
    # An axis of up to four could be channels or stacked frames, so it is never taken for a side.
    sides = [size > 4 for size in shape]
    if sides == [True, True] or (sides == [True, True, False] and shape[2] in _CHANNELS):
        return False
    if sides == [False, True, True] and shape[0] in _CHANNELS:
        return True
    raise NotAPictureError(
        f"its shape is {shape}, where a picture is HxW, or has 1 or 3 channels before or after that"
    )


def action_fields(env: gymnasium.Env[Any, Any]) -> dict[str, Any]:
    """The `EnvInfo` fields that describe actions. They have bounds only if those are finite."""
    space = env.action_space
    if isinstance(space, spaces.Discrete):
        names = _action_names(env, int(space.n))
        noop = names.index("noop") if "noop" in names else 0
        return {"num_actions": int(space.n), "action_names": names, "noop_action": noop}
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        return {"num_actions": math.prod(_component_sizes(space))}
    if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise CannotStoreError(
            f"its actions are {space}, not Discrete, MultiDiscrete, MultiBinary or a Box of floats"
        )
    if max(np.abs(space.low).max(), np.abs(space.high).max()) > np.finfo(np.float32).max:
        return {"num_actions": None}
    low, high = space.low.ravel().tolist(), space.high.ravel().tolist()
    return {"num_actions": None, "action_low": low, "action_high": high}


def action_decoder(space: spaces.Space[Any]) -> Callable[[Action], Any]:
    """A function from a stored action to a new object for `env.step`, which may modify it."""
    if isinstance(space, spaces.Discrete):
        return lambda index: int(space.start) + int(index)
    if isinstance(space, spaces.Box):
        # Stored as float32, an action on a float64 bound can lie a rounding error beyond it.
        return lambda vector: np.clip(
            np.asarray(vector, space.dtype).reshape(space.shape), space.low, space.high
        )
    assert isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary)
    sizes, start = _component_sizes(space), getattr(space, "start", 0)
    return lambda index: (
        np.array(np.unravel_index(int(index), sizes), space.dtype).reshape(space.shape) + start
    )


def action_encoder(space: spaces.Space[Any], fields: Mapping[str, Any]) -> Callable[[Any], Action]:
    """The reverse of `action_decoder`. It refuses an action that these `fields` can't store."""
    if not isinstance(space, spaces.Box):
        return partial(_as_index, space, _component_sizes(space))
    bounds = [fields.get("action_low"), fields.get("action_high")]
    return partial(_as_vector, None if bounds[0] is None else np.array(bounds, np.float32))


def _as_index(space: spaces.Space[Any], sizes: Sequence[int], action: Any) -> Action:
    with contextlib.suppress(ValueError):
        values = as_numpy(action).ravel() - np.ravel(getattr(space, "start", 0))
        if not np.any(values % 1):
            return int(np.ravel_multi_index(tuple(values.astype(int)), sizes))
    raise CannotStoreError(f"the action {action!r:.100} is not in {space}")


def _as_vector(bounds: NDArray[np.float32] | None, action: Any) -> Action:
    vector = as_numpy(action).astype(np.float32).ravel()
    stored = vector if bounds is None else vector.clip(*bounds.reshape(2, -1))
    if not np.allclose(stored, vector):  # A wrapper that rescales actions may round past a bound.
        raise CannotStoreError(
            f"the action {action!r:.100} is not within its bounds. Put Gymnasium's ClipAction "
            "above the recorder, or give `action_low=None, action_high=None` to store any action."
        )
    return stored


def _component_sizes(space: Any) -> list[int]:
    if isinstance(space, spaces.MultiBinary):
        return [2] * math.prod(space.shape)
    return [int(space.n)] if isinstance(space, spaces.Discrete) else space.nvec.ravel().tolist()


def _action_names(env: gymnasium.Env[Any, Any], count: int) -> tuple[str, ...]:
    """Names from Atari's `get_action_meanings`, or none if a wrapper changed how many there are."""
    names: Sequence[str] = getattr(env.unwrapped, "get_action_meanings", tuple)()
    return tuple(str(name).lower() for name in names) if len(names) == count else ()
