"""The interface that every policy implements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from dsbuild.engines.interface import Observed
from dsbuild.spec.environment import Action, EnvInfo, Frames

State = TypeVar("State")


@dataclass(frozen=True)
class PolicyContext:
    """The environment and settings that a policy's factory is given."""

    env: str
    distribution_mode: str
    env_options: Mapping[str, Any]
    info: EnvInfo
    n_envs: int
    """How many episodes the user wants a batched policy to play at once."""
    max_episode_length: int
    skill: float = 1.0
    """How well the user wants the policy to play, from 0 to 1."""


@dataclass(frozen=True)
class EpisodeContext:
    """What `Policy.start` is told about one episode."""

    rng: np.random.Generator
    """The episode's random generator. Any other randomness makes the dataset irreproducible."""
    level_seed: int
    actions: Sequence[Action]
    """A live list of the actions executed so far, including the random ones from `epsilon`."""
    rewards: Sequence[float] = ()
    """A live list of the reward for each of those actions."""
    _observed: Callable[[], Observed] = field(default=lambda: Observed(None, {}), repr=False)

    @property
    def observation(self) -> Any:
        """The whole of the latest observation, as the environment gave it."""
        return self._observed().observation

    @property
    def info(self) -> Mapping[str, Any]:
        """The `info` that came with that observation. Procgen's is empty."""
        return self._observed().info


class Policy(Protocol[State]):
    """Chooses actions. An episode's actions may depend only on what it saw, and its state."""

    @property
    def batch_size(self) -> int:
        """The most episodes that `act` wants at once: 1, or `n_envs` if batching pays."""

    def start(self, episode: EpisodeContext, /) -> State:
        """The state for a new episode: any object, which is passed back to `act`."""

    def act(self, frames: Frames, states: Sequence[State], /) -> ArrayLike:
        """One action for each of N episodes, given their latest frames, `(N, H, W, 3)`.

        `frames` is read-only and is never overwritten, so a state may keep a part of it.
        """


@dataclass(frozen=True)
class FunctionPolicy:
    """A `Policy` made of two functions."""

    batch_size: int
    start: Callable[[EpisodeContext], Any]
    act: Callable[[Frames, Sequence[Any]], ArrayLike]


PolicyFactory: TypeAlias = Callable[[PolicyContext], Policy[Any]]
