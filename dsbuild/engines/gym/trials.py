"""Trial episodes, which show before a build how an environment ends, and what it gets wrong."""

import math
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import zip_longest
from typing import Any

import numpy as np
import xxhash

from dsbuild.engines.gym.engine import TRIAL_STEPS, Env, GymEngine, reported_success, trial_actions
from dsbuild.format.columns import observation_columns_of, unpacked
from dsbuild.spec import Spec
from dsbuild.spec.environment import Actions, EnvInfo, Frames
from dsbuild.spec.model import USUAL_LENGTH_LIMIT
from dsbuild.system.errors import DsbuildError, RunError

_OTHER_EPISODE_STEPS = 20
_STILL_EPISODES = 3
_LEVELS_ASKED = 16
_LONGEST_TRIAL = 10_000
_FAILED = "failed in the episode with seed 0"
_Digests = dict[str, object]


def check_environment(spec: Spec, info: EnvInfo) -> None:
    """Raise or warn if the stored frames or actions would not be what the user expects."""
    actions = _trial_actions(spec, info)
    with closing(GymEngine(spec)) as engine:
        if all(engine.observer.is_black for _ in _step_digests(engine, 0, actions)):
            engine.observer.check_brightness(spec.env)
        engine.observer.warn_of_what_is_left_out(spec.env)
        _warn_of_still_frames(spec, engine, actions)
        _warn_of_sticky_actions(spec, engine)


def copies_are_independent(spec: Spec, info: EnvInfo) -> bool:
    """Whether an episode goes the same way while another copy is made and played beside it."""
    actions = _trial_actions(spec, info)
    try:
        alone = _play_alone(spec, actions)
        beside_another = list(_play_beside_another(spec, actions))
    except DsbuildError:  # Some emulators allow only one copy.
        return False
    # An environment that is not deterministic gains nothing from playing alone.
    return alone == beside_another or alone != _play_alone(spec, actions)


def _trial_actions(spec: Spec, info: EnvInfo) -> Actions:
    return trial_actions(info, min(spec.length_limit, TRIAL_STEPS))


def _warn_of_still_frames(spec: Spec, engine: GymEngine, actions: Actions) -> None:
    for level_seed in range(_STILL_EPISODES):
        first = engine.reset(level_seed).tobytes()
        for action in np.roll(actions, level_seed, axis=0):
            frame, _, ending = engine.step(action)
            if frame.tobytes() != first:
                return
            if ending:
                break
    warnings.warn(
        f"the frames of {spec.env} never change: in {_STILL_EPISODES} episodes of random actions, "
        "no frame differed from its episode's first. Check that `step` draws the picture again.",
        stacklevel=3,
    )


def _warn_of_sticky_actions(spec: Spec, engine: GymEngine) -> None:
    env, key = engine.env, "repeat_action_probability"
    if env.has_wrapper_attr("ale") and (chance := env.get_wrapper_attr("ale").getFloat(key)):
        advice = f"Turn that off with `--env-option {key}=0`."
    elif env.has_wrapper_attr(key) and (chance := env.get_wrapper_attr(key)):
        advice = "Leave out its StickyAction wrapper."
    else:
        return
    warnings.warn(
        f"{spec.env} has sticky actions: on {chance:.0%} of its frames it repeats the previous "
        f"action instead of the one that is stored. {advice}",
        stacklevel=3,
    )


def nondeterminism(spec: Spec, info: EnvInfo) -> str | None:
    """How an episode differs in a new engine and in one that was used before, if it does."""
    actions = _trial_actions(spec, info)
    first = _play_alone(spec, actions)
    with closing(GymEngine(spec)) as engine:
        list(_step_digests(engine, 1, actions[-_OTHER_EPISODE_STEPS:]))
        again = _step_digests(engine, 0, actions)
        pairs = enumerate(zip_longest(first, again, fillvalue=_Digests()))
        difference = next(((step, *pair) for step, pair in pairs if pair[0] != pair[1]), None)
    if not difference:
        return None
    step, one, other = difference
    where = f"at step {step}" if step else "in their first frame"
    if names := [k.name for k in info.observations if one.get(k.name) != other.get(k.name)]:
        where += f", in {', '.join(names)}"
    return (
        f"{spec.env} is not deterministic: two episodes with the same seed and actions differed "
        f"{where}. The dataset holds what really happened, but it can't be validated at depth "
        "replay or repaired, and resuming it may fail. To make it reproducible, have the "
        "environment draw only from `self.np_random`, and start afresh in `reset`."
    )


def _play_alone(spec: Spec, actions: Actions) -> list[_Digests]:
    with closing(GymEngine(spec)) as engine:
        return list(_step_digests(engine, 0, actions))


def _play_beside_another(spec: Spec, actions: Actions) -> Iterator[_Digests]:
    with closing(GymEngine(spec)) as engine:
        digests = _step_digests(engine, 0, actions)
        yield next(digests)
        with closing(GymEngine(spec)) as other:
            others = _step_digests(other, 1, actions[::-1])
            next(others)
            for digest in digests:
                yield digest
                next(others, None)


def _step_digests(engine: GymEngine, level_seed: int, actions: Actions) -> Iterator[_Digests]:
    columns = observation_columns_of(engine.info)

    def digests(frame: Frames) -> _Digests:
        arrays = {"frames": frame, **unpacked([engine.observed.kept], columns)}
        return {name: xxhash.xxh3_128_digest(values.tobytes()) for name, values in arrays.items()}

    yield digests(engine.reset(level_seed))
    for action in actions:
        frame, reward, ending = engine.step(action)
        yield digests(frame) | {"rewards": np.float32(reward).tobytes(), "outcome": ending}
        if ending:
            return


def time_limit(spec: Spec) -> int | None:
    """A number of steps that cuts none of the environment's episodes, if it has a limit."""
    with closing(GymEngine(spec)) as engine, engine.wrap_errors(RunError, _FAILED):
        if limits := _declared_limits(engine.env):
            return min(limits)
        successes, _, truncated = _trial_episode(engine, _LONGEST_TRIAL)
        longest = max(len(successes) if truncated else 0, _max_steps(engine.env))
    # Neither figure is sure to be a time limit, so they may only raise the usual one.
    return max(longest, USUAL_LENGTH_LIMIT) if longest else None


def reports_success(spec: Spec) -> bool | None:
    """Whether a trial episode's `info` speaks of success. None if it may yet, at a real ending."""
    with closing(GymEngine(spec)) as engine, engine.wrap_errors(RunError, _FAILED):
        successes, terminated, _ = _trial_episode(engine, min(spec.length_limit, TRIAL_STEPS))
    if any(success is not None for success in successes):
        return True
    return False if terminated else None


def _declared_limits(env: Env) -> list[int]:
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


def _trial_episode(engine: GymEngine, length: int) -> tuple[list[bool | None], bool, bool]:
    """Each random step's reported success, and the last one's `terminated` and `truncated`."""
    engine.env.reset(seed=0)
    successes = []
    for action in trial_actions(engine.info, length):
        _, _, terminated, truncated, info = engine.env.step(engine.decode(action))
        successes.append(reported_success(info))
        if terminated or truncated:
            break
    return successes, terminated, truncated
