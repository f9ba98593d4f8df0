"""Trial episodes of a user's policy, which show what the hash of its file can't.

Code may load a checkpoint that changes, or draw from generators that no episode seeds. And in an
environment that ignores its seed, a policy without randomness plays one episode over and over.
"""

import contextlib
import itertools
import random
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from dsbuild.engines.backends import backend
from dsbuild.format.episodes import PlayedEpisode
from dsbuild.format.frozen import FrozenSpec
from dsbuild.play.player import Player
from dsbuild.play.policies.interface import FunctionPolicy, Policy
from dsbuild.play.policies.loading import load_policy
from dsbuild.play.recorder import Recorder
from dsbuild.spec import Spec
from dsbuild.spec.environment import EnvInfo, Frames
from dsbuild.spec.episode import SPLITS, Split
from dsbuild.system.errors import RunError, UsageError
from dsbuild.system.global_generators import seeded_globally

_EPISODES, _STEPS = 3, 64
_COMPARED = ((8, _STEPS), (4, 1000))
"""Episodes of each split, and their steps. Short ones mostly differ already, and cost less."""
_FINGERPRINT_SIZE = 4
_TOLERANCE = 0.0003
"""Allows for another processor's rounding of continuous actions, as a fraction of their range."""
_TRIES = 3
"""A policy with rare randomness of its own may have hidden that when its fingerprint was taken."""
_USE_THE_EPISODES_GENERATOR = (
    "To make it reproducible, have a `dsbuild.Policy` draw only from the `episode.rng` that its "
    "`start` is given."
)


def try_policy(spec: Spec, label: str, info: EnvInfo) -> tuple[tuple[float, ...], str | None]:
    """A policy's fingerprint in a deterministic environment, and why it is not reproducible.

    The fingerprint is empty if the policy acts differently each time that it is loaded.
    """
    load = partial(load_policy, spec.policies[label], spec, info)
    policy = load()
    first, reseeded = (_play_trial(spec, label, policy, seed) for seed in (0, 1))
    if first.error and spec.policies[label].kind == "live":
        raise first.error  # Once it is mended, it would not be the policy that started the folder.
    del policy  # Two copies of a network may not fit into memory.
    is_stable = _match(first.fingerprint, _play_trial(spec, label, load(), 0).fingerprint)
    # A generator that ends in one state from both seeds has been seeded by the policy or the game,
    # and one that only the first trial used has served to load something.
    drawn = [name for name, draw in first.drawn.items() if reseeded.drawn.get(name, draw) != draw]
    problem = None
    if drawn:
        problem = f"draws from the global random generator of {' and '.join(drawn)}"
    elif not (is_stable and _match(first.fingerprint, reseeded.fingerprint)):
        problem = "chose other actions when it played the same episodes again"
    reason = problem and f"policy {label} {problem}. {_USE_THE_EPISODES_GENERATOR}"
    return first.fingerprint if is_stable else (), reason


def require_same_agent(frozen: FrozenSpec, label: str, policy: Policy[Any]) -> None:
    """Raises unless the policy acts as it did when the dataset was started."""
    if not (expected := frozen.provenance.policies[label].fingerprint):
        return
    for _ in range(_TRIES):
        trial = _play_trial(frozen.spec, label, policy, 0)
        if _match(expected, trial.fingerprint):
            return
    raise trial.error or UsageError(
        f"policy {label} chooses other actions in trial episodes than it did when this dataset "
        "was started, so its model, a checkpoint or a module that it loads has changed.\n"
        "Restore that to go on, or build in a new folder, from a copy that nothing overwrites."
    )


def try_environment(spec: Spec, info: EnvInfo) -> list[str]:
    """Raise or warn of what trial episodes show. Returns why a build would not be reproducible.

    An engine that is known to be deterministic needs no trial.
    """
    if spec.capabilities.is_deterministic:
        return []
    from dsbuild.engines.gym.trials import check_environment, nondeterminism

    check_environment(spec, info)
    require_held_out_splits(spec)
    problem = nondeterminism(spec, info)
    return [problem] if problem else []


def require_held_out_splits(spec: Spec) -> None:
    """Raises if a policy of the user's would fill several splits with copies of one episode."""
    if spec.capabilities.is_deterministic:
        return
    splits = [split for split in SPLITS if spec.total_episodes(split)][:2]
    own = {label: named for label, named in spec.policies.items() if named.kind != "builtin"}
    for label, named in own.items():
        policy = load_policy(named, spec, backend(spec).describe(spec))
        trials = (_repeats(spec, splits, label, policy, *size) for size in _COMPARED)
        if len(splits) == 2 and all(trials):
            raise UsageError(
                f"{splits[1]} would be a copy of {splits[0]}: {spec.env} ignores its seed, and "
                f"policy {label} played the same episode in every trial.\n"
                "Add noise, like `--epsilon 0.1` or more, or have the policy sample its actions "
                "from `episode.rng`, or have the environment's `reset` use its seed."
            )


def _repeats(
    spec: Spec, splits: Sequence[Split], label: str, policy: Policy[Any], episodes: int, steps: int
) -> bool:
    """Whether the first episodes of these splits are all the same, for so many steps."""
    variant = _unfiltered(spec, max_episode_length=min(steps, spec.length_limit))
    with contextlib.suppress(RunError), Recorder(variant) as recorder:
        alone = FunctionPolicy(1, policy.start, policy.act)  # Making more copies takes longer.
        players = (Player(recorder, split, label, alone) for split in splits)
        digests = (_digest(one) for player in players for one in player.play(range(episodes)))
        return all(one == other for one, other in itertools.pairwise(digests))
    return False


class _PolicyTrial(NamedTuple):
    fingerprint: tuple[float, ...]
    drawn: dict[str, float]
    """The next number of each global generator that was used."""
    error: RunError | None
    """What ended its last round, where it played by itself if its actions are discrete."""


def _play_trial(spec: Spec, label: str, policy: Policy[Any], seed: int) -> _PolicyTrial:
    """The policy's choices where it plays, and where random actions lead, which vary more.

    Its errors only end a trial, since the build reports those that really occur.
    """
    variant = _unfiltered(spec, max_episode_length=min(_STEPS, spec.length_limit), seed=0)
    split = next(split for split in SPLITS if spec.levels(split))
    chosen: list[NDArray[np.float64]] = []

    def act(frames: Frames, states: Sequence[Any]) -> ArrayLike:
        actions = np.asarray(policy.act(frames, states))
        chosen.append(actions.astype(np.float64).ravel())
        return actions

    watched, error = FunctionPolicy(1, policy.start, act), None
    with seeded_globally(seed) as drawn, Recorder(variant, with_frames=False) as recorder:
        info = recorder.info
        # If continuous actions were played, their rounding would grow from step to step.
        for epsilon in (1.0,) if info.continuous else (1.0, 0.0):
            try:
                player = Player(recorder, split, label, watched, epsilon=epsilon)
                list(player.play(range(_EPISODES)))
                error = None
            except RunError as failure:
                error = failure
    choices = np.nan_to_num(np.concatenate([[], *chosen]), posinf=0, neginf=0)
    if info.continuous:
        spans = np.subtract(info.action_high, info.action_low)
        choices /= np.resize(np.where(spans, spans, 1), len(choices))
    return _PolicyTrial(_fingerprint(choices), drawn, error)


def _fingerprint(choices: NDArray[np.float64]) -> tuple[float, ...]:
    """A few weighted sums. Unlike a hash, they change little where the choices change little."""
    draw = random.Random(0).random
    weights = [[2 * draw() - 1 for _ in choices] for _ in range(_FINGERPRINT_SIZE)]
    sums = np.array(weights) @ (1 + choices) / np.sqrt(len(choices) or 1)
    return tuple(sums.round(4).tolist())


def _match(one: Sequence[float], other: Sequence[float]) -> bool:
    return len(one) == len(other) and np.allclose(one, other, rtol=0, atol=_TOLERANCE)


def _unfiltered(spec: Spec, **changes: Any) -> Spec:
    filters = {"min_episode_length": 1, "keep_outcome": (), "split_by": "seed"}
    return spec.model_copy(update=filters | changes)


def _digest(episode: PlayedEpisode) -> bytes:
    hasher = xxhash.xxh3_128(episode.actions.tobytes() + episode.rewards.tobytes())
    for step in range(episode.length + 1):
        for values in episode.frames.read(step, step + 1).values():
            hasher.update(values.tobytes())
    return hasher.digest()
