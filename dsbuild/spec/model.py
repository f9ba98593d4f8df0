"""The spec. Flags, recipe keys, the schema and the reference table all derive from its fields."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias, get_args

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from dsbuild.spec import games, values
from dsbuild.spec.capabilities import ENGINES, Ability, Capabilities, engines_for
from dsbuild.spec.capabilities import EngineName as EngineName
from dsbuild.spec.environment import GroundTruthKind, Side
from dsbuild.spec.episode import OUTCOMES, SPLITS, Outcome, Split
from dsbuild.spec.level_sets import LevelSet, levels_by_split
from dsbuild.spec.policies import PolicySpec, Probability, by_label
from dsbuild.spec.values import (
    AnyCase,
    NotBool,
    WithSuffix,
    any_spelling,
    as_list,
    describe_problems,
    normalise_keys,
)
from dsbuild.spec.versions import OMIT_DEFAULT, Sparse
from dsbuild.spec.worker_ids import even_share
from dsbuild.system.errors import UsageError, suggest

IndexingName: TypeAlias = Literal["dreamer_t+1", "action_t", "action_t_reward_t-1"]
Tail: TypeAlias = Literal["keep", "overlap", "pad", "drop"]
KeptOutcome: TypeAlias = Literal["success", "failure", "timeout", "cut", "ended"]

GYMNASIUM_PREFIX = "gymnasium:"
EXTERNAL_PREFIX = "external:"
"""Marks an environment that dsbuild only has episodes of, and can't play."""
ALIASES = {"env_option": "env_options"} | {
    f"num_episodes_{split}": f"total_episodes_{split}" for split in SPLITS
}
STORAGE_FIELDS = ("chunk_size", "indexing", "tail", "chunks_per_file", "compression")
"""The fields that only decide how episodes are stored."""
DRAWING_FIELDS = ("render_size", "antialias", "ground_truth")
"""The fields that need an engine that can `draw`, and change no episode."""
REDRAWN_FIELDS = (*DRAWING_FIELDS, "resize", "env_options")
"""The fields that can be changed by playing the episodes of a dataset again."""
OTHER_TOTAL = {
    f"total_{unit}_{split}": f"total_{other}_{split}"
    for unit, other in [("episodes", "frames"), ("frames", "episodes")]
    for split in SPLITS
}
"""The total in the other unit, which each total replaces."""
OTHER_LEVELS = {"levels_train": "num_levels_train", "num_levels_train": "levels_train"}
"""The same for the two ways to name train's levels."""
MAX_EPISODES = 100_000_000
MAX_POLICIES = 64
MAX_EPISODE_LENGTH = 1_000_000
USUAL_LENGTH_LIMIT = 1000
"""Where episodes are cut in an environment that has no time limit of its own."""
MAX_CHUNK_BYTES = 1 << 30

_Total = Annotated[int, Field(ge=0, le=MAX_EPISODES), NotBool]
FrameCount = Annotated[int, Field(ge=0, le=10**14), NotBool, WithSuffix]
_TotalFrames = Annotated[FrameCount | None, OMIT_DEFAULT]
_IN_EPISODES = "Episodes in this split."
_IN_FRAMES = "Size this split in frames instead, like `10M` or `400k`."
_Length = Annotated[int, Field(ge=1, le=MAX_EPISODE_LENGTH), NotBool]
_RenderSize = Annotated[int, Field(ge=games.OBSERVATION_SIZE, le=games.MAX_RENDER_SIZE), NotBool]
_LevelText = Annotated[str, BeforeValidator(lambda given: str(LevelSet.parse(given)))]
_Levels = Annotated[_LevelText | None, OMIT_DEFAULT]
_Side = Annotated[Side, NotBool]
_Policies = Annotated[tuple[PolicySpec, ...], Field(min_length=1, max_length=MAX_POLICIES)]
_List = BeforeValidator(as_list)


class Spec(Sparse):
    """Everything that decides a dataset's bytes.

    A dataset's identity leaves out the fields that have their default, so a change of a default
    must keep `FrozenSpec.spec_sha256` as it was for stored datasets.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    if TYPE_CHECKING:  # The fields' types are those after parsing: `policy="ppo"` is welcome.

        def __init__(self, **fields: Any) -> None: ...

    env: str = Field(
        default="coinrun",
        max_length=500,
        description="A Procgen game or `gymnasium:ID`. A list of games, or `all`, is a collection.",
    )
    engine: Annotated[EngineName | None, AnyCase] = Field(
        default=None,
        description="What plays it. Default: `procgen` where that runs, else `envpool`.",
    )
    distribution_mode: Annotated[str, AnyCase] = Field(
        default="hard", description="Procgen's `easy`, `hard`, `extreme` or `memory`."
    )
    env_options: dict[str, JsonValue] = Field(
        default={}, description="Procgen's visual options, or arguments of `gymnasium.make`."
    )
    render_size: Annotated[_RenderSize | None, OMIT_DEFAULT] = Field(
        default=None,
        description="Have Procgen draw the stored frames at N by N. Policies still see 64 by 64.",
    )
    antialias: Annotated[bool, OMIT_DEFAULT] = Field(
        default=False, description="Have Procgen smooth the stored frames."
    )
    ground_truth: Annotated[tuple[GroundTruthKind, ...], OMIT_DEFAULT] = Field(
        default=(), description="Also store any of Procgen's `mask`, `state` and `instances`."
    )
    observations: Annotated[tuple[str, ...], Field(max_length=256), OMIT_DEFAULT] = Field(
        default=(),
        description="What to keep from Gymnasium, like `pixels,agent_pos,info.success`.",
    )
    resize: tuple[_Side, _Side] | None = Field(
        default=None, description="Store frames at `HxW`. Policies still see the originals."
    )
    policy: Annotated[_Policies, _List] = Field(
        default=(PolicySpec.model_validate("random"),),
        description="Who plays: `NAME[=WEIGHT][,skill=S][,epsilon=E][,label=L]`. "
        "Several make a mixture.",
    )
    weight_by: Annotated[Literal["episodes", "frames"], AnyCase, OMIT_DEFAULT] = Field(
        default="episodes", description="What a mixture's weights are fractions of."
    )
    epsilon: Probability = Field(
        default=0.0, description="Chance that a random action replaces the policy's."
    )
    seed: Annotated[int, Field(ge=0, le=2**63 - 1), NotBool] = Field(
        default=0, description="Decides the levels and the policies' randomness."
    )
    total_episodes_train: _Total = Field(default=1000, description=_IN_EPISODES)
    total_episodes_val: _Total = Field(default=50, description=_IN_EPISODES)
    total_episodes_test: _Total = Field(default=50, description=_IN_EPISODES)
    total_frames_train: _TotalFrames = Field(default=None, description=_IN_FRAMES)
    total_frames_val: _TotalFrames = Field(default=None, description=_IN_FRAMES)
    total_frames_test: _TotalFrames = Field(default=None, description=_IN_FRAMES)
    min_episode_length: _Length = Field(
        default=1, description="In actions. A shorter episode is retried on a new level."
    )
    max_episode_length: _Length | None = Field(
        default=None,
        description="In actions. A longer episode is cut there. "
        "Default: the environment's own limit, or 1000 if it has none.",
    )
    keep_outcome: Annotated[tuple[Annotated[KeptOutcome, AnyCase], ...], _List] = Field(
        default=(), description="Retry episodes that end in any other way. Default: keep all."
    )
    levels_train: _Levels = Field(
        default=None, description="Level seeds, like `0-199`, `250-` or `3,17,40-49`."
    )
    levels_val: _Levels = Field(default=None, description="The same for val.")
    levels_test: _Levels = Field(default=None, description="The same for test.")
    num_levels_train: Annotated[int, Field(ge=1, le=2**30), NotBool] | None = Field(
        default=None, description="Train only on level seeds 0 to N-1. Default: unlimited."
    )
    split_by: Annotated[Literal["seed", "layout"], AnyCase] = Field(
        default="seed", description="`layout` also keeps each level geometry in one split."
    )
    chunk_size: Annotated[int, Field(ge=2, le=MAX_EPISODE_LENGTH), NotBool] = Field(
        default=160, description="Rows in a record."
    )
    chunks_per_file: Annotated[int, Field(ge=1, le=100_000), NotBool] = Field(
        default=100, description="Records in a shard."
    )
    indexing: Annotated[IndexingName, any_spelling(get_args(IndexingName))] = Field(
        default="dreamer_t+1",
        description="Which row holds a step's action, and which its reward.",
    )
    tail: Annotated[Tail, AnyCase] = Field(
        default="keep", description="What becomes of an episode's last, short chunk."
    )
    compression: Annotated[str, AnyCase] = Field(
        default="zstd:1,window_log:21",
        description="`zstd:N`, `brotli:N` (both take `,window_log:N`), `snappy`, `uncompressed`.",
    )
    n_envs: Annotated[int, Field(ge=1, le=1024), NotBool] = Field(
        default=32, description="Episodes that a neural policy plays at once."
    )
    num_workers: Annotated[int, Field(ge=1, le=100_000), NotBool] | None = Field(
        default=None,
        description="How many parts the work is divided into. Default: the usable CPUs.",
    )

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Self:
        """The spec with these fields. Unlike the constructor, it raises `UsageError`."""
        try:
            return cls.model_validate(dict(fields))
        except ValidationError as error:
            raise UsageError(f"invalid spec: {describe_problems(error)}") from None

    def redrawn(self, changes: Mapping[str, Any]) -> Self:
        """A copy that draws the same episodes otherwise. `env_options` are added to its own.

        Raises `UsageError` for a change that the engine can't draw.
        """
        if isinstance(look := changes.get("env_options"), Mapping):
            look = {str(name).replace("-", "_"): value for name, value in look.items()}
            changes = {**changes, "env_options": self.env_options | look}
        spec = self.parse(self.model_dump() | dict(changes))
        if spec.env_options != self.env_options:
            self.capabilities.require("looks", "drawing episodes with other env_options")
        for name in (name for name in DRAWING_FIELDS if getattr(spec, name) != getattr(self, name)):
            self.capabilities.require("draw", name)
        if spec.resize != self.resize:
            self.capabilities.require("play", "resize")
        before, after = (one.env_options.get("restrict_themes") for one in (self, spec))
        if before != after and self.env in games.THEMES_SET_HIT_BOXES:
            raise UsageError(
                f"restrict_themes can't be changed in stored episodes of {self.env}: the shape of "
                "a picture sets the hit box of what it shows, so the actions would lead elsewhere"
            )
        return spec

    def total_episodes(self, split: Split) -> int:
        total: int = getattr(self, f"total_episodes_{split}")
        return total

    @property
    def total_frames(self) -> dict[Split, int]:
        """The totals of the splits whose size is given in frames."""
        totals = {split: getattr(self, f"total_frames_{split}") for split in SPLITS}
        return {split: total for split, total in totals.items() if total is not None}

    def _unused_fields(self) -> set[str]:
        return super()._unused_fields() | {f"total_episodes_{s}" for s in self.total_frames}

    def share(self, split: Split, worker_id: int) -> range:
        """The indices of the episodes that a worker builds. For a dataset, ask its `FrozenSpec`."""
        return even_share(range(self.total_episodes(split)), worker_id, self.num_workers or 1)

    def levels(self, split: Split) -> LevelSet:
        """The level seeds that a split may play."""
        train = f"0-{self.num_levels_train - 1}" if self.num_levels_train else self.levels_train
        return levels_by_split(train, self.levels_val, self.levels_test)[split]

    @property
    def policies(self) -> dict[str, PolicySpec]:
        return by_label(self.policy, self.epsilon)

    @property
    def has_live_policy(self) -> bool:
        """Whether a function or an object plays, which it can do only in the calling process."""
        return any(policy.kind == "live" for policy in self.policy)

    @property
    def length_limit(self) -> int:
        """The most actions that an episode can have. A dataset's is its `max_episode_length`."""
        own = self.game.time_limit if self.game else MAX_EPISODE_LENGTH
        return self.max_episode_length or own

    def keeps(self, outcome: Outcome) -> bool:
        """Whether `keep_outcome` allows it. Stored specs say `failure` for `ended` too."""
        kept = self.keep_outcome or OUTCOMES
        return outcome in kept or (outcome == "ended" and "failure" in kept)

    @property
    def capabilities(self) -> Capabilities:
        """What its engine can do. Until it names one, that is the one that can do most."""
        return ENGINES[self.engine] if self.engine else engines_for(self.env)[0]

    @property
    def game(self) -> games.GameFacts | None:
        """The facts about its game and mode, if that is one of the engine's own."""
        return self.capabilities.games.get(self.env, {}).get(self.distribution_mode)

    def refusal_by(self, engine: Capabilities) -> str | None:
        """Why this engine can't do what the fields ask for, if it can't."""
        needs: dict[str, Ability] = dict.fromkeys(self.drawing_fields, "draw")
        if self.game and games.BACKGROUND_SEED in self.env_options:
            needs[games.BACKGROUND_SEED] = "draw"
        if self.split_by == "layout":
            needs["split_by layout"] = "save"
        refusals = (engine.refusal(ability, purpose) for purpose, ability in needs.items())
        return next(filter(None, refusals), None)

    @property
    def drawing_fields(self) -> list[str]:
        """The `DRAWING_FIELDS` that are in use."""
        return [name for name in DRAWING_FIELDS if getattr(self, name)]

    @property
    def env_module(self) -> str | None:
        """The module that making this environment would import: `gymnasium:MODULE:ID`."""
        prefix, _, env_id = self.env.partition(":")
        return env_id.rpartition(":")[0] or None if f"{prefix}:" == GYMNASIUM_PREFIX else None

    @model_validator(mode="before")
    @classmethod
    def _normalise_keys(cls, fields: Any) -> Any:
        is_table = isinstance(fields, Mapping)
        return normalise_keys(fields, cls.model_fields, ALIASES) if is_table else fields

    @field_validator("env")
    @classmethod
    def _check_env(cls, env: str) -> str:
        prefix, _, env_id = env.strip().partition(":")
        if f"{prefix.lower()}:" in (GYMNASIUM_PREFIX, EXTERNAL_PREFIX) and env_id:
            return f"{prefix.lower()}:{env_id}"
        if (game := env.strip().lower()) not in games.MODES:
            choices = [*games.MODES, f"{GYMNASIUM_PREFIX}ID"]
            raise ValueError(f"unknown environment {env!r}; {suggest(game, choices)}")
        return game

    @field_validator("env_options")
    @classmethod
    def _check_options(cls, options: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if info.data.get("env") in games.MODES:
            options = games.changed_options(normalise_keys(options, games.ENV_OPTIONS))
        return dict(sorted(options.items()))

    @field_validator("render_size")
    @classmethod
    def _omit_own_size(cls, size: int | None, info: ValidationInfo) -> int | None:
        is_own = size == games.OBSERVATION_SIZE and info.data.get("env") in games.MODES
        return None if is_own else size

    @field_validator("keep_outcome")
    @classmethod
    def _sort_outcomes(cls, kept: tuple[Outcome, ...]) -> tuple[Outcome, ...]:
        return tuple(outcome for outcome in OUTCOMES if outcome in kept)

    _ground_truth = field_validator("ground_truth", mode="before")(values.parse_ground_truth)
    _observations = field_validator("observations", mode="before")(values.parse_observations)
    _resize = field_validator("resize", mode="before")(values.parse_size)
    _compression = field_validator("compression")(values.parse_compression)

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        shortest, longest = self.min_episode_length, self.length_limit
        if self.max_episode_length and shortest > longest:
            raise ValueError(
                f"min_episode_length ({shortest}) is above max_episode_length ({longest})"
            )
        for split in self.total_frames:
            if f"total_episodes_{split}" in self.model_fields_set:
                raise ValueError(f"give total_episodes_{split} or total_frames_{split}, not both")
        if not any(self.total_frames.get(split, self.total_episodes(split)) for split in SPLITS):
            raise ValueError("every split is empty; raise total_episodes_train")
        if self.tail == "drop" and self.chunk_size > longest + 1:
            raise ValueError(
                f"tail drop would drop everything: no episode of at most {longest} actions "
                f"fills a chunk_size of {self.chunk_size}"
            )
        if self.capabilities not in engines_for(self.env):
            raise ValueError(f"the {self.engine} engine can't play {self.env}")
        by_label(self.policy, self.epsilon)
        return self

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if self.num_levels_train and self.levels_train:
            raise ValueError("give levels_train or num_levels_train, not both")
        if self.split_by == "layout" and self.num_levels_train:
            raise ValueError("split_by layout can't go with num_levels_train; give levels_train")
        if self.split_by == "layout" and self.env not in games.LAYOUT_GAMES:
            where = ", ".join(games.LAYOUT_GAMES)
            raise ValueError(
                f"split_by layout is for {where}, whose layouts repeat; not {self.env}"
            )
        for split in SPLITS:
            if not self.levels(split) and self.total_frames.get(split, self.total_episodes(split)):
                raise ValueError(
                    f"no level is left for {split}; leave it some, or make its total 0"
                )
        return self

    @model_validator(mode="after")
    def _check_game(self) -> Self:
        # External episodes keep the fields that they were drawn with.
        if self.capabilities.can("play") and (reason := self.refusal_by(self.capabilities)):
            raise ValueError(reason)
        mode, modes = self.distribution_mode, self.capabilities.games.get(self.env)
        if not modes:
            if mode != "hard":
                raise ValueError(f"distribution_mode is only for Procgen games, not {self.env}")
        elif self.observations:
            raise ValueError(f"observations are only for Gymnasium; {self.env} has ground_truth")
        elif self.keep_outcome == ("ended",):
            raise ValueError(f"{self.env} reports success, so no episode has the outcome ended")
        elif mode == "exploration":
            raise ValueError("exploration mode has one level, so its splits can't be held out")
        elif mode not in modes:
            hint = suggest(mode, list(modes))
            raise ValueError(f"{self.env} has no distribution_mode {mode!r}; {hint}")
        elif self.min_episode_length > (limit := modes[mode].time_limit):
            raise ValueError(f"min_episode_length is above {self.env}'s time limit of {limit}")
        return self


def describe_env(spec: Spec) -> str:
    """The environment as summaries name it, like `coinrun (hard)`."""
    return f"{spec.env} ({spec.distribution_mode})" if spec.game else spec.env
