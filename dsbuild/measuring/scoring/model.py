"""A user's functions. They get their batches here, and all that they return is checked here."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dsbuild.format.columns import Arrays
from dsbuild.spec.environment import Frames
from dsbuild.system.arguments import ArgumentError
from dsbuild.system.arrays import as_numpy
from dsbuild.system.errors import UsageError

Function: TypeAlias = Callable[..., Any]
Shape: TypeAlias = tuple[int | str, ...]
"""A letter stands for an axis of any length."""

_KEYS = ("frames", "rewards", "terminated")
_ROUNDING = 0.01  # how far a sum in half precision may stray outside 0 to 1


class Model:
    """The functions that `score` was given, by name. Each method takes any number of rows."""

    def __init__(
        self, parts: Mapping[str, Function | None], metrics: Mapping[str, Function], batch_size: int
    ) -> None:
        self._functions = {name: part for name, part in parts.items() if part is not None}
        self._functions |= {f"metrics[{name!r}]": function for name, function in metrics.items()}
        for name, function in self._functions.items():
            if not callable(function):
                raise ArgumentError(f"{name} should be a function, not {function!r}")
        self.metric_names, self.batch_size = list(metrics), batch_size
        self._forms: dict[str, object] = {}
        self.returned: set[str] = set()
        """The keys of its predictions."""

    def has(self, name: str) -> bool:
        return name in self._functions

    def batches(self, items: Iterable[Any]) -> Iterator[list[Any]]:
        remaining = iter(items)
        while batch := list(itertools.islice(remaining, self.batch_size)):
            yield batch

    def predict(self, frames: Frames, actions: NDArray[Any] | None, horizon: int) -> Arrays:
        def check(result: object, rows: int, origin: str) -> Arrays:
            return self.checked_prediction(result, (rows, horizon, *frames.shape[2:]), origin)

        parts = self._call("predict", check, frames, actions)
        if len(parts) == 1:  # Frames are worth not copying.
            return dict(parts[0])
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}

    def reconstruct(self, clips: Frames) -> NDArray[Any]:
        def check(result: object, rows: int, origin: str) -> NDArray[Any]:
            return _frames(result, (rows, *clips.shape[1:]), origin)

        return np.concatenate(self._call("reconstruct", check, clips))

    def infer_actions(self, clips: Frames) -> NDArray[Any]:
        """`(N, L - 1)` codes as int64, or `(N, L - 1, D)` vectors as float32 or int64."""
        steps = clips.shape[1] - 1
        actions = self._numbers("infer_actions", [(steps,), (steps, "D")], clips)
        if actions.ndim == 3 and actions.dtype.kind == "f":
            return actions.astype(np.float32)
        if (actions % 1).any():
            raise UsageError(
                "infer_actions returned codes that are not whole numbers; a vector for each step "
                "has the shape (batch, steps, D), even if D is 1"
            )
        return actions.astype(np.int64)

    def infer_from(self, clips: Iterable[Frames]) -> NDArray[Any]:
        """The latent actions of all steps of these clips in a row. It holds one batch at a time."""
        batches = (self.infer_actions(np.stack(batch)) for batch in self.batches(clips))
        return np.concatenate([steps for batch in batches for steps in batch])

    def features(self, clips: Frames) -> NDArray[Any]:
        """`(N, D)`, or `(N, T, D)` for single frames."""
        return self._numbers("features", [("D",), (clips.shape[1], "D")], clips)

    def metric(self, name: str, predicted: Frames, true: Frames) -> NDArray[Any]:
        return self._numbers(f"metrics[{name!r}]", [true.shape[1:2]], predicted, true).astype(float)

    def checked_prediction(self, result: object, shape: Shape, origin: str) -> Arrays:
        """Our own copy of a prediction, with frames as uint8, or as float32 from 0 to 1."""
        given = result if isinstance(result, Mapping) else {"frames": result}
        if "frames" not in given:
            raise UsageError(f"{origin} the keys {list(given)}; expected 'frames' among them")
        keys = [key for key in _KEYS if key in given]
        self._require_as_before("predict", keys, origin)
        self.returned.update(keys)
        arrays = {"frames": _frames(given["frames"], shape, origin)}
        for key in keys[1:]:
            arrays[key] = _array(given[key], [shape[:2]], f"{origin} {key}").astype(np.float32)
        if "terminated" in arrays:
            kinds = "booleans, or probabilities"
            arrays["terminated"] = _fractions(arrays["terminated"], f"{origin} terminated", kinds)
        return arrays

    def _numbers(self, name: str, shapes: list[Shape], *arguments: Frames) -> NDArray[Any]:
        """The results of a function whose rows may have any one of these shapes."""

        def check(result: object, rows: int, origin: str) -> NDArray[Any]:
            array = _array(result, [(rows, *shape) for shape in shapes], f"{origin} values")
            self._require_as_before(name, array.shape[1:], f"{origin} rows of shape")
            return array.copy()

        return np.concatenate(self._call(name, check, *arguments))

    def _call(self, name: str, check: Function, *arguments: Any) -> list[Any]:
        """Each batch's checked result. The function gets copies, since it may write to them."""
        results = []
        for start in range(0, len(arguments[0]), self.batch_size):
            rows = slice(start, start + self.batch_size)
            batch = [None if array is None else array[rows].copy() for array in arguments]
            result = self._functions[name](*batch)
            results.append(check(result, len(arguments[0][rows]), f"{name} returned"))
        return results

    def _require_as_before(self, name: str, form: object, origin: str) -> None:
        if self._forms.setdefault(name, form) != form:
            raise UsageError(f"{origin} {form}; expected {self._forms[name]}, as before")


def _array(value: object, shapes: list[Shape], what: str) -> NDArray[Any]:
    """The value as an array of finite numbers, if it has one of the shapes."""
    expected = " or ".join(map(str, shapes)).replace("'", "")
    try:
        array = as_numpy(value)
    except (TypeError, ValueError, RuntimeError):
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        kind = type(value).__name__
        raise UsageError(f"{what} as a {kind}; expected an array of numbers with shape {expected}")
    if not array.size or not any(_has_shape(array, shape) for shape in shapes):
        raise UsageError(f"{what} of shape {array.shape}; expected {expected}")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        wrong = np.argwhere(~np.isfinite(array))
        first = tuple(wrong[0].tolist())
        raise UsageError(
            f"{what} with {len(wrong):,} values that are not finite, first {array[first]} at "
            f"{first}; expected finite numbers"
        )
    return array


def _has_shape(array: NDArray[Any], shape: Shape) -> bool:
    pairs = zip(array.shape, shape, strict=True)
    return array.ndim == len(shape) and all(isinstance(n, str) or n == own for own, n in pairs)


def _frames(value: object, shape: Shape, origin: str) -> NDArray[Any]:
    array = _array(value, [shape], what := f"{origin} frames")
    if array.dtype == np.uint8:
        return array.copy()
    if array.dtype.kind != "f":
        raise UsageError(f"{what} of type {array.dtype}; expected uint8, or floats from 0 to 1")
    return _fractions(array, what, "uint8, or floats")


def _fractions(array: NDArray[Any], what: str, kinds: str) -> NDArray[np.float32]:
    low, high = array.min(), array.max()
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise UsageError(
            f"{what} from {low:.4g} to {high:.4g}; expected {kinds} from 0 to 1. "
            "Scale or clip them."
        )
    return array.clip(0, 1, out=np.empty(array.shape, np.float32))
