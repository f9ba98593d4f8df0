"""A model's predictions for cases, from a function or from files, and checked."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays
from dsbuild.measuring.cases.case import Case
from dsbuild.measuring.cases.files import read_arrays
from dsbuild.system.arrays import as_numpy
from dsbuild.system.errors import MissingFileError, UsageError

Predictor: TypeAlias = Callable[[Iterable[Case], int], Iterator[tuple[Case, Arrays]]]
"""Given cases and their horizon, it yields each with `frames`, and maybe `rewards` and
`terminated`, which have a row for each of the case's rollouts."""

_KEYS = ("frames", "rewards", "terminated")
_ROUNDING = 0.01  # how far a sum in half precision may stray outside 0 to 1


def from_function(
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


def from_files(folder: Path, cases: Iterable[Case], horizon: int) -> Iterator[tuple[Case, Arrays]]:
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
