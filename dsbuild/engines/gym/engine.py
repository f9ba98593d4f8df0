"""The engine for Gymnasium environments. The level seed is its reset seed."""

import contextlib
import math
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any, TypeAlias

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.envs import registration
from pydantic import ValidationError

from dsbuild.engines.gym.observations import Observable, info_parts, rendered_part
from dsbuild.engines.gym.observer import Observer
from dsbuild.engines.gym.spaces import (
    CannotStoreError,
    NotAPictureError,
    action_decoder,
    action_fields,
)
from dsbuild.engines.interface import Engine, Observed, Step
from dsbuild.spec import GYMNASIUM_PREFIX, Spec
from dsbuild.spec.environment import Action, Actions, EnvInfo, Frames
from dsbuild.spec.episode import ENDED, FAILURE, TIMEOUT, Ending
from dsbuild.spec.values import describe_problems
from dsbuild.system.errors import DsbuildError, RunError, UsageError, import_extra
from dsbuild.system.user_code import add_import_path, describe_exception, stdout_to_stderr

Env: TypeAlias = gymnasium.Env[Any, Any]

_EXTRAS = {"ale_py": "atari", "gym_pusht": "pusht"}
TRIAL_STEPS = 1000

_received: dict[str, bytes] = {}
"""Pickled registrations. Loading one may import a library that starts threads, so it waits until
after the fork."""


class GymEngine(Engine):
    """One Gymnasium environment. It keeps the spec's `observations`, or else one picture."""

    observed: Observed

    def __init__(self, spec: Spec) -> None:
        self._name, self._max_length = spec.env, spec.length_limit
        with self.wrap_errors(UsageError, "could not be made"):
            self.env = _make(spec)
            try:
                self._choose_parts(spec)
            except (CannotStoreError, ValidationError) as error:
                self.env.close()
                problem = describe_problems(error) if isinstance(error, ValidationError) else error
                raise UsageError(f"{spec.env} can't be recorded: {problem}") from None

    def _choose_parts(self, spec: Spec) -> None:
        actions = action_fields(self.env)
        if not (actions["num_actions"] or "action_low" in actions):
            raise CannotStoreError(f"its actions, {self.env.action_space}, need finite bounds")
        self.decode = action_decoder(self.env.action_space)
        rendering, entries = partial(self._rendering, spec), partial(self._entries, actions)
        self.observer = Observer(self.env, spec.observations, rendering, entries)
        frame_shape, columns = self.observer.pixels.frame_shape, self.observer.columns
        self.info = EnvInfo.model_validate(
            {"frame_shape": frame_shape, "observations": columns, **actions}
        )

    def _entries(self, actions: dict[str, Any], names: Sequence[str]) -> dict[str, Observable]:
        info = EnvInfo.model_validate({"frame_shape": (1, 1, 3), **actions})
        return info_parts(self.env, names, map(self.decode, trial_actions(info, TRIAL_STEPS)))

    def _rendering(self, spec: Spec) -> Observable:
        """The rendering of a new environment, since only `make` can set `render_mode`."""
        if "rgb_array" not in self.env.metadata.get("render_modes", ()):
            raise NotAPictureError("it has no render mode rgb_array")
        self.env.close()
        self.env = _make(spec, render_mode="rgb_array")
        self.env.reset(seed=0)
        return rendered_part(self.env.render())

    def start(self, level_seed: int) -> None:
        self._level_seed, self._length = level_seed, 0
        with self.wrap_errors(RunError, f"failed to start from seed {level_seed}"):
            self.observe(*self.env.reset(seed=level_seed))
            self.text = self.observer.text_in(self.observed.observation)

    def act(self, action: Action) -> Step:
        with self.wrap_errors(RunError, f"failed in the episode with seed {self._level_seed}"):
            observation, reward, terminated, truncated, info = self.env.step(self.decode(action))
            self._length += 1
            is_over = terminated or truncated or self._length == self._max_length
            ending = ending_of(bool(terminated), bool(truncated), info) if is_over else None
            self.observe(observation, info)
            return one_number(reward), ending

    def draw(self) -> Frames:
        return self._frame

    def close(self) -> None:
        with self.wrap_errors(RunError, "could not be closed"):
            self.env.close()

    def observe(self, observation: Any, info: dict[str, Any]) -> None:
        """Take note of what the environment's `reset` or `step` returned."""
        self._frame, kept = self.observer.read(self.env, observation, info)
        self.observed = Observed(observation, info, kept)

    @contextlib.contextmanager
    def wrap_errors(self, kind: type[DsbuildError], what: str) -> Iterator[None]:
        try:
            with stdout_to_stderr():
                yield
        except DsbuildError:
            raise
        except NotAPictureError as error:
            raise kind(f"{self._name} {what}: a frame is no picture: {error}") from error
        except CannotStoreError as error:
            raise kind(f"{self._name} {what}: {error}") from error
        except (Exception, SystemExit) as error:
            raise kind(f"{self._name} {what}: {describe_exception(error)}") from error


def describe(spec: Spec) -> EnvInfo:
    with contextlib.closing(GymEngine(spec)) as engine:
        return engine.info


def versions(spec: Spec) -> dict[str, str]:
    with contextlib.closing(GymEngine(spec)) as engine:
        package = type(engine.env.unwrapped).__module__.partition(".")[0]
    names = ["gymnasium", *packages_distributions().get(package, [])]
    return {name: version(name) for name in names}


def warm_up(spec: Spec) -> None:
    """Does nothing: an environment may hold threads or a GL context, which a fork would break."""


def open_engine(spec: Spec) -> GymEngine:
    return GymEngine(spec)


def trial_actions(info: EnvInfo, count: int) -> Actions:
    """The random actions with which environments are tried out."""
    return info.random_actions(np.random.Generator(np.random.PCG64(0)), count)


def reported_success(info: Mapping[str, Any]) -> bool | None:
    """Whether a step's `info` reports a success. None if it says nothing of that."""
    success = info.get("is_success", info.get("success"))
    return None if success is None else bool(np.size(success) and all(np.ravel(success)))


def ending_of(terminated: bool, truncated: bool, info: dict[str, Any]) -> Ending | None:
    """The ending of an episode's last step. Robotics tasks succeed without ever terminating."""
    if success := reported_success(info):
        return Ending("success", terminated)
    if terminated:
        return ENDED if success is None else FAILURE
    return TIMEOUT if truncated else None


def one_number(reward: Any) -> float:
    if not (shape := np.shape(reward)):
        return float(reward)
    if math.prod(shape) != 1:
        raise CannotStoreError(
            f"its reward has the shape {tuple(shape)}, where one number is stored for each step. "
            "Register a wrapper that adds the values up, or chooses one."
        )
    return float(np.asarray(reward).item())


def _make(spec: Spec, **more: str) -> Env:
    if spec.env_options.get("render_mode") not in (None, "rgb_array"):
        raise UsageError("env_options: render_mode can only be rgb_array; leave it out")
    if spec.env_module in _EXTRAS:
        import_extra(spec.env_module, extra=_EXTRAS[spec.env_module], purpose=spec.env)
    elif spec.env_module:
        add_import_path(Path.cwd())  # as `python -m dsbuild` does by itself
    options: dict[str, Any] = {"disable_env_checker": True, **spec.env_options, **more}
    received = _received.get(spec.env)
    env_id = pickle.loads(received) if received else spec.env.removeprefix(GYMNASIUM_PREFIX)
    try:
        return gymnasium.make(env_id, **options)
    except gymnasium.error.UnregisteredEnv as error:
        hint = "\nIf a module registers it, name that too: gymnasium:MODULE:ID."
        raise UsageError(f"{spec.env}: {error}{'' if spec.env_module else hint}") from None


@dataclass(frozen=True)
class RegisterEnvironment:
    """Hands an environment that a script or a notebook registered to other processes.

    Calling it does nothing here. Unpickled elsewhere, it is a function that registers it there.
    """

    spec: Spec

    def __call__(self) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        pickled = _received.get(self.spec.env) or _pickle_registration(self.spec)
        return partial, (_receive, self.spec.env, pickled)


def _receive(env: str, pickled: bytes | None) -> None:
    if pickled:
        _received[env] = pickled


def _pickle_registration(spec: Spec) -> bytes | None:
    if spec.env_module not in (None, "__main__"):
        return None  # Importing the module registers it.
    namespace, name, version = registration.parse_env_id(spec.env.rpartition(":")[2])
    if version is None:
        version = registration.find_highest_version(namespace, name)
    if not (found := gymnasium.registry.get(registration.get_env_id(namespace, name, version))):
        return None
    try:
        if isinstance(found.entry_point, str) and found.entry_point.startswith("__main__:"):
            creator: Any = registration.load_env_creator(found.entry_point)
            found = replace(found, entry_point=creator)
        return bytes(cloudpickle.dumps(found))
    except Exception as error:
        raise UsageError(
            f"{spec.env} can't be handed to other processes: {describe_exception(error)}\n"
            "Register it in a module and name that, as in gymnasium:MODULE:ID, or use one job."
        ) from error
