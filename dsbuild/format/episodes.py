"""An episode as it was played, and as a receipt stores it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from dsbuild.format.columns import Arrays
from dsbuild.format.document import Count, Many, Stored
from dsbuild.spec.environment import Actions, EnvInfo
from dsbuild.spec.episode import NO_LEVEL, Ending, Outcome, Rejections
from dsbuild.spec.model import MAX_EPISODE_LENGTH
from dsbuild.spec.versions import OMIT_DEFAULT, Sparse
from dsbuild.system.errors import DataError

MAX_TEXT_LENGTH = 10_000
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_Reward = Annotated[float, Field(ge=-_FLOAT32_MAX, le=_FLOAT32_MAX)]


class FrameSource(Protocol):
    """An episode's frames, which need not all be in memory."""

    def read(self, start: int, stop: int) -> Arrays:
        """The frame columns of frames `start` to `stop - 1`."""


class Overhang(Stored):
    """Steps that lead out of an episode, or into it, and whose other frame is not known.

    Another tool's record has them where ours has fillers, if it is a piece of a longer episode.
    """

    last_action: int | tuple[int, ...] | tuple[float, ...] | None = None
    last_reward: _Reward | None = None
    first_reward: _Reward | None = None


@dataclass(frozen=True)
class Trajectory:
    """An episode's T actions and rewards: enough to play it again, and to see that it agrees.

    Where the dataset has no actions or no rewards, they are zeros here, and are never stored.
    """

    index: int
    level_seed: int
    policy: str
    actions: Actions
    rewards: NDArray[np.float32]
    ending: Ending
    rejected: Rejections
    """The attempts at this index that came before this one."""
    overhang: Overhang | None = field(default=None, kw_only=True)
    text: str = field(default="", kw_only=True)
    diverges: bool = field(default=False, kw_only=True)

    @property
    def length(self) -> int:
        """T, the number of actions."""
        return len(self.actions)

    @property
    def steps(self) -> Arrays:
        return {"actions": self.actions, "rewards": self.rewards}

    def with_frames(self, frames: FrameSource) -> "PlayedEpisode":
        return PlayedEpisode(**vars(self), frames=frames)


@dataclass(frozen=True)
class PlayedEpisode(Trajectory):
    """A trajectory with its T+1 frames, on their way into records."""

    frames: FrameSource


class EpisodeEntry(Stored, Sparse):
    """An episode without its frames."""

    index: Count
    level_seed: int = Field(ge=NO_LEVEL, le=2**31 - 2, description="-1 if it is not known.")
    policy: str
    outcome: Outcome
    terminated: bool
    length: int = Field(ge=0, le=MAX_EPISODE_LENGTH)
    total_reward: float = Field(description="The episode's return.")
    actions: str = Field(
        pattern="^[0-9a-f]*$",
        description="Hexadecimal: equally long integers, or big-endian float32.",
    )
    rewards: Many[tuple[Count, _Reward]] = Field(
        description="Step and reward, where the reward is not zero."
    )
    rejected: Rejections
    overhang: Annotated[Overhang | None, OMIT_DEFAULT] = None
    text: Annotated[str, OMIT_DEFAULT] = Field(
        default="", max_length=MAX_TEXT_LENGTH, description="An instruction or a caption."
    )
    diverges: Annotated[bool, OMIT_DEFAULT] = Field(
        default=False, description="Whether a `Writer` could not play it again in its game."
    )

    @model_validator(mode="after")
    def _check_reward_steps(self) -> Self:
        if any(step >= self.length for step, _ in self.rewards):
            raise ValueError("a reward lies beyond the episode's end")
        return self

    @classmethod
    def of(cls, episode: Trajectory, info: EnvInfo) -> Self:
        steps = np.flatnonzero(episode.rewards.view(np.uint32))  # By its bits, -0.0 is kept too.
        rewards, overhang = episode.rewards[steps].tolist(), episode.overhang
        return cls(
            index=episode.index,
            level_seed=episode.level_seed,
            policy=episode.policy,
            outcome=episode.ending.outcome,
            terminated=episode.ending.terminated,
            length=episode.length,
            total_reward=math.fsum([*rewards, (overhang and overhang.last_reward) or 0]),
            actions=_encode_actions(episode.actions, info),
            rewards=tuple(zip(steps.tolist(), rewards, strict=True)),
            rejected=episode.rejected,
            overhang=overhang,
            text=episode.text,
            diverges=episode.diverges,
        )

    @property
    def ending(self) -> Ending:
        return Ending(self.outcome, self.terminated)

    @property
    def rewarded_steps(self) -> list[int]:
        """The steps with a reward. Those of an overhang are -1 and `length`."""
        rewards: list[tuple[int, Any]] = list(self.rewards)
        if overhang := self.overhang:
            rewards = [(-1, overhang.first_reward), *rewards, (self.length, overhang.last_reward)]
        return [step for step, reward in rewards if reward]

    def trajectory(self, info: EnvInfo) -> Trajectory:
        rewards = np.zeros(self.length, np.float32)
        for step, reward in self.rewards:
            rewards[step] = reward
        return Trajectory(
            self.index,
            self.level_seed,
            self.policy,
            self.decode_actions(info),
            rewards,
            self.ending,
            self.rejected,
            overhang=self.overhang,
            text=self.text,
            diverges=self.diverges,
        )

    def has_all_actions(self, info: EnvInfo) -> bool:
        return len(self.actions) == self.length * math.prod(info.action_shape) * _digits(info)

    def decode_actions(self, info: EnvInfo) -> Actions:
        return decode_actions([self], info)


def decode_actions(entries: Sequence[EpisodeEntry], info: EnvInfo) -> Actions:
    """The actions of some episodes, one episode after the other."""
    for entry in entries:
        if not entry.has_all_actions(info):
            raise DataError(f"episode {entry.index}'s actions don't match its length")
    if not (width := _digits(info)):
        return np.zeros(sum(entry.length for entry in entries), info.action_dtype)
    text = "".join(entry.actions for entry in entries).encode()
    digits = np.full((len(text) // width, 2 * _wire_dtype(info).itemsize), b"0")
    digits[:, -width:] = np.frombuffer(text, "S1").reshape(-1, width)
    values = np.frombuffer(bytes.fromhex(digits.tobytes().decode()), _wire_dtype(info))
    values = values.reshape(-1, *info.action_shape)
    is_known = values < info.num_actions if info.num_actions else np.isfinite(values)
    if not is_known.all():
        stops = np.cumsum([entry.length for entry in entries])
        entry = entries[stops.searchsorted(np.argwhere(~is_known)[0, 0], "right")]
        raise DataError(f"episode {entry.index} has an action that the environment lacks")
    return values.astype(info.action_dtype)


def _encode_actions(actions: Actions, info: EnvInfo) -> str:
    full = 2 * (dtype := _wire_dtype(info)).itemsize
    digits = np.frombuffer(actions.astype(dtype).tobytes().hex().encode(), "S1")
    return digits.reshape(-1, full)[:, full - _digits(info) :].tobytes().decode()


def _wire_dtype(info: EnvInfo) -> np.dtype[Any]:
    return np.dtype(">u4" if info.num_actions else info.action_dtype.newbyteorder(">"))


def _digits(info: EnvInfo) -> int:
    """How many hexadecimal digits each number of an action takes."""
    if not info.has("actions"):
        return 0
    return len(f"{info.num_actions - 1:x}") if info.num_actions else 2 * info.action_dtype.itemsize
