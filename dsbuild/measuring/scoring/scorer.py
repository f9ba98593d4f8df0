"""Scoring from start to end: for a function and a dataset, or for folders of files."""

import functools
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from dsbuild.measuring.cases.case import Case
from dsbuild.measuring.cases.choosing import NUMBERS, Chooser, NoCasesError, Settings
from dsbuild.measuring.cases.files import StoredCases, stored_cases
from dsbuild.measuring.cases.truth import ChosenCases
from dsbuild.measuring.scoring.inputs import inputs_of
from dsbuild.measuring.scoring.metrics import values_of
from dsbuild.measuring.scoring.predictions import Predictor, from_files, from_function
from dsbuild.measuring.scoring.results import Measured, result_of
from dsbuild.measuring.scoring.samples import Samples
from dsbuild.measuring.scoring.scores import Scores
from dsbuild.measuring.scoring.tally import CaseTally
from dsbuild.reading.chunks import Chunks
from dsbuild.reading.dataset import Dataset, Location
from dsbuild.reading.selections import selections_of
from dsbuild.spec.episode import SPLITS
from dsbuild.system.arguments import known, whole_number
from dsbuild.system.errors import UsageError

_MAX_BATCH_SIZE = 4096


def score(
    predict: Callable[[Any, Any], Any],
    path: Location | Dataset | Chunks,
    *,
    split: str | None = None,
    count: int = Settings.count,
    context: int = Settings.context,
    horizon: int = Settings.horizon,
    futures: int = Settings.futures,
    batch_size: int = 32,
    seed: int = 0,
    allow_import: Iterable[str] = (),
) -> Scores:
    """Score a world model against what the game did, and what it would have done.

    `predict(frames, actions)` gets uint8 `(B, context, H, W, 3)` and `(B, context - 1 + horizon)`,
    where action i is taken from frame i. It returns `(B, horizon, H, W, 3)`, as uint8 or as floats
    from 0 to 1, or a dict with those `frames` and with `rewards` and `terminated`, `(B, horizon)`.

    `path` is a dataset, whose `split` is `test` by default, or a split or a selection. Each game of
    a collection gives `count` cases, and a case has `futures` branches.
    """
    given = {"count": count, "seed": seed, "futures": futures}
    given |= {"context": context, "horizon": horizon}
    numbers = {name: NUMBERS[name].checked(name, value) for name, value in given.items()}
    allowed = [allow_import] if isinstance(allow_import, str) else [*allow_import]
    settings = Settings(**numbers, allow_import=allowed)
    batch_size = whole_number("batch_size", batch_size, 1, _MAX_BATCH_SIZE)
    predictor = functools.partial(from_function, predict, batch_size)

    chunks = _split_of(path, split)
    games: dict[str, Measured] = {}
    left_out = []
    [selection] = selections_of(chunks).values()
    for number, source in enumerate(selection.sources):
        name = chunks.dataset_names[number]
        name = f"{name} ({number})" if chunks.dataset_names.count(name) > 1 else name
        try:
            chooser = Chooser(source, selection.indices(number), settings)
        except NoCasesError as error:
            left_out.append((name, error))
        else:
            games[name] = _measure(predictor, ChosenCases(chooser))
    if not games:
        raise UsageError("\n".join(str(error) for _, error in left_out))
    scores = Scores(result_of(games, [f"{name} is left out: {error}" for name, error in left_out]))
    for text in scores.warnings:  # A program that only logs the figures never prints the table.
        warnings.warn(text, stacklevel=1)
    return scores


def score_files(cases: Path, predictions: Path) -> Scores:
    games = {
        name: _measure(functools.partial(from_files, predictions / name), stored)
        for name, stored in stored_cases(cases).items()
    }
    return Scores(result_of(games))


def _measure(predictor: Predictor, cases: ChosenCases | StoredCases) -> Measured:
    """Have the model predict each case, and add up what the metrics make of that."""
    description, tally, samples, returned = cases.description, CaseTally(), Samples(), set[str]()

    def add(some: Iterable[Case]) -> None:
        for case, prediction in predictor(some, description.horizon):
            model, copying = inputs_of(case, prediction, description)
            tally.add(case.episode, values_of(model, copying))
            samples.add(case, model, description)
            returned.update(prediction)

    add(cases.recorded())
    episodes = len(tally.episodes)
    samples.trim()
    if returned != {"frames"}:
        add(cases.events())
    if "branch_accuracy" in description.absent:  # Branches from before a failure don't count.
        tally.sums.pop("branch_accuracy", None)
        samples.branches = []
    return Measured(description, tally, samples, returned, episodes)


def _split_of(given: Location | Dataset | Chunks, split: str | None) -> Chunks:
    known("split", split, SPLITS)
    if not isinstance(given, Chunks):
        return (given if isinstance(given, Dataset) else Dataset([given]))[split or "test"]
    [own] = selections_of(given)
    if split not in (None, own):
        raise UsageError(f"these episodes are of the {own} split, so leave out split={split!r}")
    return given
