"""`evaluate`: how well a policy plays, and how much worse on levels that it has not seen."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from dsbuild.locations.cautions import warn_of_cuts
from dsbuild.measuring.evaluating.evaluation import Evaluation, PlayedTrial
from dsbuild.measuring.evaluating.trials import (
    SETTINGS,
    Like,
    Trial,
    plan_trials,
    splits_to_play,
    warn_of_new_levels,
)
from dsbuild.play.evaluation import play_splits
from dsbuild.play.policies.given import as_policy, name_of
from dsbuild.play.policies.interface import Policy
from dsbuild.spec.environment import Frames
from dsbuild.system.arguments import whole_number
from dsbuild.system.errors import UsageError, suggest
from dsbuild.system.progress import OnProgress, ignore

EPISODES = 500


def evaluate(
    policy: str | os.PathLike[str] | Policy[Any] | Callable[[Frames], Any],
    *,
    like: Like = None,
    split: str | Sequence[str] | None = None,
    levels: str | Iterable[int | str] | None = None,
    episodes: int = EPISODES,
    **settings: Any,
) -> Evaluation:
    """The results of a policy's play, in this process. Nothing is stored.

    `policy` is a name, a `Policy`, or a function from uint8 `(N, H, W, 3)` frames to N actions.
    `like` is a dataset, a recipe or a spec, which gives the games, their settings and each split's
    levels. `episodes` are played in each game and each `split`, by default `test`, or else on
    `levels`. `settings` override `like`: `env`, `engine`, `distribution_mode`, `env_options`,
    `epsilon`, `seed`, `max_episode_length` and `n_envs`. Unless you give that limit, episodes are
    played to the game's own, wherever those of `like` were cut.
    """
    for key in settings.keys() - SETTINGS:
        raise UsageError(f"evaluate() has no argument {key!r}; {suggest(key, SETTINGS)}")
    splits = [split] if isinstance(split, str) else list(split or [])
    if levels is not None and len(splits) > 1:
        example = '`like={"levels_train": "0-199", "levels_test": "250-"}`'
        raise UsageError(f"`levels` serves one split; name those of several in a spec: {example}")
    levels = list(levels) if isinstance(levels, Iterator) else levels  # Each game reads them.
    to_play = splits_to_play(splits, [] if levels is None else [levels])
    episodes = whole_number("episodes", episodes, 1)
    settings = {key: value for key, value in settings.items() if value is not None}
    if isinstance(policy, str | os.PathLike):
        name = os.fspath(policy)
        return play_trials(name, plan_trials(like, settings | {"policy": name}, to_play, episodes))
    name = name_of(policy)
    stand_in = {"name": "random", "label": name[:200]}  # A spec can only name a policy.
    trials = plan_trials(like, settings | {"policy": stand_in}, to_play, episodes)
    return play_trials(name, trials, as_policy(policy, trials[0].spec.n_envs))


def play_trials(
    name: str,
    trials: Sequence[Trial],
    policy: Policy[Any] | None = None,
    jobs: int = 1,
    on_progress: OnProgress = ignore,
) -> Evaluation:
    splits = [(trial.spec, trial.split) for trial in trials]
    played = []
    for trial, results in zip(trials, play_splits(splits, policy, jobs, on_progress), strict=True):
        warn_of_new_levels(trial, [result.level_seed for result in results])
        played.append(PlayedTrial.of(trial, results))
    result, specs = Evaluation(name, played), {trial.spec.env: trial.spec for trial in trials}
    warn_of_cuts((spec, Counter(result[game].outcomes.tolist())) for game, spec in specs.items())
    return result
