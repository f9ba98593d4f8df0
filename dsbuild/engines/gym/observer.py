"""Choosing what to keep of all that an environment gives: the frames, other columns and a text."""

import shlex
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from dsbuild.engines.gym.observations import (
    INFO,
    PIXELS,
    RENDER,
    STATE,
    Observable,
    chosen,
    observed_parts,
)
from dsbuild.engines.gym.spaces import CannotStoreError, NotAPictureError, PixelFormat
from dsbuild.format.episodes import MAX_TEXT_LENGTH
from dsbuild.spec.environment import Frames
from dsbuild.system.errors import UsageError


class Observer:
    """Reads the parts with these names, or else one picture. Raises `CannotStoreError`.

    No space describes the rendering or `info`, so those parts come from the two functions, which
    are called only if they are needed. `entries` is given the names that lie in `info`.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        names: Sequence[str],
        rendering: Callable[[], Observable],
        entries: Callable[[Sequence[str]], Mapping[str, Observable]] = lambda _: {},
    ) -> None:
        self._names, self._parts = names, observed_parts(env)
        parts = dict(self._parts)
        if RENDER in names and RENDER not in parts:
            parts[RENDER] = rendering()
        if in_info := names_in_info(names, parts):
            parts = {**entries(in_info), **parts}
        kept = chosen(names, parts) if names else [self._usual_part(env, rendering)]
        pictures = [(part, part.pixels) for part in kept if isinstance(part.pixels, PixelFormat)]
        if not pictures:
            reasons = "".join(f"\n  {part.name}: {part.pixels}" for part in kept)
            raise CannotStoreError(
                f"its observations name no picture to be the frames{reasons}\n"
                f"Add one, or `{RENDER}` for its rendering."
            )
        self._shown, self.pixels = pictures[0]
        self._text = next((part for part in (*kept, *parts.values()) if part.is_text), None)
        self._kept = [part for part in kept if part is not self._shown and part is not self._text]
        self.columns = [part.column for part in self._kept]
        self._renders = any(part.path == (RENDER,) for part in kept)
        self._brightest: Any = 0 if self.pixels.white == 255 else 255

    def _usual_part(
        self, env: gymnasium.Env[Any, Any], rendering: Callable[[], Observable]
    ) -> Observable:
        """The observation if that is a picture, or else its entry `pixels`, or else `render`."""
        is_dict = isinstance(env.observation_space, spaces.Dict)
        part = self._parts.get(PIXELS if is_dict else STATE)
        if part and isinstance(part.pixels, PixelFormat):
            return part
        try:
            return rendering()
        except NotAPictureError as error:
            lack = f"it has no entry named {PIXELS}" if is_dict else "it is a Tuple, not an array"
            raise CannotStoreError(
                "it has no picture to store\n"
                f"  its observation: {part.pixels if part else lack}\n  its rendering: {error}\n"
                "Name a picture in `observations`, turn on pixels or rendering if the environment "
                "offers them, or add a wrapper that does."
            ) from None

    def read(
        self, env: gymnasium.Env[Any, Any], observation: Any, info: Mapping[str, Any]
    ) -> tuple[Frames, bytes]:
        """The frame, and the items of `columns`, one after another."""
        roots = {STATE: observation, INFO: info, RENDER: env.render() if self._renders else None}
        kept = b"".join([part.value(roots).tobytes() for part in self._kept])
        frame = self.pixels.to_rgb(picture := np.asarray(self._shown.find(roots)))
        if self.is_black:
            self._brightest = max(self._brightest, picture.max())
        return frame, kept

    @property
    def is_black(self) -> bool:
        """Whether no pixel that it has read was above 1 of 255."""
        return bool(self._brightest <= 1)

    def check_brightness(self, env_name: str) -> None:
        """Call this after a whole episode, since one dark frame may be a fade."""
        if self.is_black and isinstance(self._brightest, np.floating):
            raise UsageError(
                f"{env_name} declares pixels from 0 to 255, but its values are fractions up to 1, "
                "so the dataset would be black.\nDeclare its observation_space as Box(0, 1), or "
                "multiply its observations by 255."
            )
        if self.is_black:
            found = f"in a whole episode, its brightest value was {self._brightest:g} of 255"
            warnings.warn(f"{env_name} looks black: {found}", stacklevel=1)

    def text_in(self, observation: Any) -> str:
        text = str(self._text.find({STATE: observation})) if self._text else ""
        if len(text) > MAX_TEXT_LENGTH:
            warnings.warn(f"texts are cut at {MAX_TEXT_LENGTH:,} characters", stacklevel=1)
        return text[:MAX_TEXT_LENGTH]

    def warn_of_what_is_left_out(self, env_name: str) -> None:
        left_out = [p for p in self._parts.values() if p is not self._shown and p is not self._text]
        if self._names or not left_out:
            return
        source = self._shown.name
        arrays = [part.name for part in left_out if part.example is not None]
        warnings.warn(
            f"{env_name} observes more than is stored: its frames come from "
            f"{'render()' if source == RENDER else source}, which leaves out "
            f"{', '.join(part.name for part in left_out)}. Name what to keep, the frames first: "
            f"`--observations {shlex.quote(','.join([source, *arrays]))}`.",
            stacklevel=1,
        )


def names_in_info(names: Sequence[str], parts: Mapping[str, Observable]) -> list[str]:
    """The names that mean entries of `info`, and none of these parts of the observation."""
    return [name for name in names if name.split(".")[0] == INFO and name not in parts]
