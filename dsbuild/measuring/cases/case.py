"""One case, and the description of all the cases of a dataset."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from dsbuild.spec.environment import Actions, Frames

RECORDED, EARLIER, LATER, RANDOM, FIRST_BRANCH = range(5)
"""The rows of a case's actions: as recorded; each a step earlier, and later; random after the
context; and then those of each branch. A case has as many of these as can be had."""

_Name = Annotated[str, Field(pattern=r"^[0-9]+-[0-9a-f]+$")]


@dataclass(frozen=True)
class Case:
    """A context of C frames, the actions to predict T frames for, and the truth that can be had."""

    name: str
    """Its number, and a digest of its level and actions."""
    episode: int
    step: int
    """The context's last frame."""
    context: Frames
    actions: Actions | None = None
    """`(N, C - 1 + T)`, or None if the dataset has no actions."""
    frames: Frames | None = None
    """The recorded future, or None in a case that was chosen for its reward or its ending."""
    mask: NDArray[np.uint8] | None = None
    unseen: NDArray[np.bool_] | None = None
    branches: Iterable[Frames] = ()
    """The T frames of each branch. They may be drawn on the way, so go through them only once."""
    rewards: NDArray[np.float32] | None = None
    """Those of the recorded future. Like `terminated`, they stop short if the episode does."""
    terminated: NDArray[np.bool_] | None = None

    @property
    def rollouts(self) -> int:
        """N, the number of futures that a model has to predict."""
        return 1 if self.actions is None else len(self.actions)


class Description(BaseModel):
    """What a score needs to know of a dataset's cases, besides their arrays."""

    version: Literal[1] = 1
    env: str
    split: str
    context: int = Field(ge=1)
    horizon: int = Field(ge=1)
    futures: int = Field(ge=2)
    seed: int
    drawing: str
    """How the frames were drawn, in words."""
    classes: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    smallest_reward: float = 0
    absent: dict[str, str] = {}
    """The reason for each figure that these cases can't give."""
    warnings: list[str] = []
    recorded: list[_Name] = []
    """The names of the cases with a recorded future."""
    events: list[_Name] = []
    """The names of the cases that were chosen for a reward or an ending."""

    @property
    def sha256(self) -> str:
        return hash_of([*self.recorded, *self.events])


def hash_of(words: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(words).encode()).hexdigest()
