"""The figures that come from a user's networks: their own metrics, and the Fréchet distance."""

import collections
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dsbuild.measuring.scoring.metrics import (
    METRICS,
    MODEL,
    REALISM,
    Floats,
    Inputs,
    Metric,
    Ratio,
    as_bytes,
    metric,
    values_of,
)
from dsbuild.measuring.scoring.model import Model
from dsbuild.spec.environment import Frames

_TRUE = "true"


@metric(
    REALISM,
    "Fréchet distance",
    with_copying=True,
    lower_is_better=True,
    if_absent="a covariance takes the features of at least two cases",
)
def frechet_distance(frechet_term: float) -> Ratio:
    return Ratio(frechet_term, 1)


def user_metric(name: str) -> Metric:
    """Its one input has its own name, and is what the user's function gave for each step."""
    fields: dict[str, Any] = {"with_copying": True, "decimals": 4, "lower_is_better": None}
    return Metric(name, np.asarray, [name], REALISM, name, per="step", **fields)


class Realism:
    """Gathers a game's futures into batches for the user's `metrics` and `features`."""

    def __init__(self, model: Model, metrics: Iterable[Metric]) -> None:
        self._model, self._metrics = model, list(metrics)
        self._waiting: list[dict[str, Frames]] = []
        self._results: dict[tuple[str, str], list[NDArray[Any]]] = collections.defaultdict(list)
        """A row for each case so far, by the prefix of the figures and the name of the input."""

    def add(self, inputs: Mapping[str, Inputs]) -> None:
        if self._metrics or self._model.has("features"):
            futures = {key: own["predicted"] for key, own in inputs.items() if "predicted" in own}
            futures[_TRUE] = inputs[MODEL]["true"]
            self._waiting.append({key: as_bytes(frames) for key, frames in futures.items()})
            if len(self._waiting) == self._model.batch_size:
                self._run()

    def values(self) -> Iterator[list[tuple[str, Ratio]]]:
        """The values of each case that was added."""
        self._run()
        results = self._results
        true = results.pop((_TRUE, "features"), [])
        for prefix, name in [key for key in results if key[1] == "features"]:
            own = results.pop((prefix, name))
            if len(own) > 1:
                results[prefix, "frechet_term"] = list(frechet_terms(np.stack(own), np.stack(true)))
        metrics = [*self._metrics, METRICS["frechet_distance"]]
        for row in zip(*results.values(), strict=True):
            pairs = zip(results, row, strict=True)
            yield [v for (key, name), one in pairs for v in values_of({name: one}, key, metrics)]

    def _run(self) -> None:
        waiting, self._waiting = self._waiting, []
        batch = {key: np.stack([each[key] for each in waiting]) for key in next(iter(waiting), ())}
        for key, frames in batch.items():
            if self._model.has("features"):
                self._results[key, "features"].extend(self._model.features(frames))
            for name in (each.name for each in self._metrics if key != _TRUE):
                self._results[key, name].extend(self._model.metric(name, frames, batch[_TRUE]))


def frechet_terms(predicted: Floats, true: Floats) -> Floats:
    """A term for each case, whose mean is the Fréchet distance of Gaussians fitted to both sets.

    The features are `(N, D)`, or `(N, T, D)` for N * T samples. With centred rows X and Y, the
    trace of the root of the covariances' product is the sum of the singular values of X Yᵀ, over
    n - 1. That takes no root of a matrix, so it is exact with fewer samples than dimensions too.

    A sample's term is its first-order effect on the distance: its value under the potentials of the
    optimal transport between the Gaussians. So resampling the terms is like resampling the cases.
    """
    x, y = (each.reshape(-1, each.shape[-1]).astype(np.float64) for each in (predicted, true))
    shift = x.mean(axis=0) - y.mean(axis=0)
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    (x_basis, x_factor), (y_basis, y_factor) = np.linalg.qr(x), np.linalg.qr(y)
    left, singular, right = np.linalg.svd(x_factor @ y_factor.T)
    shared = (np.square(x_basis @ left) + np.square(y_basis @ right.T)) @ singular
    spread = (np.square(x) + np.square(y)).sum(axis=1) - shared
    terms = shift @ shift + 2 * (x - y) @ shift + spread * len(x) / (len(x) - 1)
    terms *= terms.mean() > 0  # Rounding may leave equal sets a little below 0.
    return np.asarray(terms.reshape(len(true), -1).mean(axis=1))
