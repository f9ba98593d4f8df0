"""The interface that every engine implements, and the functions that engines share."""

import functools
import mmap
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays, frame_columns_of, unpacked
from dsbuild.spec.environment import Action, EnvInfo, Frames
from dsbuild.spec.episode import FAILURE, SUCCESS, TIMEOUT, Ending
from dsbuild.system.failures import OutOfMemoryError

Step: TypeAlias = tuple[float, Ending | None]
"""An action's reward, and how the episode ended if it did."""
Steps: TypeAlias = tuple[list[float], Ending | None]
"""The same for several actions."""


class Observed(NamedTuple):
    """What an environment gave along with its latest frame."""

    observation: Any
    info: Mapping[str, Any]
    kept: bytes = b""
    """The items of the `EnvInfo`'s `observations`, one after another."""


class Rollout(NamedTuple):
    """The columns of consecutive frames, and what happened between them."""

    columns: Arrays
    rewards: NDArray[np.float32]
    ending: Ending | None


class Engine(ABC):
    """A game that plays one level at a time.

    An engine has to provide the four abstract methods. It overrides others only to be faster.
    """

    info: EnvInfo
    """What `record` gives. It scales the frames to this shape."""
    observed: Observed | None = None
    """What came with the frame that was drawn last. None if frames are all that it observes."""
    text = ""
    """The instruction that came with the level's first frame."""

    @abstractmethod
    def start(self, level_seed: int) -> None:
        """Start the level, whatever was played before."""

    @abstractmethod
    def act(self, action: Action) -> Step:
        """Take one action."""

    @abstractmethod
    def draw(self) -> Frames:
        """The current frame, or an ended episode's last. It lasts until the engine's next call."""

    @abstractmethod
    def close(self) -> None: ...

    def reset(self, level_seed: int) -> Frames:
        """Start the level, and return its first frame."""
        self.start(level_seed)
        return self.draw()

    def step(self, action: Action) -> tuple[Frames, float, Ending | None]:
        """Take one action, and also return the frame that it led to."""
        reward, ending = self.act(action)
        return self.draw(), reward, ending

    def skip(self, actions: Iterable[Any]) -> Steps:
        """Take actions without drawing, up to one that ends the episode.

        If that was not the last of them, the frame that `draw` then gives may lack details.
        """
        rewards, ending = [], None
        for action in actions:
            reward, ending = self.act(action)
            rewards.append(reward)
            if ending:
                break
        return rewards, ending

    def record(self, actions: Iterable[Any]) -> Rollout:
        """The current frame, and those after each action, up to one that ends the episode."""
        rows, rewards, ending = [self._capture()], [], None
        for action in actions:
            reward, ending = self.act(action)
            rewards.append(reward)
            rows.append(self._capture())
            if ending:
                break
        return Rollout(self._columns(rows), np.array(rewards, np.float32), ending)

    def _capture(self) -> Any:
        """A copy of all that `_columns` needs of the current frame."""
        frame = scaled(self.draw(), self.info.frame_shape[:2])
        return frame.tobytes() + (self.observed.kept if self.observed else b"")

    def _columns(self, rows: list[Any]) -> Arrays:
        return unpacked(rows, frame_columns_of(self.info))


def scaled(frame: Frames, size: tuple[int, int]) -> Frames:
    """The frame at `size`, as the spec's `resize` stores it."""
    if frame.shape[:2] == size:
        return frame
    import cv2

    shrinks = size[0] <= frame.shape[0] and size[1] <= frame.shape[1]
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR_EXACT
    return np.asarray(cv2.resize(frame, size[::-1], interpolation=method), np.uint8)


def procgen_ending(level_complete: bool, out_of_time: bool) -> Ending:
    """The ending of a finished Procgen episode. Procgen itself reports only `level_complete`."""
    if level_complete:
        return SUCCESS
    return TIMEOUT if out_of_time else FAILURE


@functools.cache
def require_room_for_assets(engine: str, megabytes: int) -> None:
    """Raise unless there is a file descriptor and the memory for Procgen's pictures.

    Either engine ends the whole process if it can't load one. Asking first shows a `ulimit`, but
    not a control group's limit.
    """
    os.close(os.open(os.devnull, os.O_RDONLY))
    try:
        mmap.mmap(-1, megabytes * 10**6, flags=mmap.MAP_PRIVATE).close()
    except OSError:
        cause = f"the {engine} engine needs another {megabytes} MB"
        raise OutOfMemoryError.because(cause) from None
