"""What an environment's frames and actions look like."""

import math
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from dsbuild.spec.versions import OMIT_DEFAULT, Sparse

Frames: TypeAlias = NDArray[np.uint8]
"""RGB pixels: `(H, W, 3)` for one frame, `(N, H, W, 3)` for several."""

Action: TypeAlias = int | NDArray[np.float32]
"""One action: an index, or an `(A,)` vector."""

Actions: TypeAlias = NDArray[Any]
"""Several actions: `(N,)` int64, or `(N, A)` float32."""

MAX_FRAME_SIDE = 4096
Side = Annotated[int, Field(ge=1, le=MAX_FRAME_SIDE)]

GroundTruthKind: TypeAlias = Literal["mask", "state", "instances"]
GROUND_TRUTHS: tuple[GroundTruthKind, ...] = ("mask", "state", "instances")


class GroundTruth(BaseModel):
    """What is stored about each frame besides its pixels, and how to read it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kinds: tuple[GroundTruthKind, ...]
    classes: tuple[str, ...] = Field(max_length=256, description="The name of each number.")
    entity_fields: tuple[str, ...] = Field(description="The last axis of `entities`.")
    max_entities: int = Field(ge=1, le=4096, description="The entities that fit in a row.")


NumberType: TypeAlias = Literal[
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
]
ObservationName = Annotated[str, Field(pattern=r"^\w[\w.:-]*$", max_length=100)]


RESERVED_NAMES = frozenset(
    """
    frames actions rewards mask entities num_entities entity_ids entity_variants instance_mask
    raw_video sequence_length frame_shape indexing episode_index level_seed chunk_index start_step
    valid_length episode_length outcome terminated policy policy_index dataset_index
    outcome_index is_first is_last is_terminal valid action_valid reward_valid
    observation observations obs pixels action reward done dones truncated step step_idx ep_idx
    ep_len ep_offset split return_to_go file allow_pickle
    """.split()  # noqa: SIM905
)
"""Keys of records, windows and exports, which no observation's column may have."""


class ObservationColumn(BaseModel):
    """A part of a Gymnasium environment's observation or `info` that is stored with each frame."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: ObservationName
    dtype: NumberType
    shape: tuple[Annotated[int, Field(ge=1, lt=2**31)], ...] = Field(max_length=7)


Fact: TypeAlias = Literal["actions", "action space", "rewards", "levels", "endings"]
"""What episodes may lack if dsbuild didn't play them. The action space says which actions there
are, and endings say where and how the game ended."""


class ActionType(BaseModel):
    """How actions are stored, where that is all that is known of them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    dtype: Literal["int64", "float32"]
    shape: tuple[Annotated[int, Field(ge=1, lt=2**31)], ...] = Field(max_length=1)


class EnvInfo(Sparse):
    """An environment, as far as policies and readers need to know it."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    frame_shape: tuple[Side, Side, Literal[3]]
    num_actions: int | None = Field(ge=1, le=2**31, description="Null if actions are continuous.")
    action_names: tuple[str, ...] = Field((), description="Empty if they have no names.")
    noop_action: int = Field(0, ge=0, description="The discrete action that does nothing.")
    action_low: tuple[float, ...] = Field((), description="Bounds of continuous actions.")
    action_high: tuple[float, ...] = ()
    terminal_frame: Literal["real", "repeated"] = Field(
        "real", description="Whether an episode's last frame is the game's own or a copy."
    )
    ground_truth: Annotated[GroundTruth | None, OMIT_DEFAULT] = None
    observations: Annotated[tuple[ObservationColumn, ...], OMIT_DEFAULT] = ()
    lacks: Annotated[tuple[Fact, ...], OMIT_DEFAULT] = Field(
        (), description="What is not known of the episodes, since dsbuild didn't play them."
    )
    action_type: Annotated[ActionType | None, OMIT_DEFAULT] = Field(
        None, description="Given if there are actions, but no action space."
    )
    dummy_row: Annotated[tuple[float, float | None] | None, OMIT_DEFAULT] = Field(
        None, description="The action and reward in another tool's dummy rows. Null stands for NaN."
    )

    @model_validator(mode="after")
    def _check_action_space(self) -> Self:
        if bool(self.action_type) != (self.has("actions") and not self.has("action space")):
            raise ValueError("actions have either a space or a type")
        if self.has("action space") and self.continuous != bool(self.action_low):
            raise ValueError("actions have either a number or bounds")
        if len(self.action_low) != len(self.action_high):
            raise ValueError("action_low and action_high differ in length")
        if len({kept.name for kept in self.observations} - RESERVED_NAMES) < len(self.observations):
            raise ValueError("the observations' columns need names of their own")
        return self

    def has(self, fact: Fact) -> bool:
        return fact not in self.lacks

    @property
    def continuous(self) -> bool:
        if self.action_type:
            return self.action_type.dtype == "float32"
        return self.num_actions is None and self.has("actions")

    @property
    def action_shape(self) -> tuple[int, ...]:
        if self.action_type:
            return self.action_type.shape
        return (len(self.action_low),) if self.continuous else ()

    @property
    def action_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.continuous else np.int64)

    @property
    def dummy_action(self) -> int:
        """What stands for the action that led to a first frame. Zero for continuous actions."""
        return self.num_actions or 0

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape)

    def random_actions(self, rng: np.random.Generator, count: int) -> Actions:
        """`count` uniformly random actions."""
        # Of a Generator's methods only `random` is a thin layer over the bit stream, which NumPy
        # keeps fixed. The others may change between versions, and datasets would change with them.
        uniform = rng.random((count, *self.action_shape))
        if self.num_actions is not None:
            return (uniform * self.num_actions).astype(np.int64)
        low, high = np.array(self.action_low), np.array(self.action_high)
        return np.asarray(low + uniform * (high - low), np.float32)
