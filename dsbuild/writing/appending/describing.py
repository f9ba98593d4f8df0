"""What spec.json says of a written dataset: from the writer's arguments, and from its episodes."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import Any, get_args

import numpy as np
from pydantic import ValidationError

from dsbuild.engines.backends import backend, capabilities_here
from dsbuild.format.columns import STEP_COLUMNS, frame_columns_of
from dsbuild.format.episodes import Trajectory
from dsbuild.format.foreign import UNKNOWN_NAME
from dsbuild.format.frozen import Facts, PolicyOrigin, Provenance, check_chunk_size, stored_info
from dsbuild.reading.sources.action_ranges import checked_actions
from dsbuild.spec import PolicySpec, Spec, games
from dsbuild.spec.environment import EnvInfo, Fact
from dsbuild.spec.episode import NO_LEVEL, UNKNOWN
from dsbuild.spec.model import (
    EXTERNAL_PREFIX,
    GYMNASIUM_PREFIX,
    MAX_EPISODE_LENGTH,
    MAX_POLICIES,
    STORAGE_FIELDS,
)
from dsbuild.spec.values import describe_problems
from dsbuild.system.arguments import known
from dsbuild.system.errors import UsageError
from dsbuild.system.version import __version__
from dsbuild.writing.appending.incoming import IncomingEpisode

_GAME_FIELDS = ("distribution_mode", "engine", "env_options", "render_size", "antialias")
FIELDS = (*STORAGE_FIELDS, "resize", "env", *_GAME_FIELDS)
"""The fields of a spec that a `Writer` takes."""
_EXTERNAL = {"engine": "external", "max_episode_length": MAX_EPISODE_LENGTH}


def spec_of(given: Mapping[str, Any], stored: Spec | None) -> Spec:
    """The spec of these fields. A dataset that is there supplies the others, and must agree."""
    known("argument", given, FIELDS)
    fields = {name: getattr(stored, name) for name in FIELDS} if stored else {}
    fields |= {name: value for name, value in given.items() if value is not None}
    env = str(fields.get("env", UNKNOWN_NAME)).strip().removeprefix(GYMNASIUM_PREFIX)
    if env.lower() not in games.MODES:
        if wrong := [name for name in _GAME_FIELDS if given.get(name)]:
            raise UsageError(f"{wrong[0]} needs a Procgen game as `env`, and {env!r} is none")
        fields |= _EXTERNAL | {"env": EXTERNAL_PREFIX + env.removeprefix(EXTERNAL_PREFIX)}
    spec = Spec.parse(fields | {"num_workers": 1})
    if stored is None:
        return spec
    _require_same({name: getattr(spec, name) for name in given if name != "engine"}, dict(stored))
    return stored


def action_space_of(given: Mapping[str, Any], known_info: EnvInfo | None) -> dict[str, Any]:
    """The fields of an `EnvInfo` that these arguments give. They must agree with what is known."""
    fields = {key: value for key, value in given.items() if value is not None}
    for key in fields.keys() & {"action_low", "action_high"}:
        fields[key] = np.ravel(fields[key]).tolist()
    has_space = fields.keys() & {"num_actions", "action_low", "action_high"}
    blank = {"frame_shape": (1, 1, 3), "num_actions": None if has_space else 1}
    try:
        info = EnvInfo.model_validate(blank | fields)
    except ValidationError as error:
        raise UsageError(f"invalid actions: {describe_problems(error)}") from None
    space = {key: getattr(info, key) for key in fields}
    if known_info and known_info.has("actions"):
        _require_same(space, dict(known_info))
    elif len(info.action_names) not in (0, info.num_actions):
        raise UsageError("action_names should have a name for each of the `num_actions`")
    elif info.noop_action >= (info.num_actions or 1):
        raise UsageError("noop_action should be below `num_actions`")
    elif np.greater(info.action_low, info.action_high).any():
        raise UsageError("action_low is above action_high")
    return space


def _require_same(given: Mapping[str, Any], stored: Mapping[str, Any]) -> None:
    lines = [f"  {k}: {stored[k]} there, {v} here" for k, v in given.items() if v != stored[k]]
    if lines:
        problem = "these arguments contradict the dataset, or its game"
        raise UsageError("\n".join([problem, *lines, "Leave them out, or choose another folder."]))


def _environment_of(spec: Spec, space: Mapping[str, Any], first: IncomingEpisode) -> EnvInfo:
    """The environment as the first episode shows it."""
    arrays = first.arrays
    lacks: list[Fact] = [name for name in ("actions", "rewards") if name not in arrays]
    lacks += ["endings"] if first.ending == UNKNOWN else []
    fields: dict[str, Any] = {"frame_shape": arrays["frames"].shape[1:], "num_actions": None}
    actions = arrays.get("actions")
    if spec.game:
        fields = dict(stored_info(games.PROCGEN_INFO, spec))
    elif actions is not None and space.keys() & {"num_actions", "action_low"}:
        fields |= space
    elif actions is not None:
        if actions.dtype.kind != "f" and actions.ndim == 1:
            raise UsageError("the actions are whole numbers, so give the Writer its `num_actions`")
        dtype = "float32" if actions.dtype.kind == "f" else "int64"
        fields["action_type"] = {"dtype": dtype, "shape": actions.shape[1:] or (1,)}
    if actions is None:
        fields = {"frame_shape": fields["frame_shape"], "num_actions": None}
    if actions is None or fields.get("action_type"):
        lacks.append("action space")
    fields["observations"] = [
        {"name": name, "dtype": rows.dtype.name, "shape": rows.shape[1:]}
        for name, rows in arrays.items()
        if name not in ("frames", "actions", "rewards")
    ]
    try:
        info = EnvInfo.model_validate(fields | {"lacks": _in_order({*lacks, "levels"})})
    except ValidationError as error:
        raise UsageError(f"this episode can't be stored: {describe_problems(error)}") from None
    check_chunk_size(spec, info)
    return info


def fitted(
    episode: IncomingEpisode, info: EnvInfo, divergence: Exception | None
) -> IncomingEpisode:
    """The episode with the dataset's type of actions. Raises unless it has the same columns."""
    arrays, columns = episode.arrays, frame_columns_of(info)
    for name in sorted(arrays.keys() ^ {*columns, *STEP_COLUMNS}.difference(info.lacks)):
        ours, theirs = ("has", "don't") if name in arrays else ("lacks", "have")
        cause = f"; it does not replay, since {divergence}" if divergence else ""
        raise UsageError(f"this episode {ours} {name}, and the dataset's episodes {theirs}{cause}")
    for name, (dtype, shape) in columns.items():
        if (found := arrays[name]).shape[1:] != shape or found.dtype != dtype:
            raise UsageError(
                f"this episode has {name} of {found.dtype} {found.shape[1:]}, and the dataset's "
                f"are {dtype} {shape}"
            )
    if info.observations:  # Records have them in the dataset's order.
        ordered = {kept.name: episode.frames.columns[kept.name] for kept in info.observations}
        episode = replace(episode, frames=replace(episode.frames, columns=ordered))
    if (actions := arrays.get("actions")) is None:
        return episode
    if info.action_shape == (1,) and actions.ndim == 1:
        actions = actions[:, None]
    return replace(episode, steps=episode.steps | {"actions": checked_actions(actions, info)})


def first_facts(spec: Spec, space: Mapping[str, Any], first: IncomingEpisode) -> Facts:
    """Those of a new dataset with this first episode. It has no policy yet."""
    info = _environment_of(spec, space, first)
    engine, libraries = capabilities_here(spec).name, {"numpy": version("numpy")}
    if spec.capabilities.can("play"):
        libraries |= backend(spec).versions(spec)
    provenance = Provenance(
        dsbuild=__version__,
        engine=engine,
        engine_version=libraries.pop(engine, UNKNOWN_NAME),
        libraries=dict(sorted((libraries | {"array_record": version("array_record")}).items())),
        policies={},
        written=True,
        reports_success=bool(spec.game),
    )
    settled = {"engine": engine, "max_episode_length": spec.length_limit, "policy": ()}
    return Facts.model_construct(
        spec=spec.model_copy(update=settled), environment=info, provenance=provenance
    )


def with_episode(facts: Facts, episode: Trajectory, has_last_frame: bool) -> Facts:
    """The facts once this episode is added. If it changes nothing, they are the same object."""
    spec, info, provenance = facts.spec, facts.environment, facts.provenance
    if (label := episode.policy) not in provenance.policies:
        if len(spec.policy) == MAX_POLICIES:
            raise UsageError(f"a dataset has at most {MAX_POLICIES} policies, so not {label!r} too")
        policy = PolicySpec(name=UNKNOWN_NAME, label=label)
        policies = provenance.policies | {label: PolicyOrigin(sha256=None)}
        spec = spec.model_copy(update={"policy": (*spec.policy, policy)})
        provenance = provenance.model_copy(update={"policies": policies})
    # No engine could draw a user's own columns.
    if spec.capabilities.can("play") and (episode.diverges or info.observations):
        spec = spec.model_copy(update=_EXTERNAL)
        provenance = provenance.model_copy(update={"engine": "external"})
    lacks = set(info.lacks)
    if episode.level_seed != NO_LEVEL:
        lacks.discard("levels")
    if episode.ending.outcome == "unknown":
        lacks.add("endings")
    last = info.terminal_frame if has_last_frame else "repeated"
    if spec is facts.spec and (lacks, last) == (set(info.lacks), info.terminal_frame):
        return facts
    info = info.model_copy(update={"lacks": _in_order(lacks), "terminal_frame": last})
    return Facts.model_construct(spec=spec, environment=info, provenance=provenance)


def _in_order(facts: set[Any]) -> tuple[Fact, ...]:
    return tuple(fact for fact in get_args(Fact) if fact in facts)
