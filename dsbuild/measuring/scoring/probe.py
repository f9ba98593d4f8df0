"""Reading real actions from latent ones: codes by a mapping, and vectors by a linear probe."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Probe: TypeAlias = Callable[[Array], Array]

_ITERATIONS = 300


def fit(inputs: Array, targets: Array) -> Probe:
    """A function from inputs to targets. Each of the two is `(N,)` codes or `(N, D)` vectors.

    It gives the likeliest code, or the expected vector.
    """
    if not are_codes(targets):
        return _means(inputs, targets) if inputs.ndim == 1 else _linear(inputs, targets, _ridge)
    codes = np.unique(targets)
    one_hot = targets[:, None] == codes
    odds = _means(inputs, one_hot) if inputs.ndim == 1 else _linear(inputs, one_hot, _logistic)
    return lambda new: codes[odds(new).argmax(axis=-1)]


def is_informative(latents: Array, actions: Array) -> bool:
    """Whether a probe clearly beats the commonest action on steps that it was not fitted on."""
    fitted = math.ceil(len(actions) * 3 / 4)
    right, blind = (
        fit(inputs[:fitted], actions[:fitted])(inputs[fitted:]) == actions[fitted:]
        for inputs in (latents, np.zeros(len(actions)))
    )
    wins, losses = int(np.sum(right & ~blind)), int(np.sum(blind & ~right))
    return wins - losses >= 3 * math.sqrt(2 * losses)  # standard deviations, if it is all luck


def typical(latents: Array, actions: Array) -> Probe:
    """A function from discrete actions to their mean vector, or to the code that is most theirs."""
    if latents.ndim > 1:
        return fit(actions, latents)
    # An action's commonest code may be one that all share, such as that for running into a wall.
    codes, seen, counts = crosstab(latents, actions)
    return fit(seen, codes[np.argmax(counts**2 / counts.sum(axis=1, keepdims=True), axis=0)])


def are_codes(array: Array) -> bool:
    return array.ndim == 1 and array.dtype.kind != "f"


def crosstab(first: Array, second: Array) -> tuple[Array, Array, Array]:
    """The distinct values of each array, and how often each pair of them occurs."""
    (rows, row), (columns, column) = (np.unique(x, return_inverse=True) for x in (first, second))
    counts = np.zeros((len(rows), len(columns)), np.int64)
    np.add.at(counts, (row, column), 1)
    return rows, columns, counts


def _means(codes: Array, targets: Array) -> Probe:
    """Each code's mean target. A code that was never seen gets the mean of all."""
    seen = np.unique(codes)
    means = np.array(
        [*(targets[codes == code].mean(axis=0) for code in seen), targets.mean(axis=0)]
    )
    return lambda new: means[np.where(np.isin(new, seen), seen.searchsorted(new), -1)]


def _linear(vectors: Array, targets: Array, solve: Callable[[Array, Array, Array], Array]) -> Probe:
    """A linear model of the standardised vectors, whose weights have an L2 penalty of 1."""
    mean = vectors.mean(axis=0, dtype=np.float64)
    spread = np.where(np.ptp(vectors, axis=0), vectors.std(axis=0, dtype=np.float64), np.inf)

    def with_bias(some: Array) -> Array:
        return np.insert(np.asarray((some - mean) / spread), 0, 1, axis=-1)

    weights = solve(with_bias(vectors), targets, np.diag([0.0] + [1.0] * len(mean)))
    return lambda new: with_bias(new) @ weights


def _ridge(x: Array, targets: Array, penalty: Array) -> Array:
    return np.linalg.solve(x.T @ x + penalty, x.T @ targets)


def _logistic(x: Array, one_hot: Array, penalty: Array) -> Array:
    """Multinomial logistic regression: Newton's method on a bound of the Hessian, with momentum."""
    inverse = np.linalg.inv(x.T @ x / 2 + penalty)
    weights = previous = np.zeros((x.shape[1], one_hot.shape[1]))
    for step in range(_ITERATIONS):
        ahead = weights + step / (step + 3) * (weights - previous)
        logits = x @ ahead
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        errors = odds / odds.sum(axis=1, keepdims=True) - one_hot
        previous, weights = weights, ahead - inverse @ (x.T @ errors + penalty @ ahead)
    return weights
