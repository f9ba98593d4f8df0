"""Scoring from start to end: a model's functions get each case, and the metrics measure it."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dsbuild.measuring.cases.case import RECORDED, StoredCases, is_exported, stored_cases
from dsbuild.measuring.cases.choosing import NUMBERS, Chooser, NoCasesError, Settings
from dsbuild.measuring.cases.truth import ChosenCases
from dsbuild.measuring.scoring import rollouts
from dsbuild.measuring.scoring.absence import absent_of
from dsbuild.measuring.scoring.inputs import inputs_of
from dsbuild.measuring.scoring.latents import Inferred, measure_latent_actions
from dsbuild.measuring.scoring.metrics import METRICS, MODEL, values_of
from dsbuild.measuring.scoring.model import Model
from dsbuild.measuring.scoring.planning import measure_planning
from dsbuild.measuring.scoring.realism import Realism
from dsbuild.measuring.scoring.results import Measured, result_of
from dsbuild.measuring.scoring.scores import Scores
from dsbuild.measuring.scoring.values import Row
from dsbuild.reading.chunks import Chunks
from dsbuild.reading.dataset import Dataset, Location, selections_of
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.spec.episode import SPLITS
from dsbuild.system.arguments import known, whole_number
from dsbuild.system.errors import UsageError
from dsbuild.system.files import local_path

_MAX_BATCH_SIZE = 4096
_NO_GAME = "planning plays the game, which exported cases don't hold; pass the dataset"


def score(
    predict: Callable[[Any, Any], Any] | None,
    path: Location | Sequence[Location] | Dataset | Chunks,
    *,
    reconstruct: Callable[[Any], Any] | None = None,
    infer_actions: Callable[[Any], Any] | None = None,
    metrics: Mapping[str, Callable[[Any, Any], Any]] | None = None,
    features: Callable[[Any], Any] | None = None,
    plan: bool = False,
    split: str | None = None,
    count: int | None = None,
    context: int | None = None,
    horizon: int | None = None,
    futures: int | None = None,
    batch_size: int = 32,
    seed: int | None = None,
    allow_import: Iterable[str] = (),
) -> Scores:
    """Score a world model against what the game did, and what it would have done.

    `predict(frames, actions)` gets uint8 `(B, context, H, W, 3)` and `(B, context - 1 + horizon)`,
    where action i is taken from frame i. It returns `(B, horizon, H, W, 3)`, as uint8 or as floats
    from 0 to 1, or a dict with those `frames` and with `rewards` and `terminated`, `(B, horizon)`.

    `reconstruct` and `infer_actions` get uint8 clips of L = context + horizon frames. The first
    returns the same shape. The second returns `(B, L - 1)` codes or `(B, L - 1, D)` vectors, which
    `predict` then gets as its actions. Each of `metrics` takes a predicted and a true future, both
    uint8, to `(B, horizon)`, and `features` takes futures to `(B, D)` or `(B, horizon, D)`.
    With `plan`, a planner also uses `predict` to reach goals, in 96 more predictions for a case.

    `path` is a dataset, whose `split` is `test` by default, or a split or a selection. By default,
    each game gives 200 cases, with a context and a horizon of 16 and with 4 `futures`, from seed 0.
    It may also be a folder of exported cases. `futures=0` asks for only the recorded future.
    """
    given = {"count": count, "seed": seed, "futures": futures}
    given |= {"context": context, "horizon": horizon}
    numbers = {name: NUMBERS[name].checked(name, n) for name, n in given.items() if n is not None}
    settings = Settings(**numbers, allow_import=list(allow_import))
    known("split", split, SPLITS)
    functions = {"predict": predict, "reconstruct": reconstruct, "infer_actions": infer_actions}
    if all(function is None for function in functions.values()):
        raise UsageError("there is nothing to score; give predict, reconstruct or infer_actions")
    batch_size = whole_number("batch_size", batch_size, 1, _MAX_BATCH_SIZE)
    model = Model(functions | {"features": features}, metrics or {}, batch_size)

    games: Mapping[str, StoredCases | Chooser]
    if isinstance(path, str | os.PathLike) and is_exported(path):
        games, left_out = stored_cases(local_path(path)), list[str]()
        for stored in games.values():
            stored.narrow(split=split, **numbers)
    else:
        games, left_out = _choosers(_selection_of(path, split), settings)
    measured = {name: _measure(model, game, len(games), plan) for name, game in games.items()}
    scores = Scores(result_of(measured, left_out))
    for text in scores.warnings:  # A program that only logs the figures never prints the table.
        warnings.warn(text, stacklevel=1)
    return scores


def score_files(cases: Path, predictions: Path) -> Scores:
    model, games = Model({}, {}, batch_size=1), stored_cases(cases)
    measured = {
        name: _measure(model, game, len(games), files=predictions / name)
        for name, game in games.items()
    }
    return Scores(result_of(measured))


def _measure(
    model: Model,
    game: Chooser | StoredCases,
    games: int,
    plan: bool = False,
    files: Path | None = None,
) -> Measured:
    """Take each case of one of the `games` through the model's functions, and measure that."""
    chooser = game if isinstance(game, Chooser) else None
    cases = ChosenCases(game) if isinstance(game, Chooser) else game
    description, realism = cases.description, Realism(model)
    measured = Measured(description, METRICS | realism.metrics)
    inferred, given_actions = [], {}
    for case, outputs in rollouts.outputs_of(model, cases, files):
        inputs = inputs_of(case, outputs, description)
        for prefix, own in inputs.items():
            measured.add(Row.of(case), values_of(own, prefix))
        measured.samples.add(case, inputs[MODEL], description)
        realism.add(inputs)
        if "actions" in outputs:
            inferred.append(Inferred.of(case, outputs["actions"][RECORDED]))
        if plan and (actions := outputs.get("actions", case.actions)) is not None:
            given_actions[Row.of(case)] = actions[RECORDED]
    measured.samples.trim(games)
    if "branch_accuracy" in description.absent:  # Branches from before a failure don't count.
        measured.discard("branch_accuracy")
        measured.samples.branches = []

    # A case for a reward or an ending has no future to infer actions from.
    if model.returned - {"frames"} and not inferred:
        stream: rollouts.Stream = ((case, {}) for case in cases.events())
        for case, outputs in rollouts.predicted(model, stream, description.horizon, files):
            measured.add(Row.of(case), values_of(inputs_of(case, outputs, description)[MODEL]))

    realism.finish(measured)
    to_latent = measure_latent_actions(model, inferred, chooser, measured) if inferred else None
    if plan and model.has("predict"):
        if chooser:
            measure_planning(model, chooser, given_actions, measured, to_latent)
        else:
            measured.missing["reached"] = _NO_GAME
    measured.absent = absent_of(measured, model, plan)
    return measured


def _choosers(selection: Mixture, settings: Settings) -> tuple[dict[str, Chooser], list[str]]:
    """A chooser for each game that has a case, and a warning for each of the others."""
    choosers, errors = {}, {}
    for number, (name, source) in enumerate(zip(selection.names, selection.sources, strict=True)):
        title = f"{name} ({number})" if selection.names.count(name) > 1 else name
        try:
            choosers[title] = Chooser(source, selection.indices(number), settings)
        except NoCasesError as error:
            errors[title] = str(error)
    if not choosers:
        raise UsageError("\n".join(errors.values()))
    return choosers, [f"{title} is left out: {error}" for title, error in errors.items()]


def _selection_of(
    given: Location | Sequence[Location] | Dataset | Chunks, split: str | None
) -> Mixture:
    if not isinstance(given, Chunks):
        given = (given if isinstance(given, Dataset) else Dataset(given))[split or "test"]
    [(own, selection)] = selections_of(given).items()
    if split not in (None, own):
        raise UsageError(f"these episodes are of the {own} split, so leave out split={split!r}")
    return selection
