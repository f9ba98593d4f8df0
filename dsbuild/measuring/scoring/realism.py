"""The figures that come from a user's networks: their own metrics, and the Fréchet distance."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np

from dsbuild.measuring.scoring.metrics import (
    COPY,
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
from dsbuild.measuring.scoring.results import Measured
from dsbuild.measuring.scoring.values import RESERVED
from dsbuild.spec.environment import Frames
from dsbuild.system.errors import UsageError

_TRUE, _FEATURES = "_true", "_features"  # No user's metric has such a name.


@metric(
    REALISM,
    "Fréchet distance",
    with_copying=True,
    lower_is_better=True,
    if_absent="a covariance takes the features of at least two cases",
)
def frechet_distance(frechet_term: float) -> Ratio:
    return Ratio(frechet_term, 1)


class Realism:
    """Gathers a game's futures into batches for the user's `metrics` and `features`."""

    def __init__(self, model: Model) -> None:
        self.metrics = {name: _user_metric(name) for name in model.metric_names}
        self._model = model
        self._waiting: dict[str, list[Frames]] = collections.defaultdict(list)
        """The futures of the next batch, by the prefix of their figures."""
        self._results: dict[tuple[str, str], list[Any]] = collections.defaultdict(list)
        """A value for each case, by that prefix and the name of an input."""

    def add(self, inputs: Mapping[str, Inputs]) -> None:
        if not (self.metrics or self._model.has("features")):
            return
        self._waiting[_TRUE].append(as_bytes(inputs[MODEL]["true"]))
        for prefix, own in inputs.items():
            if "predicted" in own:
                self._waiting[prefix].append(as_bytes(own["predicted"]))
        if len(self._waiting[_TRUE]) == self._model.batch_size:
            self._run()

    def finish(self, measured: Measured) -> None:
        """Add the values of all the cases, which are the first rows."""
        self._run()
        true = self._results.pop((_TRUE, _FEATURES), [])
        for (prefix, name), values in self._results.items():
            if name == _FEATURES and len(values) > 1:
                name, values = "frechet_term", list(frechet_terms(np.stack(values), np.stack(true)))
            metrics = [self.metrics.get(name, METRICS["frechet_distance"])]
            for row, value in zip(measured.rows, values, strict=False):
                measured.add(row, values_of({name: value}, prefix, metrics))

    def _run(self) -> None:
        batch = {prefix: np.stack(futures) for prefix, futures in self._waiting.items()}
        self._waiting.clear()
        for prefix, frames in batch.items():
            if self._model.has("features"):
                self._results[prefix, _FEATURES].extend(self._model.features(frames))
            for name in self.metrics if prefix != _TRUE else ():
                self._results[prefix, name].extend(self._model.metric(name, frames, batch[_TRUE]))


def _user_metric(name: str) -> Metric:
    """Its one input has its own name, and is what the user's function gave for each step."""
    if not (isinstance(name, str) and name.isidentifier()):
        raise UsageError(f"a metric's name should be a Python name, like 'lpips', not {name!r}")
    if name in METRICS or name in RESERVED or name.startswith((COPY, "_")):
        raise UsageError(f"scores already use a name like {name!r}; give that metric another")
    shown: dict[str, Any] = {"label": name, "per": "step", "decimals": 4, "lower_is_better": None}
    return Metric(
        name=name, function=np.asarray, takes=[name], question=REALISM, with_copying=True, **shown
    )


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
