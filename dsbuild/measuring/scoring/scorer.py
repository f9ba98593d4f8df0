"""Scoring from start to end: a function or files predict each case, and the metrics measure it."""

import collections
import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays
from dsbuild.measuring.cases.case import Case, StoredCases, read_arrays, stored_cases
from dsbuild.measuring.cases.choosing import NUMBERS, Chooser, NoCasesError, Settings
from dsbuild.measuring.cases.truth import ChosenCases
from dsbuild.measuring.scoring.metrics import inputs_of, values_of
from dsbuild.measuring.scoring.results import CaseTally, Measured, result_of
from dsbuild.measuring.scoring.samples import Samples
from dsbuild.measuring.scoring.scores import Scores
from dsbuild.reading.chunks import Chunks
from dsbuild.reading.dataset import Dataset, Location, selections_of
from dsbuild.reading.sources.mixture import Mixture
from dsbuild.spec.episode import SPLITS
from dsbuild.system.arguments import known, whole_number
from dsbuild.system.arrays import as_numpy
from dsbuild.system.errors import MissingFileError, UsageError

_MAX_BATCH_SIZE = 4096
Predictor: TypeAlias = Callable[[Iterable[Case], int], Iterator[tuple[Case, Arrays]]]
"""Given cases and their horizon, it yields each with `frames`, and maybe `rewards` and
`terminated`, which have a row for each of the case's rollouts."""

_KEYS = ("frames", "rewards", "terminated")
_ROUNDING = 0.01  # how far a sum in half precision may stray outside 0 to 1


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
    settings = Settings(**numbers, allow_import=list(allow_import))
    batch_size = whole_number("batch_size", batch_size, 1, _MAX_BATCH_SIZE)
    predictor = functools.partial(_from_function, predict, batch_size)

    selection = _selection_of(path, split)
    games: dict[str, Measured] = {}
    left_out = []
    for number, source in enumerate(selection.sources):
        name = selection.names[number]
        name = f"{name} ({number})" if selection.names.count(name) > 1 else name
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
        name: _measure(functools.partial(_from_files, predictions / name), stored)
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


def _selection_of(given: Location | Dataset | Chunks, split: str | None) -> Mixture:
    known("split", split, SPLITS)
    if not isinstance(given, Chunks):
        given = (given if isinstance(given, Dataset) else Dataset([given]))[split or "test"]
    [(own, selection)] = selections_of(given).items()
    if split not in (None, own):
        raise UsageError(f"these episodes are of the {own} split, so leave out split={split!r}")
    return selection


def _from_function(
    predict: Callable[[Any, Any], Any], batch_size: int, cases: Iterable[Case], horizon: int
) -> Iterator[tuple[Case, Arrays]]:
    """A `Predictor`, whose batches run across cases so that all but the last are full."""
    rollouts = ((case, row) for case in cases for row in range(case.rollouts))
    finished: collections.defaultdict[str, list[NDArray[Any]]] = collections.defaultdict(list)
    keys: set[str] = set()
    while batch := list(itertools.islice(rollouts, batch_size)):
        frames = np.stack([case.context for case, _ in batch])
        actions = [case.actions[row] for case, row in batch if case.actions is not None]
        shape = (len(batch), horizon, *frames.shape[2:])
        result = predict(frames, np.stack(actions) if actions else None)
        arrays = _checked(result, shape, "predict returned", keys)
        for number, (case, row) in enumerate(batch):
            for key, values in arrays.items():
                finished[key].append(values[number])
            if row == case.rollouts - 1:
                yield case, {key: np.stack(rows) for key, rows in finished.items()}
                finished.clear()


def _from_files(folder: Path, cases: Iterable[Case], horizon: int) -> Iterator[tuple[Case, Arrays]]:
    """A `Predictor` that reads a file for each case, with the name of the case's inputs."""
    keys: set[str] = set()
    for case in cases:
        path, shape = folder / f"{case.name}.npz", (case.rollouts, horizon, *case.context.shape[1:])
        try:
            arrays = read_arrays(path)
        except MissingFileError as error:
            raise UsageError(
                f"{error}. Each file of inputs needs a prediction with the same name."
            ) from None
        yield case, _checked(arrays, shape, f"{path} has", keys)


def _checked(result: object, shape: tuple[int, ...], origin: str, keys: set[str]) -> Arrays:
    """Our own copy of a result. `keys` are those that earlier results had, and it is filled in."""
    given = result if isinstance(result, Mapping) else {"frames": result}
    if "frames" not in given:
        raise UsageError(f"{origin} the keys {list(given)}; expected 'frames' among them")
    present = {key for key in _KEYS if key in given}
    if keys and present != keys:
        raise UsageError(f"{origin} {sorted(present)}; expected {sorted(keys)}, as before")
    keys |= present
    return {
        key: _checked_array(key, given[key], shape if key == "frames" else shape[:2], origin)
        for key in _KEYS
        if key in given
    }


def _checked_array(key: str, value: object, shape: tuple[int, ...], origin: str) -> NDArray[Any]:
    def refusal(found: str, expected: str) -> UsageError:
        return UsageError(f"{origin} {key} {found}; expected {expected}")

    axes = "(batch, horizon, height, width, 3)" if key == "frames" else "(batch, horizon)"
    try:
        array = as_numpy(value)
    except (TypeError, ValueError, RuntimeError):
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise refusal(f"as a {type(value).__name__}", f"an array of numbers with shape {shape}")
    if array.shape != shape:
        raise refusal(f"of shape {array.shape}", f"{shape}, which is {axes}")
    if key == "frames" and array.dtype == np.uint8:
        return array.copy()
    if key == "frames" and array.dtype.kind != "f":
        raise refusal(f"of type {array.dtype}", "uint8, or floats from 0 to 1")
    array = array.astype(np.float32, order="C")
    low, high = array.min(), array.max()
    if not np.isfinite([low, high]).all():
        wrong = np.argwhere(~np.isfinite(array))
        first = tuple(wrong[0].tolist())
        found = f"with {len(wrong):,} values that are not finite, first {array[first]} at {first}"
        raise refusal(found, "finite numbers")
    if key == "rewards":
        return array
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        kinds = "uint8, or floats" if key == "frames" else "booleans, or probabilities"
        raise refusal(f"from {low:.4g} to {high:.4g}", f"{kinds} from 0 to 1. Scale or clip them.")
    return array.clip(0, 1, out=array)
