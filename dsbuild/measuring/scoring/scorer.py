"""Scoring from start to end: a model's functions get each case, and the metrics measure it."""

import functools
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from dsbuild.measuring.cases.case import RECORDED, StoredCases, is_exported, stored_cases
from dsbuild.measuring.cases.choosing import NUMBERS, Chooser, NoCasesError, Place, Settings
from dsbuild.measuring.cases.truth import ChosenCases
from dsbuild.measuring.scoring import rollouts
from dsbuild.measuring.scoring.absence import absent_of
from dsbuild.measuring.scoring.inputs import inputs_of
from dsbuild.measuring.scoring.latents import Inferred, measure_latent_actions
from dsbuild.measuring.scoring.metrics import (
    COPY,
    METRICS,
    MODEL,
    RECONSTRUCTION,
    Metric,
    values_of,
)
from dsbuild.measuring.scoring.model import Model, metric_key
from dsbuild.measuring.scoring.planning import measure_planning
from dsbuild.measuring.scoring.realism import Realism, user_metric
from dsbuild.measuring.scoring.results import Measured, result_of
from dsbuild.measuring.scoring.scores import Scores
from dsbuild.measuring.scoring.values import RESERVED
from dsbuild.reading.chunks import Chunks
from dsbuild.reading.dataset import Dataset, Location, selections_of
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.spec.episode import SPLITS
from dsbuild.system.arguments import known, whole_number
from dsbuild.system.errors import UsageError
from dsbuild.system.files import local_path

_MAX_BATCH_SIZE = 4096


def score(
    predict: Callable[[Any, Any], Any] | None,
    path: Location | Dataset | Chunks,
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
    parts = {"predict": predict, "reconstruct": reconstruct, "infer_actions": infer_actions}
    if all(part is None for part in parts.values()):
        raise UsageError("there is nothing to score; give predict, reconstruct or infer_actions")
    functions = {name: f for name, f in (parts | {"features": features}).items() if f is not None}
    functions |= {metric_key(name): function for name, function in (metrics or {}).items()}
    model = Model(functions, whole_number("batch_size", batch_size, 1, _MAX_BATCH_SIZE))
    own = [user_metric(_unused(name)) for name in metrics or {}]

    games: dict[str, Measured] = {}
    left_out: dict[str, NoCasesError] = {}
    if not isinstance(path, Dataset | Chunks) and is_exported(path):
        for name, stored in stored_cases(local_path(path)).items():
            stored.narrow(split=split, **numbers)
            games[name] = measured = _measure(model, stored, own)
            measured.absent = absent_of(measured, model, plan, is_exported=True)
    else:
        selection = _selection_of(path, split)
        for number, source in enumerate(selection.sources):
            name = selection.names[number]
            name = f"{name} ({number})" if selection.names.count(name) > 1 else name
            try:
                chooser = Chooser(source, selection.indices(number), settings)
            except NoCasesError as error:
                left_out[name] = error
                continue
            games[name] = measured = _measure(model, ChosenCases(chooser), own, None, chooser, plan)
            measured.absent = absent_of(measured, model, plan)
    if not games:
        raise UsageError("\n".join(map(str, left_out.values())))
    scores = Scores(result_of(games, [f"{name} is left out: {e}" for name, e in left_out.items()]))
    for text in scores.warnings:  # A program that only logs the figures never prints the table.
        warnings.warn(text, stacklevel=1)
    return scores


def score_files(cases: Path, predictions: Path) -> Scores:
    games, model = {}, Model({}, batch_size=1)
    for name, stored in stored_cases(cases).items():
        games[name] = measured = _measure(model, stored, [], predictions / name)
        measured.absent = absent_of(measured, model)
    return Scores(result_of(games))


def _measure(
    model: Model,
    cases: ChosenCases | StoredCases,
    own: list[Metric],
    files: Path | None = None,
    chooser: Chooser | None = None,
    plan: bool = False,
) -> Measured:
    """Take each case through the model's functions, and add up what the metrics make of that."""
    description, realism, places = cases.description, Realism(model, own), []
    measured = Measured(description, METRICS | {metric.name: metric for metric in own})
    predicted = functools.partial(rollouts.read_from, files) if files else rollouts.predicted

    stream: rollouts.Stream = ((case, {}) for case in cases.recorded())
    if model.has("infer_actions"):
        stream = rollouts.inferred(model, stream, description, cases.clips())
    if model.has("reconstruct"):
        stream = rollouts.reconstructed(model, stream, description.horizon)
    if model.has("predict") or files:
        stream = predicted(model, stream, description.horizon)
    inferred, given = [], {}
    for case, outputs in stream:
        inputs = inputs_of(case, outputs, description)
        places.append((case.name, case.episode, case.step))
        values = [value for prefix in inputs for value in values_of(inputs[prefix], prefix)]
        measured.add("recorded", *places[-1], values)
        realism.add(inputs)
        if plan and (actions := outputs.get("actions", case.actions)) is not None:
            given[Place(case.episode, case.step)] = actions[RECORDED]
        if "actions" in outputs:
            inferred.append(Inferred.of(case, outputs["actions"][RECORDED]))
        reconstructed = inputs.get(RECONSTRUCTION, {}).get("predicted")
        shown = {} if reconstructed is None else {"reconstructed": reconstructed}
        measured.samples.add(case, inputs[MODEL] | shown, description)
    for place, values in zip(places, realism.values(), strict=False):
        measured.add("recorded", *place, values)
    to_latent = measure_latent_actions(model, inferred, chooser, measured) if inferred else None
    if plan and chooser and model.has("predict"):
        measure_planning(model, chooser, given, measured, to_latent)

    if "branch_accuracy" in description.absent:  # Branches from before a failure don't count.
        measured.discard("branch_accuracy")
        measured.samples.branches = []

    # A case for a reward or an ending has no future to infer actions from.
    if model.returned - {"frames"} and not model.has("infer_actions"):
        stream = ((case, {}) for case in cases.events())
        for case, outputs in predicted(model, stream, description.horizon):
            values = list(values_of(inputs_of(case, outputs, description)[MODEL]))
            measured.add("event", case.name, case.episode, case.step, values)
    return measured


def _unused(name: str) -> str:
    """The name of a user's metric, if it can be an attribute of `Scores`."""
    if not (isinstance(name, str) and name.isidentifier()):
        raise UsageError(f"a metric's name should be a Python name, like 'lpips', not {name!r}")
    if name in METRICS or name in RESERVED or name.startswith((COPY, "_")):
        raise UsageError(f"scores already use a name like {name!r}; give that metric another")
    return name


def _selection_of(given: Location | Dataset | Chunks, split: str | None) -> Mixture:
    if not isinstance(given, Chunks):
        given = (given if isinstance(given, Dataset) else Dataset([given]))[split or "test"]
    [(own, selection)] = selections_of(given).items()
    if split not in (None, own):
        raise UsageError(f"these episodes are of the {own} split, so leave out split={split!r}")
    return selection
