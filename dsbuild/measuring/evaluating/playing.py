"""`evaluate`: how well a policy plays, and how much worse on levels that it has not seen.

The games, settings and levels of a dataset, a recipe or flags become a trial for each game and
split, which is played as a build would play it.
"""

import os
import shlex
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.building.requests import read_games
from dsbuild.engines.backends import reports_success, with_time_limit
from dsbuild.locations.advice import required_flags, warn_of_cuts
from dsbuild.measuring.evaluating.evaluation import Evaluation, PlayedTrial
from dsbuild.play.evaluation import play_splits
from dsbuild.play.policies.interface import Policy
from dsbuild.reading.dataset import Dataset, selections_of
from dsbuild.reading.sources.source import Source
from dsbuild.spec import Spec, games
from dsbuild.spec.environment import Frames
from dsbuild.spec.episode import NO_LEVEL, SPLITS, Split
from dsbuild.spec.model import USUAL_LENGTH_LIMIT
from dsbuild.spec.recipe import given_fields, overridden, read_recipe
from dsbuild.system.arguments import known, whole_number
from dsbuild.system.errors import UsageError, counted, printable, suggest
from dsbuild.system.progress import OnProgress, ignore

EPISODES = 500
Like: TypeAlias = str | os.PathLike[str] | Dataset | Spec | Mapping[str, Any] | None
_Game: TypeAlias = tuple[Mapping[str, Any], Mapping[Split, Source]]
"""A game's fields of a spec, and its splits if a dataset has them."""
_ToPlay: TypeAlias = Mapping[str, tuple[Split, object]]
"""Splits by the names to report, each with the levels to play instead of its own, or None."""

SETTINGS = (
    *("env", "engine", "distribution_mode", "env_options"),
    *("epsilon", "seed", "max_episode_length", "n_envs"),
)
"""The spec fields that an evaluation takes."""
_LEVELS = ("num_levels_train", *(f"levels_{split}" for split in SPLITS), "split_by")
_TAKEN = ("engine", "distribution_mode", "env_options", "observations", "seed")


@dataclass(frozen=True)
class Trial:
    """The episodes that a build of `spec` would store in `split`, under a name to report."""

    name: str
    spec: Spec
    split: Split
    source: Source | None
    """The split that the levels were taken from."""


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
    trials = plan_trials(like, settings | {"policy": [policy]}, to_play, episodes)
    [label] = trials[0].spec.policies
    name = os.fspath(policy) if isinstance(policy, str | os.PathLike) else label
    return play_trials(name, trials)


def play_trials(
    name: str, trials: Sequence[Trial], jobs: int = 1, on_progress: OnProgress = ignore
) -> Evaluation:
    splits = [(trial.spec, trial.split) for trial in trials]
    played = []
    for trial, results in zip(trials, play_splits(splits, jobs, on_progress), strict=True):
        seeds, returns, lengths, outcomes, plays = map(np.array, zip(*results, strict=True))
        _warn_of_new_levels(trial, seeds)
        spec, levels = trial.spec, trial.spec.levels(trial.split)
        columns = seeds, returns, lengths, outcomes
        reports = bool(reports_success(spec))
        played.append(PlayedTrial(spec, trial.name, levels, *columns, len(set(plays)), reports))
    result, specs = Evaluation(name, played), {trial.spec.env: trial.spec for trial in trials}
    warn_of_cuts((spec, Counter(result[game].outcomes.tolist())) for game, spec in specs.items())
    return result


def splits_to_play(splits: Sequence[str], levels: Sequence[object]) -> _ToPlay:
    """Each split with its levels, in the order train, val, test. Either list may be empty."""
    known("split", splits, SPLITS)
    if splits and levels and len(splits) != len(levels):
        asked = f"{counted(len(splits), 'split')} and {counted(len(levels), 'set')} of levels"
        raise UsageError(f"got {asked}; give one set for each split")
    if levels and not splits:
        texts = (Spec.parse(_only("test", given, 1)).levels_test for given in levels)
        to_play: _ToPlay = {str(text): ("test", text) for text in texts}
    else:
        given = dict(zip(splits or ["test"], levels or [None] * 3, strict=False))
        to_play = {split: (split, given[split]) for split in SPLITS if split in given}
    if len(to_play) < max(len(splits), len(levels)):
        raise UsageError("a split, or a set of levels, is given twice")
    return to_play


def plan_trials(
    like: Like, settings: Mapping[str, Any], to_play: _ToPlay, episodes: int
) -> list[Trial]:
    """A trial for each game and split. `settings` has the policy, and overrides `like`."""
    trials = []
    for fields, sources in _games(like, settings):
        taken = {key: value for key, value in fields.items() if key in (*_TAKEN, *_LEVELS)}
        own = overridden(taken, settings) | {"env": fields.get("env", Spec().env)}
        # An environment without a limit gets at least as long as it had in `like`.
        had = Spec.parse({"max_episode_length": fields.get("max_episode_length")}).length_limit
        cut_at = max(had, USUAL_LENGTH_LIMIT)
        for name, (split, levels) in to_play.items():
            source = sources.get(split) if levels is None else None
            if source is not None:
                levels = _stored_levels(source, episodes)
            sizes = _only(split, levels, episodes)
            kept = {k: v for k, v in own.items() if levels is None or k not in _LEVELS}
            spec = with_time_limit(Spec.parse(kept | sizes), otherwise=cut_at)
            trials.append(Trial(name, spec, split, source))
    return trials


def _warn_of_new_levels(trial: Trial, played: NDArray[np.int64]) -> None:
    """Warns if levels that count as the dataset's train levels are in none of its episodes."""
    if trial.source is not None and trial.split == "train":
        distinct = np.unique(played)
        if new := len(np.setdiff1d(distinct, trial.source.labels["level_seed"])):
            warnings.warn(
                f"{new:,} of the {len(distinct):,} train levels that were played in "
                f"{trial.spec.env} are in no episode of the dataset",
                stacklevel=1,
            )


def _only(split: Split, levels: object, episodes: int) -> dict[str, Any]:
    """The fields of a spec that has only this split."""
    totals = {f"total_episodes_{s}": episodes if s == split else 0 for s in SPLITS}
    return totals if levels is None else {**totals, f"levels_{split}": levels}


def _stored_levels(source: Source, episodes: int) -> list[int] | None:
    """The first levels of a split's episodes, unless the spec is what says which are its levels.

    Of the billion levels that train has by default, a model has seen only those that are stored.
    """
    manifest, split = source.manifest, source.split
    is_named = manifest.spec.levels_train or manifest.spec.num_levels_train
    if not manifest.provenance.is_listed and (split != "train" or is_named):
        return None
    levels = source.labels["level_seed"]
    if not (stored := levels[levels != NO_LEVEL].tolist()):
        raise UsageError(f"the dataset has no {split} episode to take levels from; name the levels")
    return list(dict.fromkeys(stored))[:episodes]


def _games(like: Like, settings: Mapping[str, Any]) -> Iterator[_Game]:
    if isinstance(like, str | os.PathLike) and str(like).lower().endswith(".toml"):
        return _in_recipe(overridden(read_recipe(like).fields, settings))
    if isinstance(like, str | os.PathLike | Dataset):
        return _in_dataset(like, settings.get("env"))
    return _in_recipe(overridden(given_fields(like), settings))


def _in_recipe(fields: Mapping[str, Any]) -> Iterator[_Game]:
    env = fields.get("env", Spec().env)
    mode = str(fields.get("distribution_mode", "")).strip().lower()
    every = [game for game, modes in games.MODES.items() if mode in modes] or list(games.MODES)
    for game in (read_games(env) or every) if games.is_list(env) else [env]:
        own = fields.get("games", {}).get(str(game).strip().lower(), {})
        yield overridden(fields, own) | {"env": game}, {}


def _in_dataset(like: str | os.PathLike[str] | Dataset, env: Any) -> Iterator[_Game]:
    datasets: dict[str, dict[Split, Source]] = {}
    for split, selection in selections_of(like).items():
        if len({str(source.member.location) for source in selection.sources}) > 1:
            raise UsageError("like takes one dataset or one collection, and not a mixture")
        for source in selection.sources:
            datasets.setdefault(source.spec.env, {})[split] = source
    if games.is_list(env):
        named = read_games(env)
    else:
        named = [] if env is None else [Spec.parse({"env": env}).env]
    for game in named or datasets:
        if game not in datasets:
            raise UsageError(f"the dataset has no {game}; {suggest(game, datasets)}")
        spec = datasets[game]["train"].spec
        if spec.game and not spec.capabilities.can("play"):  # Only its episodes don't replay.
            spec = spec.model_copy(update={"engine": None})
        spec.capabilities.require("play", "evaluating a policy")
        if not named and (flags := required_flags(spec, [])):
            raise UsageError(
                "the dataset's environment would run code, and dsbuild runs only code that you "
                f"name yourself.\nIf you trust it, add `{printable(shlex.join(flags))}`."
            )
        if redrawn := [key for key in ("render_size", "antialias", "resize") if getattr(spec, key)]:
            warnings.warn(
                f"the dataset's frames have {' and '.join(redrawn)}, but a policy sees the "
                "environment's own",
                stacklevel=1,
            )
        yield dict(spec), datasets[game]
