"""95% confidence intervals, and the interquartile mean."""

import math
import statistics
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Interval: TypeAlias = tuple[float, float]

_RESAMPLES = 2000
_Z = statistics.NormalDist().inv_cdf(0.975)


def bootstrap(
    statistic: Callable[..., ArrayLike], *strata: NDArray[Any], sizes: Sequence[int] = ()
) -> NDArray[np.float64]:
    """The percentile interval of `statistic(*strata)`, with the shape `(2, *its shape)`.

    A stratum has a row for each episode. Its rows are drawn again with replacement, apart from
    those of the other strata, so with one for each game this is rliable's stratified bootstrap.
    Draws for which the statistic is NaN are left out. The same rows always give the same interval.

    `sizes` are the numbers of independent rows, for strata in which some rows are copies.
    """
    rng, sized = np.random.default_rng(0), list(zip(strata, sizes or map(len, strata), strict=True))
    draws = [
        statistic(*(rows[rng.integers(len(rows), size=size)] for rows, size in sized))
        for _ in range(_RESAMPLES)
    ]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of nothing but NaN
        return np.nanpercentile(np.array(draws, np.float64), [2.5, 97.5], axis=0)


def interquartile_mean(games: Sequence[float]) -> float:
    """The mean of the games' scores, without the lowest and the highest quarter of the games."""
    scores = np.sort(games)
    quarter = len(scores) // 4
    return float(scores[quarter : len(scores) - quarter].mean())


def wilson(successes: float, trials: int) -> Interval:
    """Wilson's interval of a fraction, from 0 to 1."""
    centre = successes + _Z**2 / 2
    radius = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    total = trials + _Z**2
    return max(0.0, (centre - radius) / total), min(1.0, (centre + radius) / total)


def normal(values: Sequence[float], size: int | None = None) -> Interval | None:
    """The normal interval of the mean of at least two values, of which `size` are independent."""
    if len(values) < 2:
        return None
    mean = statistics.fmean(values)
    radius = _Z * statistics.stdev(values) / math.sqrt(size or len(values))
    return mean - radius, mean + radius
