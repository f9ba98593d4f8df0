"""When a Gymnasium environment ends its episodes, and whether it says if they were a success."""

import math
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from dsbuild.engines.gym.engine import TRIAL_STEPS, Env, GymEngine, reported_success, trial_actions
from dsbuild.spec import Spec
from dsbuild.spec.model import USUAL_LENGTH_LIMIT
from dsbuild.system.errors import RunError

_LEVELS_ASKED = 16
_LONGEST_TRIAL = 10_000
_FAILED = "failed in the episode with seed 0"


class _TrialStep(NamedTuple):
    number: int
    terminated: bool
    truncated: bool
    success: bool | None


def time_limit(spec: Spec) -> int | None:
    """A number of steps that cuts none of the environment's episodes, if it has a limit."""
    with closing(GymEngine(spec)) as engine, engine.wrap_errors(RunError, _FAILED):
        if clocks := _clocks(engine.env):
            return min(clocks)
        last = _trial_episode(engine, _LONGEST_TRIAL)[-1]
        longest = max(last.number if last.truncated else 0, _max_steps(engine.env))
    # Neither need be a clock, so neither may shorten what an episode would be allowed otherwise.
    return max(longest, USUAL_LENGTH_LIMIT) if longest else None


def reports_success(spec: Spec) -> bool | None:
    """Whether a trial episode's `info` speaks of success. None if it may yet, at a real ending."""
    with closing(GymEngine(spec)) as engine, engine.wrap_errors(RunError, _FAILED):
        steps = _trial_episode(engine, min(spec.length_limit, TRIAL_STEPS))
    if any(step.success is not None for step in steps):
        return True
    return False if steps[-1].terminated else None


def _clocks(env: Env) -> list[int]:
    limits = []
    if env.has_wrapper_attr("_max_episode_steps"):  # Gymnasium's TimeLimit
        limits.append(env.get_wrapper_attr("_max_episode_steps"))
    if env.has_wrapper_attr("ale"):  # Atari counts the emulator's frames.
        frames = env.get_wrapper_attr("ale").getInt("max_num_frames_per_episode")
        limits.append(math.ceil(frames / np.min(env.get_wrapper_attr("_frameskip"))))
    return [int(limit) for limit in limits if _is_limit(limit)]


def _max_steps(env: Env) -> int:
    """One more than the attribute of MiniGrid and others, some of which stop only beyond it."""
    found = []
    for level_seed in range(_LEVELS_ASKED) if env.has_wrapper_attr("max_steps") else ():
        env.reset(seed=level_seed)  # In BabyAI it depends on the level.
        found.append(env.get_wrapper_attr("max_steps"))
    return max((int(limit) + 1 for limit in found if _is_limit(limit)), default=0)


def _is_limit(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and bool(0 < value < math.inf)


def _trial_episode(engine: GymEngine, length: int) -> list[_TrialStep]:
    """The steps of an episode of random actions. Nothing is rendered."""
    engine.env.reset(seed=0)
    steps: list[_TrialStep] = []
    for action in trial_actions(engine.info, length):
        _, _, terminated, truncated, info = engine.env.step(engine.decode(action))
        steps.append(_TrialStep(len(steps) + 1, terminated, truncated, reported_success(info)))
        if terminated or truncated:
            break
    return steps
